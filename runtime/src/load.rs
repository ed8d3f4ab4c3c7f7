//! The first phase: all that is done once, whatever the shapes of the inputs.

use std::ops::Range;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{self, BufferId, Program, Uses, Verified};
use eggfuse_ir::{Result, WeightSource};

use crate::constants::Constants;
use crate::machine::Machine;
use crate::stages::{Stage, stages};
use crate::step::{Code, Step};
use crate::symbols::{SymbolSet, Symbols};

/// A verified program with its bodies compiled, its globals computed and its weights in place.
pub(crate) struct Loaded {
    pub machine: Arc<Machine>,
    /// Its steps have moved to `steps`.
    pub program: Program,
    /// Every step, a branch or a loop before those in it.
    pub steps: Vec<Step>,
    pub stages: Vec<Stage>,
    pub uses: Uses,
    pub constants: Constants,
    pub symbols: Symbols,
    /// The symbols in each buffer's shape.
    pub buffer_symbols: SecondaryMap<BufferId, SymbolSet>,
}

impl Loaded {
    pub(crate) fn new(
        program: Verified,
        weights: &dyn WeightSource,
        machine: Arc<Machine>,
    ) -> Result<Loaded> {
        let mut program = program.into_program();
        program.add_scratch();
        let symbols = Symbols(program.symbols());
        let mut buffer_symbols = SecondaryMap::new();
        for (id, buffer) in &program.buffers {
            buffer_symbols[id] = buffer.ty.shape().iter().fold(0, |set, dim| set | symbols.within(dim));
        }
        let (uses, steps) = (program.uses(), std::mem::take(&mut program.steps));
        let constants = Constants::default();
        let mut loaded = Loaded {
            machine,
            program,
            steps: Vec::new(),
            stages: Vec::new(),
            uses,
            constants,
            symbols,
            buffer_symbols,
        };
        loaded.flatten(steps);
        loaded.stages = stages(&loaded.steps, &loaded.program.buffers, &loaded.uses);
        let Loaded { machine, program, steps, constants, .. } = &mut loaded;
        *constants = Constants::load(steps, &program.buffers, weights, machine)?;
        Ok(loaded)
    }

    fn flatten(&mut self, steps: Vec<loops::Step>) -> Range<usize> {
        let start = self.steps.len();
        for loops::Step { mut work, loc } in steps {
            let blocks: Vec<_> = work.blocks_mut().iter_mut().map(std::mem::take).collect();
            let touches = work.touches();
            let mut symbols = touches.iter().fold(0, |set, touch| set | self.buffer_symbols[touch.buffer]);
            work.visit_dims(&mut |dim| symbols |= self.symbols.within(dim));
            let (position, runs_at_load) = (self.steps.len(), work.runs_at_load(&self.program.buffers));
            let (packed, code) = (Vec::new(), Code::Interpreted);
            self.steps.push(Step {
                work,
                loc,
                blocks: Vec::new(),
                touches,
                packed,
                symbols,
                runs_at_load,
                code,
            });
            self.steps[position].blocks = blocks.into_iter().map(|block| self.flatten(block)).collect();
        }
        start..self.steps.len()
    }
}
