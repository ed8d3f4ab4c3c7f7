//! An ONNX model compiles once for all shapes, unless a shape depends on an input's value or a guard fails.
//! Then it is imported again with those inputs fixed, and the last few such variants are kept.

use std::sync::{Arc, Mutex, PoisonError};

use eggfuse_formats::onnx::{self, ImportError, Specialization};
use eggfuse_ir::{Diagnostic, Function, TensorRef};

use crate::compile::{Compiled, Compiler, misfit};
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
                    drop(specialization.shapes.insert(info.name().into(), sizes[..].into()))
                }
                Fixed::Value(value) => drop(specialization.values.insert(info.name().into(), value.clone())),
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

    /// A variant that was compiled before and accepts `inputs`.
    pub(crate) fn known(&self, inputs: &[TensorRef<'_>]) -> Option<Arc<Compiled>> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known
            .iter()
            .rposition(|(key, compiled)| key.matches(inputs) && compiled.accepts(inputs).is_ok())?;
        known[found..].rotate_left(1);
        known.last().map(|(_, compiled)| Arc::clone(compiled))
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
                Ok(module) => {
                    let function = &module.functions[0];
                    let fits = function.bind(inputs.iter().copied(), &mut Default::default());
                    let compiled = fits.and_then(|()| compiler.compile(function));
                    match compiled.and_then(|compiled| compiled.accepts(inputs).map(|()| compiled)) {
                        Ok(compiled) => break Arc::new(compiled),
                        Err(error) => error,
                    }
                }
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
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() == KEPT {
            known.remove(0);
        }
        known.push((key, Arc::clone(&compiled)));
        Ok(compiled)
    }
}

fn fix_values(key: &mut Key, names: &[String], infos: &[TensorInfo], inputs: &[TensorRef<'_>]) -> Result<()> {
    let mut progressed = false;
    for ((fixed, info), input) in key.0.iter_mut().zip(infos).zip(inputs) {
        if names.iter().any(|name| name == info.name()) && !matches!(fixed, Fixed::Value(_)) {
            (*fixed, progressed) = (Fixed::Value(input.to_tensor().map_err(misfit)?), true);
        }
    }
    if progressed {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Model, "a shape depends on more than the inputs"))
    }
}
