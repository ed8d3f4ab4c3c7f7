//! Runs loop bodies as vector code.
//!
//! A body is compiled once, whatever the shapes, into a [`Kernel`]: its schedule of passes over a row, and
//! code that follows it. Binding a kernel to dimension values fixes strides and parallel tasks. Running hands
//! the code one block of rows at a time.
#![expect(unsafe_code)]

mod block;
mod bound;
mod float;
#[cfg(target_arch = "x86_64")]
mod jit;
mod schedule;
mod staging;
mod streams;
mod strip;

use std::collections::HashMap;
use std::sync::Arc;

use eggfuse_dialects::loops::{Body, BufferId, Nest};
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;

pub(crate) use block::Addresses;
use block::{Block, Fault};
pub(crate) use bound::BoundKernel;
#[cfg(target_arch = "x86_64")]
use jit::MachineCode;
use schedule::Schedule;
use staging::Staging;
use streams::{Graph, Placement};
use strip::Strips;

/// Compiles bodies for one instruction set. Bodies that differ only in where they load and store share code.
pub struct Compiler {
    isa: Isa,
    jit: bool,
    compiled: HashMap<Schedule, Arc<Code>>,
}

/// A compiled body.
#[derive(Clone)]
pub struct Kernel {
    code: Arc<Code>,
    /// One for each of the code's streams.
    placements: Arc<[Placement]>,
    /// Whether a row must stay within one block.
    whole_rows: bool,
    reduces: bool,
    staging: Option<Staging>,
    /// About how many vector operations a thousand points take.
    cost: usize,
}

enum Code {
    Strips(Strips),
    #[cfg(target_arch = "x86_64")]
    Machine(MachineCode),
}

impl Compiler {
    /// Without `jit`, every body runs on the strip executor.
    pub fn new(isa: Isa, jit: bool) -> Compiler {
        Compiler { isa, jit, compiled: HashMap::new() }
    }

    /// `elem_of` gives each buffer's element type.
    pub fn compile(&mut self, body: &Body, elem_of: &dyn Fn(BufferId) -> Elem) -> Kernel {
        let (graph, placements) = Graph::of(body, elem_of);
        self.kernel(graph, placements, body.reduces())
    }

    /// The same for a nest, whose blocks may have any shape.
    pub fn compile_nest(&mut self, nest: &Nest, elem_of: &dyn Fn(BufferId) -> Elem) -> Kernel {
        let (mut graph, placements) = Graph::of(&nest.body, elem_of);
        let staging = Staging::apply(nest, &mut graph, &placements, self.isa);
        Kernel { staging, ..self.kernel(graph, placements, nest.body.reduces()) }
    }

    fn kernel(&mut self, graph: Graph, placements: Vec<Placement>, reduces: bool) -> Kernel {
        let schedule = Schedule::of(graph);
        let whole_rows = schedule.needs_whole_rows();
        let cost = 1000 * schedule.cost() / self.isa.lanes();
        let code = self
            .compiled
            .entry(schedule)
            .or_insert_with_key(|schedule| Arc::new(Code::compile(schedule, self.isa, self.jit)));
        Kernel {
            code: Arc::clone(code),
            placements: placements.into(),
            whole_rows,
            reduces,
            staging: None,
            cost,
        }
    }
}

impl Kernel {
    /// The x86-64 instructions, if the JIT compiled it.
    pub fn machine_code(&self) -> Option<&[u8]> {
        match &*self.code {
            Code::Strips(_) => None,
            #[cfg(target_arch = "x86_64")]
            Code::Machine(code) => Some(code.bytes()),
        }
    }
}

impl Code {
    fn compile(schedule: &Schedule, isa: Isa, jit: bool) -> Code {
        if jit {
            #[cfg(target_arch = "x86_64")]
            if let Some(code) = MachineCode::compile(schedule, isa) {
                return Code::Machine(code);
            }
        }
        Code::Strips(Strips::compile(schedule, isa))
    }

    /// # Safety
    /// The block has a cursor for each stream, and each element that they reach is valid to load or store.
    unsafe fn run(&self, block: Block<'_>) -> Result<(), Fault> {
        match self {
            // SAFETY: the caller's promise.
            Code::Strips(strips) => unsafe { strips.run(block) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the caller's promise.
            Code::Machine(code) => unsafe { code.run(block) },
        }
    }
}
