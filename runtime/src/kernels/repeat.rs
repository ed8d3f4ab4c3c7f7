//! `loop.repeat`.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::KernelCall;
use eggfuse_kernels::Repetition;

use super::{Arguments, Fitted, Loading, Prepared, Site};
use crate::machine::Machine;
use crate::memory::Frame;

struct Repeat;

struct FittedRepeat(Arguments<2>);

pub(super) fn suits(call: &KernelCall, loading: &Loading<'_>) -> bool {
    let [result, x] = [0, 1].map(|view| &call.views[view].access.strides[call.batch().len()]);
    result == call.size("times") && *x == 1 && loading.buffers[call.views[0].buffer].ty.elem().bytes() == 4
}

pub(super) fn prepare(_: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(Repeat)
}

impl Prepared for Repeat {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        Ok(Box::new(FittedRepeat(site.arguments(&site.call.extents)?)))
    }
}

impl Fitted for FittedRepeat {
    unsafe fn run(&self, frame: &Frame<'_>, _: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let (Machine { cpu, pool, .. }, [length, times]) = (frame.machine, self.0.sizes);
        let [result, x] = self.0.views(frame.memory);
        // SAFETY: the caller's promise. The verifier gave both one type.
        unsafe { Repetition { batch: &self.0.batch, length, times }.run(x, result, cpu, pool) };
        Ok(())
    }
}
