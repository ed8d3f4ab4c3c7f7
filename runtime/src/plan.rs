//! A whole program fitted to the sizes of one call. New sizes redo only what depends on them.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{Branch, BufferId, Condition, Storage, Work};
use eggfuse_ir::{Bindings, Diagnostic, Form, Result};
use eggfuse_lower::memory::{Block, Layout, check_layout};

use crate::bounds::expect_memory;
use crate::executable::Executable;
use crate::step::{Extents, Fitted};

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
    pub(crate) fn refit(&mut self, executable: &Executable, bindings: &Bindings) -> Result<bool> {
        let was_complete = std::mem::replace(&mut self.is_complete, false);
        let changed = executable.changed_symbols(&self.bindings, bindings);
        if was_complete && changed == 0 {
            self.is_complete = true;
            return Ok(false);
        }
        let is_stale = |symbols| !was_complete || symbols & changed != 0;
        self.bindings.clone_from(bindings);
        for (id, buffer) in &executable.buffers {
            if is_stale(executable.buffer_symbols[id]) {
                self.extents.measure(id, &buffer.ty, bindings);
            }
        }
        self.steps.resize_with(executable.steps.len(), || None);
        for (fitted, step) in self.steps.iter_mut().zip(&executable.steps) {
            fitted.take_if(|_| is_stale(step.symbols));
        }
        let at_buffer = |id: BufferId, message: String| Diagnostic::at(&executable.buffers[id].loc, message);
        let mut output_bytes = 0;
        for &id in &executable.outputs {
            let buffer = &executable.buffers[id];
            let length = self.extents.length(id).map_err(|message| at_buffer(id, message))?;
            // State is the caller's, and a cache takes up only the part that is filled.
            if buffer.storage == Storage::Output {
                output_bytes += length * buffer.ty.elem().bytes();
            }
        }

        let mut needed = SecondaryMap::with_capacity(executable.buffers.len());
        self.fit_steps(executable, 0..executable.steps.len(), &mut needed)?;
        let blocks = blocks(executable, &needed);
        let has_moved = !was_complete || blocks != self.layout.blocks;
        if has_moved {
            // Scratch has no limit of its own, and the layout adds sizes up.
            for block in &blocks {
                expect_memory(block.bytes, "this buffer's contents")
                    .map_err(|message| at_buffer(block.buffer, message))?;
            }
            self.layout = Layout::new(blocks);
            check_layout(&self.layout, &executable.uses).map_err(|(id, message)| {
                at_buffer(id, format!("this buffer's place is unsafe: {message}"))
            })?;
        }
        expect_memory(self.layout.arena_bytes + output_bytes, "the temporaries and outputs")?;
        self.is_complete = true;
        Ok(has_moved)
    }

    /// Fits the steps that may run, and notes the bytes that they need of each buffer.
    fn fit_steps(
        &mut self,
        executable: &Executable,
        mut positions: Range<usize>,
        needed: &mut SecondaryMap<BufferId, usize>,
    ) -> Result<()> {
        while let Some(position) = positions.next() {
            let step = &executable.steps[position];
            if step.runs_at_load {
                continue;
            }
            let fit = || Fitted::new(executable, step, &self.extents, &self.bindings);
            if let Ok(fitted) = self.steps[position].get_or_insert_with(fit) {
                for reach in &step.reaches {
                    let ty = &executable.buffers[reach.buffer].ty;
                    let bytes = match ty.form() {
                        Form::Scratch => fitted.scratch_bytes(&executable.machine),
                        _ => self.extents.length(reach.buffer)? * ty.elem().bytes(),
                    };
                    needed[reach.buffer] = needed[reach.buffer].max(bytes);
                }
            }
            if let (Work::Branch(Branch { condition: Condition::When(when), .. }), Some(arms)) =
                (&step.work, &step.arms)
            {
                let holds =
                    self.bindings.value(when).map_err(|message| Diagnostic::at(&step.loc, message))? != 0;
                self.fit_steps(executable, arms[usize::from(!holds)].clone(), needed)?;
                positions.start = arms[1].end;
            }
        }
        Ok(())
    }
}

/// The temporaries that some step uses. A lifetime in the IR is taken at its word here, and checked afterwards.
fn blocks(executable: &Executable, needed: &SecondaryMap<BufferId, usize>) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (buffer, declared) in &executable.buffers {
        let Storage::Arena { live } = &declared.storage else { continue };
        let Some(used) = executable.uses.span(buffer) else { continue };
        let last_step = executable.steps.len() - 1;
        let live = match live {
            Some(live) => last_step.min(*live.start())..=last_step.min(*live.end()),
            None => used,
        };
        blocks.push(Block { buffer, bytes: needed[buffer], live });
    }
    blocks
}
