//! The second phase: a loaded program at the sizes of one call. New sizes redo only what depends on them.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{Branch, BufferId, Condition, Storage, Work, from_sizes};
use eggfuse_ir::{Bindings, Diagnostic, Form, Result};

use crate::arena::{Block, Layout, check_layout};
use crate::load::Loaded;
use crate::memory::{Extents, expect_memory};
use crate::stages::Stage;
use crate::step::Fitted;

#[derive(Default)]
pub(crate) struct Plan {
    pub extents: Extents,
    /// `None` for a step that these sizes never reach. An error waits until its step is to run, since that
    /// may be in a branch which is not taken.
    pub steps: Vec<Option<Result<Fitted>>>,
    pub stages: Vec<FittedStage>,
}

#[derive(Default)]
pub(crate) struct FittedStage {
    bindings: Bindings,
    pub layout: Layout,
    /// False at first, and after a failure half way.
    is_complete: bool,
}

impl Plan {
    /// Fits one stage to `bindings`, once those before it have been, and says whether its layout changed.
    pub(crate) fn refit(&mut self, loaded: &Loaded, index: usize, bindings: &Bindings) -> Result<bool> {
        self.stages.resize_with(loaded.stages.len(), FittedStage::default);
        let (stage, fitted) = (&loaded.stages[index], &mut self.stages[index]);
        let changed = loaded.symbols.changed(&fitted.bindings, bindings);
        if fitted.is_complete && changed == 0 {
            return Ok(false);
        }
        let was_complete = std::mem::replace(&mut fitted.is_complete, false);
        let is_stale = |symbols| !was_complete || symbols & changed != 0;
        fitted.bindings.clone_from(bindings);
        let mut callers_bytes = 0;
        let at_buffer = |id: BufferId, error: Diagnostic| error.or_at(&loaded.program.buffers[id].loc);
        for &id in &stage.buffers {
            let buffer = &loaded.program.buffers[id];
            if is_stale(loaded.buffer_symbols[id]) {
                self.extents.measure(id, &buffer.ty, bindings);
            }
            // State is the caller's too, but a cache takes up only the part that is filled.
            if buffer.storage == Storage::Output {
                let length = self.extents.length(id).map_err(|error| at_buffer(id, error))?;
                callers_bytes += length * buffer.ty.elem().bytes();
            }
        }
        self.steps.resize_with(loaded.steps.len(), || None);
        for position in stage.steps.clone() {
            self.steps[position].take_if(|_| is_stale(loaded.steps[position].symbols));
        }

        let mut needed = SecondaryMap::with_capacity(loaded.program.buffers.len());
        self.fit_steps(loaded, stage.steps.clone(), bindings, &mut needed)?;
        let (blocks, fitted) = (blocks(loaded, stage, &needed), &mut self.stages[index]);
        let has_moved = !was_complete || blocks != fitted.layout.blocks;
        if has_moved {
            // Scratch has no limit of its own, and the layout adds sizes up.
            for block in &blocks {
                expect_memory(block.bytes, "this buffer's contents")
                    .map_err(|error| at_buffer(block.buffer, error))?;
            }
            fitted.layout = Layout::new(blocks);
            check_layout(&fitted.layout, &loaded.uses).map_err(|(id, message)| {
                at_buffer(id, format!("this buffer's place is unsafe: {message}").into())
            })?;
        }
        expect_memory(fitted.layout.arena_bytes + callers_bytes, "the temporaries and outputs")?;
        fitted.is_complete = true;
        Ok(has_moved)
    }

    /// The layout of the stage that needs the most.
    pub(crate) fn largest_layout(&self) -> &Layout {
        let layouts = self.stages.iter().map(|stage| &stage.layout);
        layouts.max_by_key(|layout| layout.arena_bytes).expect("a fitted plan has a stage")
    }

    /// Fits the steps that may run, and notes the bytes that they need of each buffer.
    fn fit_steps(
        &mut self,
        loaded: &Loaded,
        mut positions: Range<usize>,
        bindings: &Bindings,
        needed: &mut SecondaryMap<BufferId, usize>,
    ) -> Result<()> {
        while let Some(position) = positions.next() {
            let step = &loaded.steps[position];
            if step.runs_at_load {
                continue;
            }
            let fit = || step.fit(&loaded.program.buffers, &self.extents, bindings);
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
            if let (Work::Branch(Branch { condition: Condition::When(when), .. }), arms) =
                (&step.work, &step.blocks)
            {
                let holds =
                    bindings.value(when).map_err(|message| from_sizes(message).or_at(&step.loc))? != 0;
                self.fit_steps(loaded, arms[usize::from(!holds)].clone(), bindings, needed)?;
                positions.start = arms[1].end;
            }
        }
        Ok(())
    }
}

/// The temporaries that only this stage uses. A lifetime in the IR may be longer than its uses, but not shorter.
fn blocks(loaded: &Loaded, stage: &Stage, needed: &SecondaryMap<BufferId, usize>) -> Vec<Block> {
    let mut blocks = Vec::new();
    for &buffer in &stage.buffers {
        let Storage::Arena { live } = &loaded.program.buffers[buffer].storage else { continue };
        let Some(used) = loaded.uses[buffer].as_ref().filter(|used| *used.end() < stage.steps.end) else {
            continue;
        };
        let said = live.as_ref().unwrap_or(used);
        let live =
            *used.start().min(said.start())..=*used.end().max(said.end().min(&(loaded.steps.len() - 1)));
        blocks.push(Block { buffer, bytes: needed[buffer], live });
    }
    blocks
}
