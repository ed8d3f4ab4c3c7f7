//! What callers see: a loaded program, and a call of it that is accepted, fitted and then run.

use std::sync::{Arc, Mutex};

use eggfuse_dialects::loops::{Buffer, BufferId, Verified};
use eggfuse_ir::{Bindings, Elem, Function, Result, TensorRef, WeightSource};

use crate::arena::Layout;
use crate::fit::Plan;
use crate::load::Loaded;
use crate::machine::Machine;
use crate::profile::StepProfile;
use crate::run::Workspace;
use crate::sync::lock;

/// A lowered program with its weights in place. Any number of calls may be in progress at once.
pub struct Executable {
    loaded: Loaded,
    /// One for each call that has been in progress at the same time.
    idle: Mutex<Vec<Workspace>>,
}

/// A call whose inputs have the shapes and meet the guards that the executable asks for.
pub struct AcceptedCall<'a>(Call<'a>);

/// An executable that is fitted to the shapes of some inputs.
pub struct Call<'a> {
    executable: &'a Executable,
    /// Present until the call is dropped.
    workspace: Option<Workspace>,
}

impl Executable {
    /// Compiles the bodies, computes the globals and packs the weights.
    pub fn load(program: Verified, weights: &dyn WeightSource, machine: Arc<Machine>) -> Result<Executable> {
        Ok(Executable { loaded: Loaded::new(program, weights, machine)?, idle: Mutex::default() })
    }

    /// The parameters, the outputs' names and the guards.
    pub fn signature(&self) -> &Function {
        &self.loaded.program.signature
    }

    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.loaded.program.buffers[id]
    }

    /// Begins a call, if the shapes of `inputs` suit the signature and its guards.
    pub fn accept<'a>(
        &self,
        inputs: impl ExactSizeIterator<Item = TensorRef<'a>> + Clone,
    ) -> Result<AcceptedCall<'_>> {
        let idle = lock(&self.idle).pop();
        let mut call = Call { executable: self, workspace: idle };
        let workspace = call.workspace.get_or_insert_with(|| Workspace::new(&self.loaded));
        self.signature().bind(inputs, &mut workspace.bindings)?;
        Ok(AcceptedCall(call))
    }

    /// Where the temporaries of its largest stage would lie in the arena, in a call that has and finds these sizes.
    pub fn layout(&self, bindings: &Bindings) -> Result<Layout> {
        self.signature().check_guards(bindings)?;
        let mut plan = Plan::default();
        (0..self.loaded.stages.len())
            .try_for_each(|stage| plan.refit(&self.loaded, stage, bindings).map(drop))?;
        Ok(plan.largest_layout().clone())
    }
}

impl<'a> AcceptedCall<'a> {
    /// Fits the program to the inputs, and so runs the steps that find sizes. With the sizes of the call before, it
    /// allocates nothing.
    pub fn fit<'i>(
        self,
        inputs: impl ExactSizeIterator<Item = &'i [u8]> + Clone,
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<Call<'a>> {
        let AcceptedCall(mut call) = self;
        call.workspace.as_mut().expect("the call is alive").fit(&call.executable.loaded, inputs, profile)?;
        Ok(call)
    }
}

impl Call<'_> {
    fn plan(&self) -> &Plan {
        &self.workspace.as_ref().expect("the call is alive").plan
    }

    /// The element type and the sizes of each output.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (Elem, &[usize])> {
        self.executable.loaded.program.outputs.iter().map(|&id| {
            let sizes = self.plan().extents.sizes(id).expect("the plan has measured the outputs");
            (self.executable.buffer(id).ty.elem(), sizes)
        })
    }

    /// Where the temporaries of its largest stage lie in the arena.
    pub fn layout(&self) -> &Layout {
        self.plan().largest_layout()
    }

    /// Runs the program on the bytes of the inputs that it was fitted to. An output that is tied to an
    /// input starts as a copy of it; if that input is given as empty, the output already holds the state.
    pub fn run<'i, 'o>(
        &mut self,
        inputs: impl ExactSizeIterator<Item = &'i [u8]>,
        outputs: impl ExactSizeIterator<Item = &'o mut [u8]>,
        profile: Option<&mut Vec<StepProfile>>,
    ) -> Result<()> {
        self.workspace.as_mut().expect("the call is alive").run(
            &self.executable.loaded,
            inputs,
            outputs,
            profile,
        )
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        lock(&self.executable.idle).extend(self.workspace.take());
    }
}
