//! `loop.wide_matmul`.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::KernelCall;
use eggfuse_ir::Elem;
use eggfuse_kernels::GemmShape;

use super::{Arguments, Fitted, Loading, Prepared, Site};
use crate::machine::Machine;
use crate::memory::Frame;

struct Wide;

struct FittedWide(Arguments<3>);

pub(super) fn suits(call: &KernelCall, loading: &Loading<'_>) -> bool {
    let elem = loading.buffers[call.views[0].buffer].ty.elem();
    elem.bytes() >= 4 && elem != Elem::F32
}

pub(super) fn prepare(_: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(Wide)
}

impl Prepared for Wide {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        Ok(Box::new(FittedWide(site.arguments(&site.call.shape(&["m", "n"]))?)))
    }
}

impl Fitted for FittedWide {
    unsafe fn run(&self, frame: &Frame<'_>, _: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let (Machine { cpu, pool, .. }, [m, k, n]) = (frame.machine, self.0.sizes);
        let [result, a, b] = self.0.views(frame.memory);
        let (shape, views) = (GemmShape { batch: &self.0.batch, m, k, n }, [a, b, result]);
        // SAFETY: the caller's promise. The verifier gave all three one type.
        unsafe {
            match self.0.elem(0) {
                Elem::F64 => shape.multiply::<f64>(views, cpu, pool),
                Elem::I32 | Elem::U32 => shape.multiply::<i32>(views, cpu, pool),
                _ => shape.multiply::<i64>(views, cpu, pool),
            }
        }
        Ok(())
    }
}
