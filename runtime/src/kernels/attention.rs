//! `loop.attention` on the blocked and the decoding kernels.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{KernelCall, loop_sizes};
use eggfuse_dialects::nn::{Attention, ZeroRows};
use eggfuse_ir::Sizes;
use eggfuse_kernels::{self as kernels, AttentionShape, NumberType};

use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::machine::Machine;
use crate::memory::Frame;

struct FittedAttention {
    batch: Sizes,
    sizes: [usize; 4],
    operands: Vec<Operand>,
    scale: f32,
    causal_offset: Option<isize>,
    zero_rows: kernels::ZeroRows,
}

pub(super) fn prepare(call: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(Attention::of(&call.attrs))
}

impl Prepared for Attention {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        // The kernel multiplies these sizes together, so each view is held to the limit on a tensor.
        for (def, _) in site.call.operands() {
            loop_sizes(&site.call.shape(def.axes), site.bindings)?;
        }
        let (batch, sizes) = site.sizes()?;
        let causal = self.causal.as_ref().map(|offset| site.bindings.value(offset)).transpose()?;
        Ok(Box::new(FittedAttention {
            batch,
            sizes,
            operands: site.operands()?,
            scale: self.scale as f32,
            causal_offset: causal.map(|offset| offset as isize),
            zero_rows: match self.zero_rows {
                None => kernels::ZeroRows::None,
                Some(ZeroRows::Masked) => kernels::ZeroRows::Masked,
                Some(ZeroRows::Nan) => kernels::ZeroRows::Nan,
            },
        }))
    }

    fn number_type(&self) -> Option<NumberType> {
        Some(NumberType::F32)
    }
}

impl FittedAttention {
    fn shape(&self) -> AttentionShape<'_> {
        let [queries, keys, depth, value_depth] = self.sizes;
        AttentionShape { batch: &self.batch, queries, keys, depth, value_depth }
    }
}

impl Fitted for FittedAttention {
    fn scratch_bytes(&self, machine: &Machine) -> usize {
        self.shape().scratch_bytes(machine.threads())
    }

    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> Result<(), String> {
        let Frame { machine, memory, .. } = frame;
        let ([output, q, k, v], masks) =
            self.operands.split_first_chunk().expect("the verifier counts the views");
        let attention = kernels::Attention {
            shape: self.shape(),
            output: output.rows(memory),
            q: q.rows(memory),
            k: k.rows(memory),
            v: v.rows(memory),
            bias: masks.first().map(|bias| bias.rows(memory)),
            keep: masks.get(1).map(|keep| keep.rows(memory)),
            scale: self.scale,
            causal_offset: self.causal_offset,
            zero_rows: self.zero_rows,
        };
        // SAFETY: the caller's promise.
        unsafe { attention.run(&machine.cpu, &machine.pool, scratch) };
        Ok(())
    }
}
