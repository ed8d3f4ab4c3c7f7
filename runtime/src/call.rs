//! One call of an executable: its arena, the caller's buffers, and the walk through its steps.
#![expect(unsafe_code)]

use std::ops::Range;
use std::sync::PoisonError;
use std::time::Instant;

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{Branch, BufferId, Condition, Storage, Work};
use eggfuse_ir::{Bindings, Elem, Interrupt, Result, TensorRef};
use eggfuse_kernels::AlignedBytes;
use eggfuse_lower::memory::Layout;

use crate::executable::Executable;
use crate::memory::Memory;
use crate::plan::Plan;
use crate::profile::StepProfile;

/// What a call needs for itself. It is kept for the next one.
pub(crate) struct Workspace {
    /// The sizes of this call, which the plan may not be fitted to yet.
    requested: Bindings,
    plan: Plan,
    /// It only grows, so that changing shapes do not churn memory.
    arena: Option<AlignedBytes>,
    /// Whether `memory` has yet to learn of the plan's layout.
    arena_moved: bool,
    memory: Memory,
}

/// An executable that is fitted to the shapes of some inputs.
pub struct Call<'a> {
    executable: &'a Executable,
    /// Present until the call is dropped.
    workspace: Option<Workspace>,
}

/// A call whose inputs have the shapes and meet the guards that the executable asks for.
pub struct AcceptedCall<'a>(Call<'a>);

impl<'a> AcceptedCall<'a> {
    pub(crate) fn new<'i>(
        executable: &'a Executable,
        inputs: impl ExactSizeIterator<Item = TensorRef<'i>> + Clone,
    ) -> Result<AcceptedCall<'a>> {
        let idle = executable.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut call = Call { executable, workspace: idle };
        let workspace = call.workspace.get_or_insert_with(|| Workspace::new(executable));
        executable.signature.bind(inputs, &mut workspace.requested)?;
        Ok(AcceptedCall(call))
    }

    /// Fits the program to the inputs. With the shapes of the call before, it allocates nothing.
    pub fn fit(self) -> Result<Call<'a>> {
        let AcceptedCall(mut call) = self;
        let workspace = call.workspace.as_mut().expect("the call is alive");
        workspace.arena_moved |= workspace.plan.refit(call.executable, &workspace.requested)?;
        Ok(call)
    }
}

impl Call<'_> {
    fn plan(&self) -> &Plan {
        &self.workspace.as_ref().expect("the call is alive").plan
    }

    /// The element type and the sizes of each output.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (Elem, &[usize])> {
        self.executable.outputs.iter().map(|&id| {
            let sizes = self.plan().extents.sizes(id).expect("the plan has measured the outputs");
            (self.executable.buffers[id].ty.elem(), sizes)
        })
    }

    /// Where the temporaries lie in the arena.
    pub fn layout(&self) -> &Layout {
        &self.plan().layout
    }

    /// Runs the program on the bytes of the inputs that it was fitted to. An output that is tied to an
    /// input starts as a copy of it; if that input is given as empty, the output already holds the state.
    pub fn run<'i, 'o>(
        &mut self,
        inputs: impl ExactSizeIterator<Item = &'i [u8]>,
        outputs: impl ExactSizeIterator<Item = &'o mut [u8]>,
        mut profile: Option<&mut Vec<StepProfile>>,
        interrupt: Interrupt<'_>,
    ) -> Result<()> {
        let executable = self.executable;
        let workspace = self.workspace.as_mut().expect("the call is alive");
        workspace.place_temporaries()?;
        workspace.place_arguments(executable, inputs, outputs)?;
        // SAFETY: the constants live in the executable, the temporaries in the arena, and the caller's slices
        // are borrowed for this call. Each has the size that the plan expects, and the layout was checked.
        unsafe { workspace.run_steps(executable, 0..executable.steps.len(), &mut profile, interrupt) }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.executable.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(self.workspace.take());
    }
}

impl Workspace {
    fn new(executable: &Executable) -> Workspace {
        let mut memory = Memory::new(executable.buffers.len());
        executable.constants.place(&mut memory);
        Workspace {
            requested: Bindings::default(),
            plan: Plan::default(),
            arena: None,
            arena_moved: true,
            memory,
        }
    }

    fn place_temporaries(&mut self) -> Result<()> {
        let layout = &self.plan.layout;
        if self.arena_moved {
            self.arena.take_if(|arena| arena.len() < layout.arena_bytes);
            let arena = match &mut self.arena {
                Some(arena) => arena,
                empty => {
                    empty.insert(AlignedBytes::zeroed(layout.arena_bytes).map_err(|error| error.to_string())?)
                }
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
        executable: &Executable,
        inputs: impl ExactSizeIterator<Item = &'i [u8]>,
        outputs: impl ExactSizeIterator<Item = &'o mut [u8]>,
    ) -> Result<()> {
        let signature = &executable.signature;
        if (inputs.len(), outputs.len()) != (signature.params.len(), signature.outputs.len()) {
            let (params, results) = (signature.params.len(), signature.outputs.len());
            let found = format!("{} and {}", inputs.len(), outputs.len());
            return Err(format!("expected {params} inputs and {results} outputs, found {found}").into());
        }
        let expect = |id: BufferId, role: &str, name: &str, found: usize| {
            let bytes = self.plan.extents.length(id)? * executable.buffers[id].ty.elem().bytes();
            if found == bytes {
                Ok(())
            } else {
                Err(format!("{role} {name:?}: expected {bytes} bytes, found {found}"))
            }
        };
        for ((index, data), param) in inputs.enumerate().zip(&signature.params) {
            let id = BufferId::new(index);
            if !data.is_empty() || executable.buffers[id].storage != (Storage::Param { tied: true }) {
                expect(id, "input", &param.name, data.len())?;
            }
            self.memory.place(id, data.as_ptr(), data.len());
        }
        for ((data, &id), output) in outputs.zip(&executable.outputs).zip(&signature.outputs) {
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
    /// Every buffer is in place, as [`Fitted::run`](crate::step::Fitted::run) asks.
    unsafe fn run_steps(
        &self,
        executable: &Executable,
        mut positions: Range<usize>,
        profile: &mut Option<&mut Vec<StepProfile>>,
        interrupt: Interrupt<'_>,
    ) -> Result<()> {
        let Plan { bindings, extents, steps, .. } = &self.plan;
        while let Some(position) = positions.next() {
            let step = &executable.steps[position];
            let Some(fitted) = &steps[position] else { continue };
            let fitted = fitted.as_ref().map_err(|error| error.clone().or_at(&step.loc))?;
            if let (Work::Branch(Branch { condition, .. }), Some(arms)) = (&step.work, &step.arms) {
                let holds = match condition {
                    Condition::When(when) => bindings.value(when)? != 0,
                    // SAFETY: the caller's promise.
                    Condition::Flag(flag) => unsafe { self.memory.bytes(*flag)[0] != 0 },
                };
                // SAFETY: the caller's promise.
                unsafe { self.run_steps(executable, arms[usize::from(!holds)].clone(), profile, interrupt)? };
                positions.start = arms[1].end;
                continue;
            }
            interrupt.check()?;
            let start = profile.is_some().then(Instant::now);
            // SAFETY: the caller's promise; the plan fitted the step to these extents and bindings.
            let outcome = unsafe { fitted.run(executable, step, extents, bindings, &self.memory) };
            outcome.map_err(|error| error.or_at(&step.loc))?;
            if let (Some(profile), Some(start)) = (profile.as_mut(), start) {
                profile.push(StepProfile::new(executable, step, &self.plan, start));
            }
        }
        Ok(())
    }
}
