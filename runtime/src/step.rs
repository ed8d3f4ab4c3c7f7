//! One step through its three phases: prepared at load, fitted to the sizes of a call, and run.
#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{Body, BufferId, Buffers, Inst, Touch, Work, from_sizes, loop_sizes};
use eggfuse_ir::{Bindings, Cause, Location, Result};
use eggfuse_kernels::NumberType;

use crate::codegen::{BoundKernel, Kernel};
use crate::interp::Interpreter;
use crate::kernels::{self, Loading, Site};
use crate::machine::{Engine, Machine};
use crate::memory::{Extents, Frame};
use crate::packing::Packed;
use crate::symbols::SymbolSet;

/// A step of a verified program.
pub(crate) struct Step {
    /// Its blocks are empty here.
    pub work: Work,
    pub loc: Location,
    /// The positions of a branch's arms, or of a loop's body.
    pub blocks: Vec<Range<usize>>,
    pub touches: Vec<Touch>,
    /// For each of `touches`, the copy that stands in for it.
    pub packed: Vec<Option<Packed>>,
    /// What its loops and its buffers' sizes depend on.
    pub symbols: SymbolSet,
    /// It writes a global, so no call runs it.
    pub runs_at_load: bool,
    pub code: Code,
}

pub(crate) enum Code {
    Interpreted,
    Nest { body: Kernel, tile: Option<usize> },
    Kernel(Box<dyn kernels::Prepared>),
}

/// A step whose accesses all lie within their buffers, and whose points write distinct elements.
pub(crate) enum Fitted {
    /// Works out its sizes as it runs.
    Interpreted,
    Nest(BoundKernel),
    Kernel {
        kernel: Box<dyn kernels::Fitted>,
        scratch: Option<BufferId>,
    },
}

impl Step {
    /// Gives it native code, if the machine runs that. Its matrices must have been packed.
    pub(crate) fn prepare(&mut self, machine: &Machine, buffers: &Buffers) {
        self.code = match &self.work {
            _ if machine.engine == Engine::Interpreter => Code::Interpreted,
            Work::Nest(nest) => Code::Nest { body: machine.compile_nest(nest, buffers), tile: nest.tile },
            Work::Kernel(call) => {
                let packed = &self.packed[..call.views.len()];
                kernels::prepare(call, &Loading { machine, buffers, packed })
                    .map_or(Code::Interpreted, Code::Kernel)
            }
            _ => Code::Interpreted,
        };
    }

    pub(crate) fn fit(&self, buffers: &Buffers, extents: &Extents, bindings: &Bindings) -> Result<Fitted> {
        for touch in &self.touches {
            touch.check(extents.length(touch.buffer)?, bindings)?;
        }
        // A score body need not run at each of its points, so their number has no limit.
        let loops =
            self.work.body().filter(|(body, _)| body.result.is_none()).map_or(&[][..], |(_, loops)| loops);
        let loops = loop_sizes(loops, bindings).map_err(from_sizes)?;
        let fitted = match (&self.code, &self.work) {
            (Code::Nest { body, tile }, _) => body.bind(&loops, *tile, bindings).map(Fitted::Nest),
            (Code::Kernel(kernel), Work::Kernel(call)) => {
                let kernel = kernel.fit(&Site { call, buffers, bindings });
                kernel.map(|kernel| Fitted::Kernel { kernel, scratch: call.scratch })
            }
            _ => Ok(Fitted::Interpreted),
        };
        fitted.map_err(from_sizes)
    }

    /// # Safety
    /// `fitted` was made from this step and the bindings of `frame`. Each buffer that the step touches, unless it
    /// is packed, is in the frame's memory with its size under those bindings, or its scratch size. Those that it
    /// writes are writable and overlap no other.
    pub(crate) unsafe fn run(&self, fitted: &Fitted, frame: &Frame<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let scratch = match *fitted {
                Fitted::Kernel { scratch: Some(id), .. } => frame.memory.scratch(id),
                _ => &mut [],
            };
            self.run_with_scratch(fitted, frame, scratch)
        }
    }

    /// # Safety
    /// As for [`Step::run`], except that the scratch need not be in the frame.
    pub(crate) unsafe fn run_with_scratch(
        &self,
        fitted: &Fitted,
        frame: &Frame<'_>,
        scratch: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        // SAFETY: the caller's promise, and `fit` checked every access against those sizes.
        let outcome = unsafe {
            match fitted {
                Fitted::Interpreted => Interpreter::new(frame).run(&self.work),
                Fitted::Nest(body) => body.run(frame.memory.addresses(), &frame.machine.pool),
                Fitted::Kernel { kernel, .. } => kernel.run(frame, scratch),
            }
        };
        outcome.map_err(|error| match error.cause {
            Cause::Model | Cause::Input => error.caused_by(self.cause_of_failure(frame.buffers)),
            _ => error,
        })
    }

    /// A fitted step fails only on an index that is out of range. The inputs are at fault if they had a say in it.
    fn cause_of_failure(&self, buffers: &Buffers) -> Cause {
        let varies = |id: BufferId| !buffers[id].storage.is_constant();
        let has_symbols = self.symbols != 0;
        let inputs_had_a_say = match self.work.body() {
            Some((body, _)) => checks_a_varying_index(body, &varies, has_symbols),
            _ => has_symbols || self.touches.iter().any(|touch| !touch.writes && varies(touch.buffer)),
        };
        if inputs_had_a_say { Cause::Input } else { Cause::Model }
    }
}

fn checks_a_varying_index(body: &Body, varies: &dyn Fn(BufferId) -> bool, has_symbols: bool) -> bool {
    let mut varying: Vec<bool> = Vec::new();
    for (_, node) in body.nodes() {
        let by_itself = match &node.inst {
            Inst::Load { view, .. } => varies(view.buffer),
            Inst::Index(_) => has_symbols,
            Inst::CheckIndex { size, .. } => size.as_constant().is_none(),
            _ => false,
        };
        varying.push(by_itself || node.operands().iter().any(|operand| varying[operand.index()]));
    }
    body.nodes().any(|(id, node)| matches!(node.inst, Inst::CheckIndex { .. }) && varying[id.index()])
}

impl Fitted {
    pub(crate) fn scratch_bytes(&self, machine: &Machine) -> usize {
        match self {
            Fitted::Kernel { kernel, .. } => kernel.scratch_bytes(machine),
            _ => 0,
        }
    }

    pub(crate) fn number_type(&self, machine: &Machine) -> Option<NumberType> {
        if let Fitted::Kernel { kernel, .. } = self { kernel.number_type(machine) } else { None }
    }
}
