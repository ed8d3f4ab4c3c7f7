//! The third stage: the arena and the caller's buffers are put in place, and the steps are walked.
#![expect(unsafe_code)]

use std::ops::Range;
use std::time::Instant;

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{Branch, BufferId, Condition, Program, Storage, Work};
use eggfuse_ir::{Bindings, Cause, Diagnostic, Interrupt, Result};
use eggfuse_kernels::AlignedBytes;

use crate::fit::Plan;
use crate::load::Loaded;
use crate::memory::{Frame, Memory};
use crate::profile::StepProfile;

/// What a call needs for itself. It is kept for the next one.
pub(crate) struct Workspace {
    /// The sizes of this call, which the plan may not be fitted to yet.
    pub requested: Bindings,
    pub plan: Plan,
    /// It only grows, so that changing shapes do not churn memory.
    arena: Option<AlignedBytes>,
    /// Whether `memory` has yet to learn of the plan's layout.
    arena_moved: bool,
    memory: Memory,
}

impl Workspace {
    pub(crate) fn new(loaded: &Loaded) -> Workspace {
        let mut memory = Memory::new(loaded.program.buffers.len());
        loaded.constants.place(&mut memory);
        Workspace {
            requested: Bindings::default(),
            plan: Plan::default(),
            arena: None,
            arena_moved: true,
            memory,
        }
    }

    pub(crate) fn fit(&mut self, loaded: &Loaded) -> Result<()> {
        self.arena_moved |= self.plan.refit(loaded, &self.requested)?;
        Ok(())
    }

    /// It must have been fitted since its sizes were last requested.
    pub(crate) fn run<'i, 'o>(
        &mut self,
        loaded: &Loaded,
        inputs: impl ExactSizeIterator<Item = &'i [u8]>,
        outputs: impl ExactSizeIterator<Item = &'o mut [u8]>,
        mut profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        self.place_temporaries()?;
        self.place_arguments(&loaded.program, inputs, outputs)
            .map_err(|error| error.caused_by(Cause::Input))?;
        // SAFETY: the constants live in `loaded`, the temporaries in the arena, and the caller's slices are
        // borrowed for this call. Each has the size that the plan expects, and the layout was checked.
        unsafe { self.run_steps(loaded, 0..loaded.steps.len(), &mut profile) }
    }

    fn place_temporaries(&mut self) -> Result<()> {
        let layout = &self.plan.layout;
        if self.arena_moved {
            self.arena.take_if(|arena| arena.len() < layout.arena_bytes);
            let arena = match &mut self.arena {
                Some(arena) => arena,
                empty => empty.insert(
                    AlignedBytes::zeroed(layout.arena_bytes)
                        .map_err(|error| Diagnostic::new(Cause::Memory, error.to_string()))?,
                ),
            };
            for (block, range) in layout.placements() {
                self.memory.place(block.buffer, arena.as_mut_ptr().wrapping_add(range.start), range.len());
            }
            self.arena_moved = false;
        }
        // As floats these bytes are NaNs, so a read of anything that was never written shows in the tests.
        if cfg!(debug_assertions)
            && let Some(arena) = &self.arena
        {
            // SAFETY: the arena holds that many bytes, and nothing uses them between runs.
            unsafe { arena.as_mut_ptr().write_bytes(0xff, layout.arena_bytes) };
        }
        Ok(())
    }

    fn place_arguments<'i, 'o>(
        &mut self,
        program: &Program,
        inputs: impl ExactSizeIterator<Item = &'i [u8]>,
        outputs: impl ExactSizeIterator<Item = &'o mut [u8]>,
    ) -> Result<()> {
        let signature = &program.signature;
        if (inputs.len(), outputs.len()) != (signature.params.len(), signature.outputs.len()) {
            let (params, results) = (signature.params.len(), signature.outputs.len());
            let found = format!("{} and {}", inputs.len(), outputs.len());
            return Err(format!("expected {params} inputs and {results} outputs, found {found}").into());
        }
        let expect = |id: BufferId, role: &str, name: &str, found: usize| {
            let bytes = self.plan.extents.length(id)? * program.buffers[id].ty.elem().bytes();
            if found == bytes {
                Ok(())
            } else {
                Err(Diagnostic::from(format!("{role} {name:?}: expected {bytes} bytes, found {found}")))
            }
        };
        for ((index, data), param) in inputs.enumerate().zip(&signature.params) {
            let id = BufferId::new(index);
            if !data.is_empty() || program.buffers[id].storage != (Storage::Param { tied: true }) {
                expect(id, "input", &param.name, data.len())?;
            }
            self.memory.place(id, data.as_ptr(), data.len());
        }
        for ((data, &id), output) in outputs.zip(&program.outputs).zip(&signature.outputs) {
            expect(id, "output", &output.name, data.len())?;
            if output.tied.is_some() {
                // SAFETY: the input was placed above, and is borrowed for this call.
                let state = unsafe { self.memory.bytes(id) };
                data[..state.len()].copy_from_slice(state);
            }
            self.memory.place(id, data.as_mut_ptr(), data.len());
        }
        Ok(())
    }

    /// # Safety
    /// Every buffer is in place, as [`Step::run`](crate::step::Step::run) asks.
    unsafe fn run_steps(
        &self,
        loaded: &Loaded,
        mut positions: Range<usize>,
        profile: &mut Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        let Plan { bindings, extents, steps, .. } = &self.plan;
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
            if let (Work::Branch(Branch { condition, .. }), Some(arms)) = (&step.work, &step.arms) {
                let holds = match condition {
                    Condition::When(when) => bindings.value(when)? != 0,
                    // SAFETY: the caller's promise.
                    Condition::Flag(flag) => unsafe { self.memory.bytes(*flag)[0] != 0 },
                };
                // SAFETY: the caller's promise.
                unsafe { self.run_steps(loaded, arms[usize::from(!holds)].clone(), profile)? };
                positions.start = arms[1].end;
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
}
