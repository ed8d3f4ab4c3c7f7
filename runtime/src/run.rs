//! The third phase: the arena and the caller's buffers are put in place, and the steps are walked.
#![expect(unsafe_code)]

use std::ops::Range;
use std::time::Instant;

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{Branch, BufferId, Condition, Loop, Program, Storage, Work, from_sizes};
use eggfuse_ir::{Bindings, Cause, Diagnostic, Elem, Interrupt, Result};
use eggfuse_kernels::AlignedBytes;

use crate::fit::Plan;
use crate::load::Loaded;
use crate::memory::{Frame, Memory, expect_memory, out_of_memory};
use crate::profile::StepProfile;
use crate::step::Step;

/// What a call needs for itself. It is kept for the next one.
pub(crate) struct Workspace {
    /// The sizes of this call so far, which the plan may not be fitted to yet.
    pub bindings: Bindings,
    pub plan: Plan,
    arena: Growing,
    /// For what is carried from one stage to another.
    slots: Vec<Growing>,
    /// The stage whose layout `memory` knows.
    placed: Option<usize>,
    memory: Memory,
}

/// Memory that only grows, so that changing shapes do not churn it.
#[derive(Default)]
struct Growing(Option<AlignedBytes>);

impl Growing {
    /// The start of at least `bytes`. What it held is lost if it has to grow.
    fn reserve(&mut self, bytes: usize) -> Result<*mut u8> {
        self.0.take_if(|held| held.len() < bytes);
        let held = self.0.take().map_or_else(|| AlignedBytes::zeroed(bytes), Ok);
        Ok(self.0.insert(held.map_err(out_of_memory)?).as_mut_ptr())
    }
}

impl Workspace {
    pub(crate) fn new(loaded: &Loaded) -> Workspace {
        let mut memory = Memory::new(loaded.program.buffers.len());
        loaded.constants.place(&mut memory);
        Workspace {
            bindings: Bindings::default(),
            plan: Plan::default(),
            arena: Growing::default(),
            slots: Vec::new(),
            placed: None,
            memory,
        }
    }

    /// Fits every stage, which takes a run of all but the last.
    pub(crate) fn fit<'i>(
        &mut self,
        loaded: &Loaded,
        inputs: impl ExactSizeIterator<Item = &'i [u8]> + Clone,
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        for (index, stage) in loaded.stages.iter().enumerate() {
            // A failure half way leaves no layout to trust.
            let placed = self.placed.take();
            let has_moved = self.plan.refit(loaded, index, &self.bindings)?;
            self.placed = placed.filter(|_| !has_moved);
            if index + 1 == loaded.stages.len() {
                break;
            }
            let (steps, last) = (stage.steps.start..stage.steps.end - 1, &loaded.steps[stage.steps.end - 1]);
            let Work::Bind { size, symbol } = &last.work else { unreachable!("that is what ends a stage") };
            self.place_temporaries(loaded, index)?;
            self.place_inputs(&loaded.program, inputs.clone(), false)?;
            // SAFETY: as in `run`. The verifier lets these steps use no output, and write no input.
            let found = unsafe {
                self.run_steps(loaded, steps, &mut profile)?;
                Elem::I64.read(self.memory.bytes(*size), 0)
            };
            let bound = loaded.program.signature.bind_found(symbol, found, &mut self.bindings);
            bound.map_err(|error| error.or_at(&last.loc))?;
        }
        Ok(())
    }

    /// Runs the last stage. It must have been fitted since the call's sizes were bound.
    pub(crate) fn run<'i, 'o>(
        &mut self,
        loaded: &Loaded,
        inputs: impl ExactSizeIterator<Item = &'i [u8]>,
        outputs: impl ExactSizeIterator<Item = &'o mut [u8]>,
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let last = loaded.stages.len() - 1;
        self.place_temporaries(loaded, last)?;
        self.place_inputs(&loaded.program, inputs, true)?;
        self.place_outputs(&loaded.program, outputs)?;
        // SAFETY: the constants live in `loaded`, the temporaries in the arena or a slot, and the caller's slices
        // are borrowed for this call. Each has the size that the plan expects, and the layout was checked.
        unsafe { self.run_steps(loaded, loaded.stages[last].steps.clone(), &mut profile) }
    }

    fn place_temporaries(&mut self, loaded: &Loaded, stage: usize) -> Result<()> {
        let (layout, was_placed) = (&self.plan.stages[stage].layout, self.placed.take() == Some(stage));
        let arena = self.arena.reserve(layout.arena_bytes)?;
        for (block, range) in layout.placements().take_while(|_| !was_placed) {
            self.memory.place(block.buffer, arena.wrapping_add(range.start), range.len());
        }
        self.placed = Some(stage);
        // As floats these bytes are NaNs, so a read of anything that was never written shows in the tests.
        if cfg!(debug_assertions) {
            // SAFETY: the arena holds that many bytes, and nothing uses them between stages.
            unsafe { arena.write_bytes(0xff, layout.arena_bytes) };
        }
        for &(id, slot) in &loaded.stages[stage].carried {
            // A buffer that has no size fails each step that uses it.
            let bytes = self.bytes_of(&loaded.program, id).unwrap_or(0);
            expect_memory(bytes, "this buffer's contents")
                .map_err(|error| error.or_at(&loaded.program.buffers[id].loc))?;
            self.slots.resize_with(self.slots.len().max(slot + 1), Growing::default);
            self.memory.place(id, self.slots[slot].reserve(bytes)?, bytes);
        }
        Ok(())
    }

    fn bytes_of(&self, program: &Program, id: BufferId) -> Result<usize> {
        Ok(self.plan.extents.length(id)? * program.buffers[id].ty.elem().bytes())
    }

    fn expect_bytes(
        &self,
        program: &Program,
        id: BufferId,
        [role, name]: [&str; 2],
        found: usize,
    ) -> Result<()> {
        expect_count(self.bytes_of(program, id)?, found, format_args!("bytes for the {role} {name:?}"))
    }

    /// State may be left out only if its output is about to be placed.
    fn place_inputs<'i>(
        &mut self,
        program: &Program,
        inputs: impl ExactSizeIterator<Item = &'i [u8]>,
        may_lack_state: bool,
    ) -> Result<()> {
        expect_count(program.signature.params.len(), inputs.len(), format_args!("inputs"))?;
        for ((index, data), param) in inputs.enumerate().zip(&program.signature.params) {
            let id = BufferId::new(index);
            let is_state = program.buffers[id].storage == Storage::Param { tied: true };
            if !(is_state && may_lack_state && data.is_empty()) {
                self.expect_bytes(program, id, ["input", &param.name], data.len())?;
            }
            self.memory.place(id, data.as_ptr(), data.len());
        }
        Ok(())
    }

    fn place_outputs<'o>(
        &mut self,
        program: &Program,
        outputs: impl ExactSizeIterator<Item = &'o mut [u8]>,
    ) -> Result<()> {
        expect_count(program.outputs.len(), outputs.len(), format_args!("outputs"))?;
        for ((data, &id), output) in outputs.zip(&program.outputs).zip(&program.signature.outputs) {
            self.expect_bytes(program, id, ["output", &output.name], data.len())?;
            if output.tied.is_some() {
                // SAFETY: the input has just been placed, and is borrowed for this call.
                let state = unsafe { self.memory.bytes(id) };
                data[..state.len()].copy_from_slice(state);
            }
            self.memory.place(id, data.as_mut_ptr(), data.len());
        }
        Ok(())
    }

    /// # Safety
    /// Every buffer is in place, as [`Step::run`] asks.
    unsafe fn run_steps(
        &self,
        loaded: &Loaded,
        mut positions: Range<usize>,
        profile: &mut Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let (Plan { extents, steps, .. }, bindings) = (&self.plan, &self.bindings);
        let frame = Frame {
            machine: &loaded.machine,
            buffers: &loaded.program.buffers,
            bindings,
            memory: &self.memory,
        };
        while let Some(position) = positions.next() {
            let step = &loaded.steps[position];
            let Some(fitted) = &steps[position] else { continue };
            let fitted = fitted.as_ref().map_err(|error| error.clone().or_at(&step.loc))?;
            if let Some(last) = step.blocks.last() {
                // SAFETY: the caller's promise.
                unsafe { self.run_blocks(loaded, step, profile)? };
                positions.start = last.end;
                continue;
            }
            Interrupt::CURRENT.check()?;
            let start = profile.is_some().then(Instant::now);
            // SAFETY: the caller's promise; the plan fitted the step to these extents and bindings.
            let outcome = unsafe { step.run(fitted, &frame) };
            outcome.map_err(|error| error.or_at(&step.loc))?;
            if let (Some(profile), Some(start)) = (profile.as_mut(), start) {
                profile.push(StepProfile::new(step, fitted, &frame, extents, start));
            }
        }
        Ok(())
    }

    /// Runs a branch or a loop.
    ///
    /// # Safety
    /// As for [`Workspace::run_steps`].
    unsafe fn run_blocks(
        &self,
        loaded: &Loaded,
        step: &Step,
        profile: &mut Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The verifier gave each buffer here its size, and made those that are copied
        // between distinct.
        unsafe {
            let is_true = |flag: BufferId| self.memory.bytes(flag)[0] != 0;
            let Loop { turns, index, states, stacks, .. } = match &step.work {
                Work::Loop(repeated) => repeated,
                Work::Branch(Branch { condition, .. }) => {
                    let holds = match *condition {
                        Condition::When(ref when) => self.bindings.value(when)? != 0,
                        Condition::Flag(flag) => is_true(flag),
                    };
                    return self.run_steps(loaded, step.blocks[usize::from(!holds)].clone(), profile);
                }
                _ => unreachable!("no other step has blocks"),
            };
            let end = step.blocks[0].end - 1;
            let Work::Yield(yielded) = &loaded.steps[end].work else {
                unreachable!("that is what ends a body")
            };
            if let Some(Err(error)) = &self.plan.steps[end] {
                return Err(error.clone().or_at(&step.loc));
            }
            for turn in
                0..self.bindings.size(&turns.count).map_err(|message| from_sizes(message).or_at(&step.loc))?
            {
                Interrupt::CURRENT.check()?;
                if turns.conditional && !is_true(states[0]) {
                    break;
                }
                Elem::I64.write(self.memory.bytes_mut(*index), 0, (turn as i64).into());
                self.run_steps(loaded, step.blocks[0].start..end, profile)?;
                let targets =
                    states.iter().map(|state| (state, 0)).chain(stacks.iter().map(|stack| (stack, turn)));
                for ((&target, row), &source) in targets.zip(yielded) {
                    let bytes = self.bytes_of(&loaded.program, source)?;
                    self.memory.bytes_mut(target)[row * bytes..][..bytes]
                        .copy_from_slice(&self.memory.bytes(source)[..bytes]);
                }
            }
        }
        Ok(())
    }
}

fn expect_count(expected: usize, found: usize, what: std::fmt::Arguments<'_>) -> Result<()> {
    if expected == found {
        return Ok(());
    }
    Err(Diagnostic::new(Cause::Input, format!("expected {expected} {what}, found {found}")))
}
