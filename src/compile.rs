//! From a function to something that runs it, on the chosen back end.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use eggfuse_dialects::loops::{Program, Verified};
use eggfuse_dialects::prim;
use eggfuse_ir::{Elem, Function, Module, Operation, Pass, TensorRef, WeightRef, WeightSource};
use eggfuse_lower::Target;
use eggfuse_runtime::{Cpu, Engine, Executable, Machine, Pool};
use smallvec::SmallVec;

use crate::error::usage;
use crate::fusions::Fusions;
use crate::pipeline::Padding;
use crate::run::{self, Arguments, Run};
use crate::spares::Spares;
use crate::{Backend, Options, Precision, Result, pipeline, variants};

/// Compiles any number of functions that share weights and threads.
#[derive(Clone)]
pub(crate) struct Compiler {
    backend: Backend,
    passes: Vec<Pass>,
    padding: Padding,
    pairs_windows: bool,
    machine: Arc<Machine>,
    weights: Arc<dyn WeightSource>,
    spares: Arc<Spares>,
}

pub(crate) struct Compiled {
    pub code: Code,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line shows them"))]
    pub fusions: Fusions,
    /// Whether it was given as loop IR.
    pub was_loops: bool,
    /// Whether it was given with sizes that differ between calls.
    pub is_symbolic: bool,
    pub warning: Option<String>,
    pub spares: Arc<Spares>,
}

pub(crate) enum Code {
    Graph(Box<Function>, Arc<dyn WeightSource>),
    Loops(Box<Executable>),
}

impl Compiler {
    pub(crate) fn new(options: &Options, weights: Arc<dyn WeightSource>) -> Result<Compiler> {
        let cpu = Cpu::detect().map_err(|error| usage(error.to_string()))?;
        let engine = if options.backend == Backend::Native { Engine::Jit } else { Engine::Interpreter };
        let threads = if options.threads == 0 { Pool::default_threads() } else { options.threads };
        let precision = options.precision.map(|precision| match precision {
            Precision::F32 => eggfuse_runtime::Precision::F32,
            Precision::Bf16 => eggfuse_runtime::Precision::Bf16,
            Precision::Int8 => eggfuse_runtime::Precision::Int8,
        });
        let mut machine =
            Machine::new(engine, cpu, precision, if options.shares_threads { 1 } else { threads });
        if options.shares_threads {
            machine.pool = shared_pool(threads);
        }
        Ok(Compiler {
            backend: options.backend,
            passes: pipeline::fuse(options.fusion_options()?),
            padding: options.padding(),
            pairs_windows: options.pairs_windows(),
            machine: Arc::new(machine),
            weights,
            spares: Arc::default(),
        })
    }

    #[cfg(feature = "tokenizer")]
    pub(crate) fn machine(&self) -> &Machine {
        &self.machine
    }

    pub(crate) fn compile(&self, function: &Function) -> eggfuse_ir::Result<Compiled> {
        let (was_loops, is_symbolic) = (Program::is_lowered(function), variants::is_symbolic(function));
        let mut module = Module::from(function.clone());
        let mut prepare = |passes: &[Pass], padding: Padding| -> eggfuse_ir::Result<_> {
            module.run_passes(passes, |_| ())?;
            let mut function = module.functions.remove(0);
            let fusions = Fusions::of(&function);
            padding.apply(&mut function).map(|(_, warning)| (function, fusions, warning))
        };
        // Loops have no graph to go back to, so their reference is the interpreter.
        let (code, fusions, warning) = if self.backend == Backend::Reference && !was_loops {
            // Only a fused attention shows which tokens are padding.
            let passes = if self.padding.is_zeroed { &self.passes[..] } else { &[] };
            let (function, _, warning) = prepare(passes, Padding { is_kept: true, ..self.padding })?;
            let weights = self.held_weights(&function)?;
            (Code::Graph(Box::new(function), weights), Fusions::default(), warning)
        } else {
            let (program, fusions, warning) =
                self.machine.hold_during(&tables(function), &*self.weights, || {
                    let (mut function, fusions, warning) =
                        prepare(if was_loops { &[] } else { &self.passes }, self.padding)?;
                    if self.pairs_windows {
                        eggfuse_passes::pair_windows(&mut function)?;
                    }
                    self.lower(&function).map(|program| (program, fusions, warning))
                })?;
            (Code::Loops(Box::new(self.load(program)?)), fusions, warning)
        };
        Ok(Compiled { code, fusions, was_loops, is_symbolic, warning, spares: Arc::clone(&self.spares) })
    }

    /// The weights of `function` in memory, where a change to their files cannot reach them.
    fn held_weights(&self, function: &Function) -> eggfuse_ir::Result<Arc<dyn WeightSource>> {
        let mut held = HashMap::new();
        for op in function.all_ops().filter(|op| op.is(&prim::WEIGHT)) {
            let weight = prim::weight_ref(&op.attrs, function.ty(op.result()));
            let bytes = self.machine.hold(&weight, &*self.weights).map_err(|error| error.or_at(&op.loc))?;
            held.insert(weight, bytes);
        }
        Ok(Arc::new(held))
    }

    /// Lowers a function as it stands, without looking for fusions.
    pub(crate) fn lower(&self, function: &Function) -> eggfuse_ir::Result<Verified> {
        let cpu = self.machine.cpu();
        eggfuse_lower::lower(function, &Target { lanes: cpu.lanes(), l1_bytes: cpu.l1_bytes })
    }

    pub(crate) fn load(&self, program: Verified) -> eggfuse_ir::Result<Executable> {
        Executable::load(program, &*self.weights, Arc::clone(&self.machine))
    }
}

/// The one pool of this size for the models that share theirs. A forked process has none of its parent's threads.
fn shared_pool(threads: usize) -> Arc<Pool> {
    static POOLS: Mutex<BTreeMap<(u32, usize), Weak<Pool>>> = Mutex::new(BTreeMap::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let known = pools.entry((std::process::id(), threads)).or_default();
    let pool = known.upgrade().unwrap_or_else(|| Pool::new(threads).into());
    *known = Arc::downgrade(&pool);
    pool
}

/// The weights that an input picks rows of, as of an embedding, which every call reads as they are.
fn tables(function: &Function) -> Vec<WeightRef> {
    let table = |op: &Operation| {
        let weight = function.producer(op.operands[0]).filter(|op| op.is(&prim::WEIGHT))?;
        let is_picked_by_calls = function.ty(op.operands[1]).static_sizes().is_none()
            || function.producer(op.operands[1]).is_none();
        is_picked_by_calls.then(|| prim::weight_ref(&weight.attrs, function.ty(weight.result())))
    };
    function.all_ops().filter(|op| op.is(&prim::GATHER)).filter_map(table).collect()
}

impl Compiled {
    pub(crate) fn signature(&self) -> &Function {
        match &self.code {
            Code::Graph(function, _) => function,
            Code::Loops(executable) => executable.signature(),
        }
    }

    /// Begins a run, if `inputs` suit the parameters and the guards that the function was compiled under.
    pub(crate) fn accept<'a>(&'a self, inputs: &'a [TensorRef<'a>]) -> eggfuse_ir::Result<Run<'a>> {
        Run::new(self, inputs)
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
            let results = self.accept(&arguments)?.outputs()?;
            drop(arguments);
            let places = [output].into_iter().chain(state.chunks_mut(bytes));
            places.zip(results).for_each(|(place, result)| place.copy_from_slice(result.as_bytes()));
            return Ok(());
        };
        let mut call = executable.accept(arguments.iter().copied())?.fit(run::bytes(&arguments), None)?;
        // State is given as empty, which says that its output already holds it.
        let given = (0..arguments.len()).map(|index| inputs.get(index).map_or(&[][..], |input| input.data));
        drop(arguments);
        let places: SmallVec<[_; 256]> = [output].into_iter().chain(state.chunks_mut(bytes)).collect();
        Ok(call.run(given, places.into_iter(), None)?)
    }
}
