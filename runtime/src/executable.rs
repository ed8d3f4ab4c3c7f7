//! A program made ready to run, whatever the shapes of its inputs.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use cranelift_entity::{PrimaryMap, SecondaryMap};
use eggfuse_dialects::loops::{Buffer, BufferId, Program, Step, Storage, Work};
use eggfuse_ir::{Bindings, Dim, Function, Interrupt, Location, Result, Symbol, TensorRef, WeightSource};
use eggfuse_kernels::PackedMatrix;
use eggfuse_lower::memory::{self, Layout, Uses};

use crate::bounds::Reach;
use crate::call::{AcceptedCall, Workspace};
use crate::codegen::Kernel;
use crate::constants::Constants;
use crate::machine::{Engine, Machine};
use crate::plan::Plan;

/// A lowered program with its weights in place. Any number of calls may be in progress at once.
pub struct Executable {
    pub(crate) machine: Arc<Machine>,
    pub(crate) signature: Function,
    pub(crate) buffers: PrimaryMap<BufferId, Buffer>,
    pub(crate) outputs: Vec<BufferId>,
    /// Every step, a branch before its arms.
    pub(crate) steps: Vec<Compiled>,
    pub(crate) uses: Uses,
    pub(crate) constants: Constants,
    symbols: Vec<Symbol>,
    /// The symbols in each buffer's shape.
    pub(crate) buffer_symbols: SecondaryMap<BufferId, SymbolSet>,
    /// One for each call that has been in progress at the same time.
    pub(crate) idle: Mutex<Vec<Workspace>>,
}

/// A step with everything that does not depend on shapes worked out.
pub(crate) struct Compiled {
    /// A branch's arms are empty here.
    pub work: Work,
    pub loc: Location,
    /// The positions of a branch's arms.
    pub arms: Option<[Range<usize>; 2]>,
    pub reaches: Vec<Reach>,
    /// What its loops and its buffers' sizes depend on.
    pub symbols: SymbolSet,
    /// It writes a global, so it has run already.
    pub runs_at_load: bool,
    /// For the body, unless the interpreter runs it.
    pub kernel: Option<Kernel>,
    /// For each of a matmul's right-hand sides that is one constant matrix.
    pub packed: Vec<Option<PackedMatrix>>,
}

impl Compiled {
    /// What stands in for `reaches[index]`, if it is packed.
    pub(crate) fn packed_reach(&self, index: usize) -> Option<&PackedMatrix> {
        // A matmul reaches for its left-hand side first, and then for each right-hand side.
        self.packed.get(index.checked_sub(1)?)?.as_ref()
    }
}

/// A bit for each symbol. Those past the last bit share it.
pub(crate) type SymbolSet = u64;

impl Executable {
    /// Compiles the bodies, computes the globals and packs the weights.
    pub fn load(
        mut program: Program,
        weights: &dyn WeightSource,
        machine: Arc<Machine>,
        interrupt: Interrupt<'_>,
    ) -> Result<Executable> {
        memory::add_scratch(&mut program);
        let uses = Uses::of(&program);
        let Program { signature, buffers, steps, outputs } = program;
        let mut executable = Executable {
            symbols: symbols(&signature),
            machine,
            signature,
            buffers,
            outputs,
            steps: Vec::new(),
            uses,
            constants: Constants::default(),
            buffer_symbols: SecondaryMap::new(),
            idle: Mutex::default(),
        };
        for (id, buffer) in &executable.buffers {
            let symbols = buffer.ty.shape().iter().fold(0, |set, dim| set | executable.symbols_in(dim));
            executable.buffer_symbols[id] = symbols;
        }
        executable.flatten(steps);
        executable.constants = Constants::load(&mut executable, weights, interrupt)?;
        Ok(executable)
    }

    /// The parameters, the outputs' names and the guards.
    pub fn signature(&self) -> &Function {
        &self.signature
    }

    /// Begins a call, if the shapes of `inputs` suit the signature and its guards.
    pub fn accept<'a>(
        &self,
        inputs: impl ExactSizeIterator<Item = TensorRef<'a>> + Clone,
    ) -> Result<AcceptedCall<'_>> {
        AcceptedCall::new(self, inputs)
    }

    /// Where the temporaries would lie in the arena in a call with these sizes.
    pub fn layout(&self, bindings: &Bindings) -> Result<Layout> {
        self.signature.guards.iter().try_for_each(|guard| guard.check(bindings))?;
        let mut plan = Plan::default();
        plan.refit(self, bindings)?;
        Ok(plan.layout)
    }

    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id]
    }

    fn flatten(&mut self, steps: Vec<Step>) -> Range<usize> {
        let start = self.steps.len();
        for Step { mut work, loc } in steps {
            let arms = match &mut work {
                Work::Branch(branch) => Some(std::mem::take(&mut branch.arms)),
                _ => None,
            };
            let position = self.steps.len();
            self.steps.push(self.compile(work, loc));
            self.steps[position].arms = arms.map(|arms| arms.map(|arm| self.flatten(arm)));
        }
        start..self.steps.len()
    }

    fn compile(&self, work: Work, loc: Location) -> Compiled {
        let reaches = Reach::all_of(&work);
        let mut symbols = reaches.iter().fold(0, |set, reach| set | self.buffer_symbols[reach.buffer]);
        work.visit_dims(&mut |dim| symbols |= self.symbols_in(dim));
        let runs_at_load =
            reaches.iter().any(|reach| reach.writes && self.buffers[reach.buffer].storage == Storage::Global);
        let body = work.body().filter(|_| self.machine.engine != Engine::Interpreter);
        let kernel = body.map(|(body, _)| self.machine.compile(body, &|id| self.buffers[id].ty.elem()));
        Compiled { work, loc, arms: None, reaches, symbols, runs_at_load, kernel, packed: Vec::new() }
    }

    fn symbols_in(&self, dim: &Dim) -> SymbolSet {
        let mut set = 0;
        dim.visit_symbols(&mut |symbol| set |= self.symbols.binary_search(symbol).map_or(0, bit));
        set
    }

    /// The symbols whose values differ between two calls.
    pub(crate) fn changed_symbols(&self, old: &Bindings, new: &Bindings) -> SymbolSet {
        let changed =
            self.symbols.iter().enumerate().filter(|(_, symbol)| old.get(symbol) != new.get(symbol));
        changed.fold(0, |set, (index, _)| set | bit(index))
    }
}

fn bit(index: usize) -> SymbolSet {
    1 << index.min(SymbolSet::BITS as usize - 1)
}

/// The symbols that a call binds, sorted.
fn symbols(signature: &Function) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    for (param, ty) in signature.typed_params() {
        symbols.extend(ty.shape().iter().filter_map(Dim::as_symbol).chain(&param.binds).cloned());
    }
    symbols.sort();
    symbols.dedup();
    symbols
}
