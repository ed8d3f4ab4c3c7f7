//! `loop.wide_matmul`.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{KernelCall, loop_sizes};
use eggfuse_ir::{Elem, Sizes};
use eggfuse_kernels::GemmShape;

use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::machine::Machine;
use crate::memory::Frame;

struct Wide;

struct FittedWide {
    batch: Sizes,
    sizes: [usize; 3],
    operands: Vec<Operand>,
}

pub(super) fn suits(call: &KernelCall, loading: &Loading<'_>) -> bool {
    let elem = loading.buffers[call.views[0].buffer].ty.elem();
    elem.bytes() >= 4 && elem != Elem::F32
}

pub(super) fn prepare(_: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(Wide)
}

impl Prepared for Wide {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        // The kernel multiplies these sizes together.
        loop_sizes(&site.call.shape(&["m", "n"]), site.bindings)?;
        let (batch, sizes) = site.sizes()?;
        Ok(Box::new(FittedWide { batch, sizes, operands: site.operands()? }))
    }
}

impl Fitted for FittedWide {
    unsafe fn run(&self, frame: &Frame<'_>, _: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let (Machine { cpu, pool, .. }, [m, k, n]) = (frame.machine, self.sizes);
        let views = [1, 2, 0].map(|view| self.operands[view].matrices(frame.memory));
        let shape = GemmShape { batch: &self.batch, m, k, n };
        // SAFETY: the caller's promise. The verifier gave all three one type.
        unsafe {
            match self.operands[0].elem {
                Elem::F64 => shape.multiply::<f64>(views, cpu, pool),
                Elem::I32 | Elem::U32 => shape.multiply::<i32>(views, cpu, pool),
                _ => shape.multiply::<i64>(views, cpu, pool),
            }
        }
        Ok(())
    }
}
