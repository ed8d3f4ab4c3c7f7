//! Runs loop bodies as vector code.
//!
//! A body is compiled once, whatever the shapes, into a [`Kernel`]: its [`Schedule`] of passes over a row, and
//! code that follows it. Binding a kernel to dimension values fixes strides and parallel tasks. Running hands
//! the code one [`Block`] of rows at a time.
#![allow(unsafe_code)]

mod block;
mod bound;
mod float;
mod schedule;
mod streams;
mod strip;

use std::collections::HashMap;
use std::sync::Arc;

use eggfuse_dialects::loops::{Body, BufferId};
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;

pub use block::Addresses;
use block::{Block, Fault};
pub use bound::BoundKernel;
use schedule::Schedule;
use streams::{Graph, Source};
use strip::Strips;

/// Compiles bodies for one instruction set. Bodies that differ only in where they load and store share code.
pub struct Compiler {
    isa: Isa,
    compiled: HashMap<Schedule, Arc<Code>>,
}

/// A compiled body.
#[derive(Clone)]
pub struct Kernel {
    code: Arc<Code>,
    /// One for each of the code's streams.
    sources: Arc<[Source]>,
    /// Whether a row must stay within one block.
    whole_rows: bool,
    reduces: bool,
    /// About how many vector operations a thousand points take.
    cost: usize,
}

enum Code {
    Strips(Strips),
}

impl Compiler {
    /// Without `jit`, every body runs on the strip executor.
    pub fn new(isa: Isa, _jit: bool) -> Compiler {
        Compiler { isa, compiled: HashMap::new() }
    }

    /// `elem_of` gives each buffer's element type.
    pub fn compile(&mut self, body: &Body, elem_of: &dyn Fn(BufferId) -> Elem) -> Kernel {
        let (graph, sources) = Graph::of(body, elem_of);
        let schedule = Schedule::of(graph);
        let (whole_rows, cost) = (schedule.needs_whole_rows(), 1000 * schedule.cost() / self.isa.lanes());
        let code = self
            .compiled
            .entry(schedule)
            .or_insert_with_key(|schedule| Arc::new(Code::Strips(Strips::compile(schedule, self.isa))));
        Kernel { code: Arc::clone(code), sources: sources.into(), whole_rows, reduces: body.reduces(), cost }
    }
}

impl Kernel {
    /// Whether the JIT compiled it.
    pub fn is_machine_code(&self) -> bool {
        false
    }
}

impl Code {
    /// # Safety
    /// The block has a cursor for each stream, and each element that they reach is valid to load or store.
    unsafe fn run(&self, block: Block<'_>) -> Result<(), Fault> {
        match self {
            // SAFETY: the caller's promise.
            Code::Strips(strips) => unsafe { strips.run(block) },
        }
    }
}
