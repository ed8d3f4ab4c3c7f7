//! From a function to something that runs it, on the chosen back end.

use std::sync::Arc;

use eggfuse_dialects::loops::Program;
use eggfuse_dialects::reference;
use eggfuse_ir::{Bindings, Diagnostic, Elem, Function, Module, Pass, TensorRef, WeightSource};
use eggfuse_runtime::{Cpu, Engine, Executable, Machine, Pool, StepProfile};
use smallvec::SmallVec;

use crate::fusions::Fusions;
use crate::model::Arguments;
use crate::{Backend, DType, Error, ErrorKind, Options, Precision, Result, Tensor, TensorViewMut, pipeline};

/// Compiles any number of functions that share weights and threads.
#[derive(Clone)]
pub(crate) struct Compiler {
    backend: Backend,
    passes: Vec<Pass>,
    machine: Arc<Machine>,
    weights: Arc<dyn WeightSource>,
}

pub(crate) struct Compiled {
    code: Code,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line shows them"))]
    pub fusions: Fusions,
}

enum Code {
    Graph(Box<Function>, Arc<dyn WeightSource>),
    Loops(Box<Executable>),
}

impl Compiler {
    pub(crate) fn new(options: &Options, weights: Arc<dyn WeightSource>) -> Result<Compiler> {
        let cpu = Cpu::detect().map_err(|error| Error::new(ErrorKind::Usage, error.to_string()))?;
        let engine = if options.backend == Backend::Native { Engine::Jit } else { Engine::Interpreter };
        let threads = if options.threads == 0 { Pool::default_threads() } else { options.threads };
        let precision = match options.precision {
            Precision::F32 => eggfuse_runtime::Precision::F32,
            Precision::Bf16 => eggfuse_runtime::Precision::Bf16,
        };
        let machine = Arc::new(Machine::new(engine, cpu, precision, threads));
        Ok(Compiler {
            backend: options.backend,
            passes: pipeline::fuse(options.fusion_options()?),
            machine,
            weights,
        })
    }

    #[cfg(feature = "cli")]
    pub(crate) fn machine(&self) -> &Machine {
        &self.machine
    }

    pub(crate) fn compile(&self, function: &Function) -> eggfuse_ir::Result<Compiled> {
        // Loops have no graph to go back to, so their reference is the interpreter.
        if self.backend == Backend::Reference && !Program::is_lowered(function) {
            let code = Code::Graph(Box::new(function.clone()), Arc::clone(&self.weights));
            return Ok(Compiled { code, fusions: Fusions::default() });
        }
        let mut module = Module::from(function.clone());
        if !Program::is_lowered(function) {
            module.run_passes(&self.passes, |_| ())?;
        }
        let function = &module.functions[0];
        Ok(Compiled {
            code: Code::Loops(Box::new(self.executable(function)?)),
            fusions: Fusions::of(function),
        })
    }

    /// Lowers a function as it stands, without looking for fusions.
    pub(crate) fn executable(&self, function: &Function) -> eggfuse_ir::Result<Executable> {
        let program = eggfuse_lower::lower(function, &self.machine.target())?;
        Executable::load(program, &*self.weights, Arc::clone(&self.machine))
    }
}

impl Compiled {
    pub(crate) fn signature(&self) -> &Function {
        match &self.code {
            Code::Graph(function, _) => function,
            Code::Loops(executable) => executable.signature(),
        }
    }

    /// Checks the inputs' shapes, and the guards that the function was compiled under.
    pub(crate) fn accepts(&self, inputs: &[TensorRef<'_>]) -> eggfuse_ir::Result<()> {
        self.signature().bind(inputs.iter().copied(), &mut Bindings::default())
    }

    pub(crate) fn run(&self, inputs: &[TensorRef<'_>]) -> Result<Vec<Tensor>> {
        match &self.code {
            Code::Graph(function, weights) => {
                let inputs: Result<Vec<_>, _> = inputs.iter().map(TensorRef::to_tensor).collect();
                let outputs =
                    reference::run(function, &inputs.map_err(misfit)?, &**weights).map_err(misfit)?;
                outputs.iter().map(|output| Tensor::from_ir(output.view())).collect()
            }
            Code::Loops(executable) => {
                let mut call = executable.prepare(inputs.iter().copied()).map_err(misfit)?;
                let outputs = call.outputs().map(|(elem, sizes)| Tensor::zeros(DType::of(elem), sizes));
                let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
                let places = outputs.iter_mut().map(Tensor::as_bytes_mut);
                call.run(inputs.iter().map(|input| input.data), places, None).map_err(misfit)?;
                Ok(outputs)
            }
        }
    }

    pub(crate) fn run_into(
        &self,
        inputs: &[TensorRef<'_>],
        places: &mut [TensorViewMut<'_>],
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let Code::Loops(executable) = &self.code else {
            let outputs = self.run(inputs)?;
            self.check_places(outputs.iter().map(|output| (output.dtype().elem(), output.shape())), places)?;
            places
                .iter_mut()
                .zip(outputs)
                .for_each(|(place, output)| place.data.copy_from_slice(output.as_bytes()));
            return Ok(());
        };
        let mut call = executable.prepare(inputs.iter().copied()).map_err(misfit)?;
        self.check_places(call.outputs(), places)?;
        let places = places.iter_mut().map(|place| &mut *place.data);
        call.run(inputs.iter().map(|input| input.data), places, profile).map_err(misfit)
    }

    /// Runs a function whose last parameters are f32 tensors of `sizes`, which lie side by side in `state` and
    /// are tied to all of its outputs but the first. They are updated where they lie.
    pub(crate) fn run_with_state(
        &self,
        inputs: &[TensorRef<'_>],
        output: &mut [u8],
        state: &mut [u8],
        sizes: &[usize],
    ) -> Result<()> {
        let bytes = sizes.iter().product::<usize>() * size_of::<f32>();
        let mut arguments = Arguments::from_slice(inputs);
        arguments.extend(state.chunks(bytes).map(|data| TensorRef { elem: Elem::F32, sizes, data }));
        let Code::Loops(executable) = &self.code else {
            let results = self.run(&arguments)?;
            drop(arguments);
            let places = [output].into_iter().chain(state.chunks_mut(bytes));
            places.zip(results).for_each(|(place, result)| place.copy_from_slice(result.as_bytes()));
            return Ok(());
        };
        let mut call = executable.prepare(arguments.iter().copied()).map_err(misfit)?;
        let given = (0..arguments.len()).map(|index| inputs.get(index).map_or(&[][..], |input| input.data));
        drop(arguments);
        let places: SmallVec<[_; 256]> = [output].into_iter().chain(state.chunks_mut(bytes)).collect();
        call.run(given, places.into_iter(), None).map_err(misfit)
    }

    /// The size of the arena for `inputs`, and the most of it that is live at once.
    #[cfg(feature = "cli")]
    pub(crate) fn arena_use(&self, inputs: &[TensorRef<'_>]) -> Result<(usize, usize)> {
        let Code::Loops(executable) = &self.code else { return Ok((0, 0)) };
        let call = executable.prepare(inputs.iter().copied()).map_err(misfit)?;
        Ok((call.layout().arena_bytes, call.layout().peak_live_bytes))
    }

    fn check_places<'a>(
        &self,
        outputs: impl ExactSizeIterator<Item = (Elem, &'a [usize])>,
        places: &[TensorViewMut<'_>],
    ) -> Result<()> {
        if outputs.len() != places.len() {
            return Err(misfit(format!(
                "expected places for {} outputs, found {}",
                outputs.len(),
                places.len()
            )));
        }
        for (((elem, sizes), place), output) in outputs.zip(places).zip(&self.signature().outputs) {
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
}

/// What goes wrong in a run of a function that compiled is due to its inputs.
pub(crate) fn misfit(diagnostic: impl Into<Diagnostic>) -> Error {
    Error::new(ErrorKind::Input, diagnostic)
}
