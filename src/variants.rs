//! An ONNX model compiles once for all shapes, unless a shape depends on an input's value, a guard fails, or
//! anything else fails under a guess about sizes. Then it is imported again with those inputs fixed, and the last few
//! such variants are kept.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use eggfuse_dialects::prim;
use eggfuse_formats::onnx::{self, ImportError, Specialization};
use eggfuse_ir::{Diagnostic, Elem, Function, TensorRef};
use smallvec::SmallVec;

use crate::compile::{Compiled, Compiler};
use crate::error::{invalid, misfit};
use crate::{Error, ErrorKind, Result, TensorInfo};

const KEPT: usize = 16;

pub(crate) struct Variants {
    pub model: onnx::Model,
    /// The most recently used come last.
    known: Mutex<Vec<(Key, Arc<Compiled>)>>,
}

/// What a variant has fixed.
#[derive(Clone)]
struct Key {
    inputs: Vec<Fixed>,
    /// The sizes that a run would otherwise find.
    fixes_sizes: bool,
}

#[derive(Clone)]
enum Fixed {
    Nothing,
    Shape(Vec<usize>),
    Value(eggfuse_ir::Tensor),
}

impl Key {
    fn matches(&self, inputs: &[TensorRef<'_>]) -> bool {
        self.inputs.iter().zip(inputs).all(|(fixed, input)| match fixed {
            Fixed::Nothing => true,
            Fixed::Shape(sizes) => sizes == input.sizes,
            Fixed::Value(value) => (value.sizes(), &value.data()[..]) == (input.sizes, input.data),
        })
    }

    /// Fixes every shape; once those are, a flag, on which sizes may depend; and at last the sizes that a run would
    /// find. `false` if nothing was left.
    fn narrow(&mut self, inputs: &[TensorRef<'_>]) -> Result<bool> {
        let has_shapes = self.inputs.iter().all(|fixed| !matches!(fixed, Fixed::Nothing));
        for (fixed, input) in self.inputs.iter_mut().zip(inputs) {
            match fixed {
                Fixed::Nothing => *fixed = Fixed::Shape(input.sizes.into()),
                Fixed::Shape(_) if has_shapes && input.elem == Elem::Bool && input.len() == 1 => {
                    *fixed = Fixed::Value(input.to_tensor()?);
                    return Ok(true);
                }
                _ => {}
            }
        }
        Ok(!has_shapes || !std::mem::replace(&mut self.fixes_sizes, true))
    }

    fn specialization(&self, infos: &[TensorInfo]) -> Specialization {
        let mut specialization =
            Specialization { fixes_sizes: self.fixes_sizes, ..Specialization::default() };
        for (fixed, info) in self.inputs.iter().zip(infos) {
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
        Err(ImportError::Invalid(error)) => Err(invalid(error)),
        Err(ImportError::NeedsShapes | ImportError::NeedsValue(_) | ImportError::Misguessed(_)) => Ok(None),
    }
}

/// Whether code for other sizes might not have this error.
pub(crate) fn may_be_for_sizes(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Input | ErrorKind::Model | ErrorKind::OutOfMemory)
}

/// Whether `function` may fail to compile for a guess, or for a branch that the real sizes do not take.
pub(crate) fn is_speculative(function: &Function) -> bool {
    let has = |kind| function.all_ops().any(|op| op.is(kind));
    is_symbolic(function) && !has(&prim::OPAQUE) && (has(&prim::IF) || !function.guards.is_empty())
}

pub(crate) fn is_symbolic(function: &Function) -> bool {
    function.typed_params().any(|(_, ty)| ty.static_sizes().is_none())
        || function.found_symbols().next().is_some()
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

    /// Compiles the most general variant that accepts `inputs`, which is one for their shapes if `for_shapes`.
    pub(crate) fn compile(
        &self,
        compiler: &Compiler,
        infos: &[TensorInfo],
        inputs: &[TensorRef<'_>],
        for_shapes: bool,
    ) -> Result<Arc<Compiled>> {
        let mut key = Key { inputs: vec![Fixed::Nothing; inputs.len()], fixes_sizes: for_shapes };
        if for_shapes {
            key.narrow(inputs)?;
        }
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
                Err(ImportError::Misguessed(error)) => error,
                Err(error) => error.into(),
            };
            if !key.narrow(inputs)? {
                // The model fails at these very sizes, which other inputs need not have.
                return Err(if failure.cause.is_in_model() { misfit(failure) } else { failure.into() });
            }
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
    for ((fixed, info), input) in key.inputs.iter_mut().zip(infos).zip(inputs) {
        if names.iter().any(|name| name == info.name()) && !matches!(fixed, Fixed::Value(_)) {
            *fixed = Fixed::Value(input.to_tensor()?);
            progressed = true;
        }
    }
    if progressed { Ok(()) } else { Err(invalid("a shape depends on more than the inputs")) }
}
