//! An ONNX model compiles once for all shapes, unless a shape depends on an input's value or a guard fails.
//! Then it is imported again with those inputs fixed, and the last few such variants are kept.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use eggfuse_formats::onnx::{self, ImportError, Specialization};
use eggfuse_ir::{Diagnostic, Function, TensorRef};
use smallvec::SmallVec;

use crate::compile::{Compiled, Compiler};
use crate::error::misfit;
use crate::{Error, ErrorKind, Result, TensorInfo};

const KEPT: usize = 16;

pub(crate) struct Variants {
    pub model: onnx::Model,
    /// The most recently used come last.
    known: Mutex<Vec<(Key, Arc<Compiled>)>>,
}

/// What a variant has fixed of each input.
#[derive(Clone)]
struct Key(Vec<Fixed>);

#[derive(Clone)]
enum Fixed {
    Nothing,
    Shape(Vec<usize>),
    Value(eggfuse_ir::Tensor),
}

impl Key {
    fn matches(&self, inputs: &[TensorRef<'_>]) -> bool {
        self.0.iter().zip(inputs).all(|(fixed, input)| match fixed {
            Fixed::Nothing => true,
            Fixed::Shape(sizes) => sizes == input.sizes,
            Fixed::Value(value) => (value.sizes(), &value.data()[..]) == (input.sizes, input.data),
        })
    }

    fn is_symbolic(&self) -> bool {
        self.0.iter().any(|fixed| matches!(fixed, Fixed::Nothing))
    }

    fn fix_shapes(&mut self, inputs: &[TensorRef<'_>]) {
        let free = self.0.iter_mut().zip(inputs).filter(|(fixed, _)| matches!(fixed, Fixed::Nothing));
        free.for_each(|(fixed, input)| *fixed = Fixed::Shape(input.sizes.into()));
    }

    fn specialization(&self, infos: &[TensorInfo]) -> Specialization {
        let mut specialization = Specialization::default();
        for (fixed, info) in self.0.iter().zip(infos) {
            match fixed {
                Fixed::Nothing => {}
                Fixed::Shape(sizes) => {
                    specialization.shapes.insert(info.name().into(), sizes[..].into());
                }
                Fixed::Value(value) => {
                    specialization.values.insert(info.name().into(), value.clone());
                }
            }
        }
        specialization
    }
}

/// The model over symbolic dimensions, unless it cannot be imported without inputs.
pub(crate) fn general(model: &onnx::Model) -> Result<Option<Function>> {
    match model.import(&Specialization::default()) {
        Ok(mut module) => Ok(module.functions.pop()),
        Err(ImportError::Invalid(error)) => Err(Error::new(ErrorKind::Model, error)),
        Err(ImportError::NeedsShapes | ImportError::NeedsValue(_)) => Ok(None),
    }
}

impl Variants {
    pub(crate) fn new(model: onnx::Model) -> Variants {
        Variants { model, known: Mutex::default() }
    }

    /// The variants whose fixed shapes and values are those of `inputs`, the most recently used first.
    pub(crate) fn matching(&self, inputs: &[TensorRef<'_>]) -> SmallVec<[Arc<Compiled>; KEPT]> {
        let known = self.known();
        let matching = known.iter().rev().filter(|(key, _)| key.matches(inputs));
        matching.map(|(_, compiled)| Arc::clone(compiled)).collect()
    }

    /// Makes `used` the last to be dropped, if it is one of these.
    pub(crate) fn note_use(&self, used: &Arc<Compiled>) {
        let mut known = self.known();
        if let Some(position) = known.iter().position(|(_, compiled)| Arc::ptr_eq(compiled, used)) {
            known[position..].rotate_left(1);
        }
    }

    fn known(&self) -> MutexGuard<'_, Vec<(Key, Arc<Compiled>)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Compiles the most general variant that accepts `inputs`.
    pub(crate) fn compile(
        &self,
        compiler: &Compiler,
        infos: &[TensorInfo],
        inputs: &[TensorRef<'_>],
    ) -> Result<Arc<Compiled>> {
        let mut key = Key(vec![Fixed::Nothing; inputs.len()]);
        let compiled = loop {
            let failure: Diagnostic = match self.model.import(&key.specialization(infos)) {
                Ok(module) => match compile_for(compiler, &module.functions[0], inputs) {
                    Ok(compiled) => break Arc::new(compiled),
                    Err(error) => error,
                },
                Err(ImportError::NeedsValue(names)) => {
                    fix_values(&mut key, &names, infos, inputs)?;
                    continue;
                }
                Err(error) => error.into(),
            };
            if !key.is_symbolic() {
                return Err(misfit(failure));
            }
            key.fix_shapes(inputs);
        };
        let mut known = self.known();
        if known.len() == KEPT {
            known.remove(0);
        }
        known.push((key, Arc::clone(&compiled)));
        Ok(compiled)
    }
}

/// Lowering may add guards, so the inputs are checked after compiling as well as before.
fn compile_for(
    compiler: &Compiler,
    function: &Function,
    inputs: &[TensorRef<'_>],
) -> eggfuse_ir::Result<Compiled> {
    function.bind(inputs.iter().copied(), &mut Default::default())?;
    let compiled = compiler.compile(function)?;
    compiled.accept(inputs)?;
    Ok(compiled)
}

fn fix_values(key: &mut Key, names: &[String], infos: &[TensorInfo], inputs: &[TensorRef<'_>]) -> Result<()> {
    let mut progressed = false;
    for ((fixed, info), input) in key.0.iter_mut().zip(infos).zip(inputs) {
        if names.iter().any(|name| name == info.name()) && !matches!(fixed, Fixed::Value(_)) {
            *fixed = Fixed::Value(input.to_tensor().map_err(misfit)?);
            progressed = true;
        }
    }
    if progressed {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Model, "a shape depends on more than the inputs"))
    }
}
