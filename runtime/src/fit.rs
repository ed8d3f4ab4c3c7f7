//! The second stage: a loaded program at the sizes of one call. New sizes redo only what depends on them.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{Branch, BufferId, Condition, Storage, Work, from_sizes};
use eggfuse_ir::{Bindings, Diagnostic, Form, Result};

use crate::arena::{Block, Layout, check_layout};
use crate::load::Loaded;
use crate::memory::{Extents, expect_memory};
use crate::step::Fitted;

#[derive(Default)]
pub(crate) struct Plan {
    pub bindings: Bindings,
    pub extents: Extents,
    /// `None` for a step that these sizes never reach. An error waits until its step is to run, since that
    /// may be in a branch which is not taken.
    pub steps: Vec<Option<Result<Fitted>>>,
    pub layout: Layout,
    /// False at first, and after a failure half way.
    is_complete: bool,
}

impl Plan {
    /// Fits the plan to `bindings`, and says whether the arena's layout changed.
    pub(crate) fn refit(&mut self, loaded: &Loaded, bindings: &Bindings) -> Result<bool> {
        let was_complete = std::mem::replace(&mut self.is_complete, false);
        let changed = loaded.symbols.changed(&self.bindings, bindings);
        if was_complete && changed == 0 {
            self.is_complete = true;
            return Ok(false);
        }
        let is_stale = |symbols| !was_complete || symbols & changed != 0;
        self.bindings.clone_from(bindings);
        for (id, buffer) in &loaded.program.buffers {
            if is_stale(loaded.buffer_symbols[id]) {
                self.extents.measure(id, &buffer.ty, bindings);
            }
        }
        self.steps.resize_with(loaded.steps.len(), || None);
        for (fitted, step) in self.steps.iter_mut().zip(&loaded.steps) {
            fitted.take_if(|_| is_stale(step.symbols));
        }
        let at_buffer = |id: BufferId, error: Diagnostic| error.or_at(&loaded.program.buffers[id].loc);
        let mut output_bytes = 0;
        for &id in &loaded.program.outputs {
            let buffer = &loaded.program.buffers[id];
            let length = self.extents.length(id).map_err(|error| at_buffer(id, error))?;
            // State is the caller's, and a cache takes up only the part that is filled.
            if buffer.storage == Storage::Output {
                output_bytes += length * buffer.ty.elem().bytes();
            }
        }

        let mut needed = SecondaryMap::with_capacity(loaded.program.buffers.len());
        self.fit_steps(loaded, 0..loaded.steps.len(), &mut needed)?;
        let blocks = blocks(loaded, &needed);
        let has_moved = !was_complete || blocks != self.layout.blocks;
        if has_moved {
            // Scratch has no limit of its own, and the layout adds sizes up.
            for block in &blocks {
                expect_memory(block.bytes, "this buffer's contents")
                    .map_err(|error| at_buffer(block.buffer, error))?;
            }
            self.layout = Layout::new(blocks);
            check_layout(&self.layout, &loaded.uses).map_err(|(id, message)| {
                at_buffer(id, format!("this buffer's place is unsafe: {message}").into())
            })?;
        }
        expect_memory(self.layout.arena_bytes + output_bytes, "the temporaries and outputs")?;
        self.is_complete = true;
        Ok(has_moved)
    }

    /// Fits the steps that may run, and notes the bytes that they need of each buffer.
    fn fit_steps(
        &mut self,
        loaded: &Loaded,
        mut positions: Range<usize>,
        needed: &mut SecondaryMap<BufferId, usize>,
    ) -> Result<()> {
        while let Some(position) = positions.next() {
            let step = &loaded.steps[position];
            if step.runs_at_load {
                continue;
            }
            let fit = || step.fit(&loaded.program.buffers, &self.extents, &self.bindings);
            if let Ok(fitted) = self.steps[position].get_or_insert_with(fit) {
                for touch in &step.touches {
                    let ty = &loaded.program.buffers[touch.buffer].ty;
                    let bytes = match ty.form() {
                        Form::Scratch => fitted.scratch_bytes(&loaded.machine),
                        _ => self.extents.length(touch.buffer)? * ty.elem().bytes(),
                    };
                    needed[touch.buffer] = needed[touch.buffer].max(bytes);
                }
            }
            if let (Work::Branch(Branch { condition: Condition::When(when), .. }), Some(arms)) =
                (&step.work, &step.arms)
            {
                let holds =
                    self.bindings.value(when).map_err(|message| from_sizes(message).or_at(&step.loc))? != 0;
                self.fit_steps(loaded, arms[usize::from(!holds)].clone(), needed)?;
                positions.start = arms[1].end;
            }
        }
        Ok(())
    }
}

/// The temporaries that some step uses. A lifetime in the IR may be longer than its uses, but not shorter.
fn blocks(loaded: &Loaded, needed: &SecondaryMap<BufferId, usize>) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (buffer, declared) in &loaded.program.buffers {
        let Storage::Arena { live } = &declared.storage else { continue };
        let Some(used) = &loaded.uses[buffer] else { continue };
        let said = live.as_ref().unwrap_or(used);
        let live =
            *used.start().min(said.start())..=*used.end().max(said.end().min(&(loaded.steps.len() - 1)));
        blocks.push(Block { buffer, bytes: needed[buffer], live });
    }
    blocks
}
