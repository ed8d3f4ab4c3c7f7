//! `loop.top_k` on the selection kernel.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{KernelCall, loop_sizes};
use eggfuse_dialects::prim::TopK;
use eggfuse_ir::{Elem, Sizes};
use eggfuse_kernels::top_k::{Encoding, Selection};

use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::machine::Machine;
use crate::memory::Frame;

struct FittedTopK {
    batch: Sizes,
    length: usize,
    k: usize,
    smallest: bool,
    operands: Vec<Operand>,
}

pub(super) fn prepare(call: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(TopK::of(&call.attrs))
}

impl Prepared for TopK {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        // The kernel multiplies these sizes together.
        loop_sizes(&site.call.shape(&["n"]), site.bindings)?;
        let (batch, [length, k]) = site.sizes()?;
        TopK::check(k, length).map_err(|message| format!("prim.top_k: {message}"))?;
        Ok(Box::new(FittedTopK { batch, length, k, smallest: self.smallest, operands: site.operands()? }))
    }
}

impl FittedTopK {
    fn selection(&self) -> Selection<'_> {
        let elem = self.operands[0].elem;
        let encoding = match elem {
            Elem::F16 => Encoding::Float { exponent_bits: 5 },
            Elem::Bf16 | Elem::F32 => Encoding::Float { exponent_bits: 8 },
            Elem::F64 => Encoding::Float { exponent_bits: 11 },
            Elem::I8 | Elem::I16 | Elem::I32 | Elem::I64 => Encoding::Signed,
            Elem::Bool | Elem::U8 | Elem::U16 | Elem::U32 | Elem::U64 => Encoding::Unsigned,
        };
        let &FittedTopK { ref batch, length, k, smallest, .. } = self;
        Selection { batch, length, k, smallest, bytes: elem.bytes(), encoding }
    }
}

impl Fitted for FittedTopK {
    fn scratch_bytes(&self, machine: &Machine) -> usize {
        self.selection().scratch_bytes(machine.threads())
    }

    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let [values, indices, x] = [0, 1, 2].map(|view| self.operands[view].matrices(frame.memory));
        // SAFETY: the caller's promise. The verifier gave `values` the type of `x`, and `fit` checked `k`.
        unsafe { self.selection().run(x, values, indices, &frame.machine.cpu, &frame.machine.pool, scratch) };
        Ok(())
    }
}
