//! One run of a compiled function, on any back end.

use eggfuse_dialects::reference;
use eggfuse_ir::{Bindings, Elem, Function, TensorRef, WeightSource};
use eggfuse_runtime::{AcceptedCall, StepProfile};
use smallvec::SmallVec;

use crate::compile::{Code, Compiled};
use crate::error::misfit;
use crate::{DType, Result, Tensor, TensorViewMut};

/// A model's inputs in its own order. There is room for a large decoder's past keys and values.
pub(crate) type Arguments<'a> = SmallVec<[TensorRef<'a>; 256]>;

/// A compiled function, with inputs that it has accepted.
pub(crate) struct Run<'a> {
    pub compiled: &'a Compiled,
    pub inputs: &'a [TensorRef<'a>],
    runner: Runner<'a>,
}

#[expect(clippy::large_enum_variant, reason = "a warm run must not allocate")]
enum Runner<'a> {
    Graph(&'a Function, &'a dyn WeightSource),
    Loops(AcceptedCall<'a>),
}

impl<'a> Run<'a> {
    pub(crate) fn new(compiled: &'a Compiled, inputs: &'a [TensorRef<'a>]) -> eggfuse_ir::Result<Run<'a>> {
        let runner = match &compiled.code {
            Code::Graph(function, weights) => {
                function.bind(inputs.iter().copied(), &mut Bindings::default())?;
                Runner::Graph(function, &**weights)
            }
            Code::Loops(executable) => Runner::Loops(executable.accept(inputs.iter().copied())?),
        };
        Ok(Run { compiled, inputs, runner })
    }

    /// Runs into new tensors.
    pub(crate) fn outputs(self) -> Result<Vec<Tensor>> {
        match self.runner {
            Runner::Graph(function, weights) => {
                let inputs: Result<Vec<_>, _> = self.inputs.iter().map(TensorRef::to_tensor).collect();
                let outputs = reference::run(function, &inputs?, weights)?;
                outputs.iter().map(|output| Tensor::from_ir(output.view())).collect()
            }
            Runner::Loops(call) => {
                let mut call = call.fit(bytes(self.inputs), None)?;
                let zeros = |(elem, sizes)| Tensor::zeros(DType::of(elem), sizes);
                // Loops that were written by hand may leave part of an output as they find it.
                let mut outputs = match self.compiled.was_loops {
                    true => call.outputs().map(zeros).collect::<Result<_>>()?,
                    false => Tensor::recycled(call.outputs(), &self.compiled.spares)?,
                };
                let places = outputs.iter_mut().map(Tensor::as_bytes_mut);
                call.run(bytes(self.inputs), places, None)?;
                Ok(outputs)
            }
        }
    }

    /// Runs into `places`. The reference back end has no steps to add to `profile`.
    pub(crate) fn write_to(
        self,
        places: &mut [TensorViewMut<'_>],
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let signature = self.compiled.signature();
        let Runner::Loops(call) = self.runner else {
            let outputs = self.outputs()?;
            let types = outputs.iter().map(|output| (output.dtype().elem(), output.shape()));
            check_places(signature, types, places)?;
            for (place, output) in places.iter_mut().zip(outputs) {
                place.data.copy_from_slice(output.as_bytes());
            }
            return Ok(());
        };
        let mut call = call.fit(bytes(self.inputs), profile.as_deref_mut())?;
        check_places(signature, call.outputs(), places)?;
        let places = places.iter_mut().map(|place| &mut *place.data);
        Ok(call.run(bytes(self.inputs), places, profile)?)
    }

    /// The size of the arena, and the most of it that is live at once.
    #[cfg(feature = "cli")]
    pub(crate) fn arena_use(self) -> Result<(usize, usize)> {
        let Runner::Loops(call) = self.runner else { return Ok((0, 0)) };
        let call = call.fit(bytes(self.inputs), None)?;
        Ok((call.layout().arena_bytes, call.layout().peak_live_bytes))
    }
}

pub(crate) fn bytes<'a>(inputs: &'a [TensorRef<'_>]) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
    inputs.iter().map(|input| input.data)
}

fn check_places<'a>(
    signature: &Function,
    outputs: impl ExactSizeIterator<Item = (Elem, &'a [usize])>,
    places: &[TensorViewMut<'_>],
) -> Result<()> {
    if outputs.len() != places.len() {
        return Err(misfit(format!("expected places for {} outputs, found {}", outputs.len(), places.len())));
    }
    for (((elem, sizes), place), output) in outputs.zip(places).zip(&signature.outputs) {
        if (elem, sizes) != (place.elem, &place.shape[..]) {
            let (expected, found) = (DType::of(elem), DType::of(place.elem));
            let (name, shape) = (&output.name, &place.shape);
            return Err(misfit(format!(
                "output {name:?}: expected {expected}{sizes:?}, found {found}{shape:?}"
            )));
        }
    }
    Ok(())
}
