//! `loop.repeat`.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{KernelCall, loop_sizes};
use eggfuse_ir::Sizes;
use eggfuse_kernels::Repetition;

use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::machine::Machine;
use crate::memory::Frame;

struct Repeat;

struct FittedRepeat {
    batch: Sizes,
    sizes: [usize; 2],
    operands: Vec<Operand>,
}

pub(super) fn suits(call: &KernelCall, loading: &Loading<'_>) -> bool {
    let [result, x] = [0, 1].map(|view| &call.views[view].access.strides[call.batch().len()]);
    result == call.size("times") && *x == 1 && loading.buffers[call.views[0].buffer].ty.elem().bytes() == 4
}

pub(super) fn prepare(_: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(Repeat)
}

impl Prepared for Repeat {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        // The kernel multiplies these sizes together.
        loop_sizes(&site.call.extents, site.bindings)?;
        let (batch, sizes) = site.sizes()?;
        Ok(Box::new(FittedRepeat { batch, sizes, operands: site.operands()? }))
    }
}

impl Fitted for FittedRepeat {
    unsafe fn run(&self, frame: &Frame<'_>, _: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let (Machine { cpu, pool, .. }, [length, times]) = (frame.machine, self.sizes);
        let [result, x] = [0, 1].map(|view| self.operands[view].matrices(frame.memory));
        // SAFETY: the caller's promise. The verifier gave both one type.
        unsafe { Repetition { batch: &self.batch, length, times }.run(x, result, cpu, pool) };
        Ok(())
    }
}
