//! `loop.top_k` on the selection kernel.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::KernelCall;
use eggfuse_dialects::prim::TopK;
use eggfuse_ir::Elem;
use eggfuse_kernels::top_k::{Encoding, Selection};

use super::{Arguments, Fitted, Loading, Prepared, Site};
use crate::machine::Machine;
use crate::memory::Frame;

struct FittedTopK {
    arguments: Arguments<2>,
    smallest: bool,
}

pub(super) fn prepare(call: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(TopK::of(&call.attrs))
}

impl Prepared for TopK {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        let arguments = site.arguments(&site.call.shape(&["n"]))?;
        let [length, k] = arguments.sizes;
        TopK::check(k, length).map_err(|message| format!("prim.top_k: {message}"))?;
        Ok(Box::new(FittedTopK { arguments, smallest: self.smallest }))
    }
}

impl FittedTopK {
    fn selection(&self) -> Selection<'_> {
        let elem = self.arguments.elem(0);
        let encoding = match elem {
            Elem::F16 => Encoding::Float { exponent_bits: 5 },
            Elem::Bf16 | Elem::F32 => Encoding::Float { exponent_bits: 8 },
            Elem::F64 => Encoding::Float { exponent_bits: 11 },
            Elem::I8 | Elem::I16 | Elem::I32 | Elem::I64 => Encoding::Signed,
            Elem::Bool | Elem::U8 | Elem::U16 | Elem::U32 | Elem::U64 => Encoding::Unsigned,
        };
        let Arguments { ref batch, sizes: [length, k], .. } = self.arguments;
        Selection { batch, length, k, smallest: self.smallest, bytes: elem.bytes(), encoding }
    }
}

impl Fitted for FittedTopK {
    fn scratch_bytes(&self, machine: &Machine) -> usize {
        self.selection().scratch_bytes(machine.threads())
    }

    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let [values, indices, x] = self.arguments.views(frame.memory);
        // SAFETY: the caller's promise. The verifier gave `values` the type of `x`, and `fit` checked `k`.
        unsafe { self.selection().run(x, values, indices, &frame.machine.cpu, &frame.machine.pool, scratch) };
        Ok(())
    }
}
