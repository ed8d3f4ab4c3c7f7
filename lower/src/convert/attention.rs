//! An attention as a call of its kernel, with grouped heads and masks spelled as strides.

use eggfuse_dialects::loops::kernels::ATTENTION;
use eggfuse_dialects::loops::{MAX_BATCH_RANK, Work};
use eggfuse_ir::{Dim, Elem, Operation, Shape, Type};

use super::Converter;
use super::kernels::kernel_call;
use super::operand::Operand;

/// Whether the kernel can compute an attention with this result. Grouped heads take one more batch axis.
pub(super) fn suits_kernel(result: &Type) -> bool {
    result.elem().widened() == Elem::F32 && result.rank() - 2 < MAX_BATCH_RANK
}

impl Converter<'_> {
    pub(super) fn attention(&mut self, op: &Operation, inputs: &[Operand], ty: &Type) -> Operand {
        let (batch, rank) = (&ty.shape()[..ty.rank() - 2], ty.rank());
        let result = self.kernel_result(op, &ty.with_elem(Elem::F32));
        let scores = ty.with_dim(rank - 1, &inputs[1].shape()[rank - 2]);
        let groups = Groups::of(batch, &inputs[1]);
        let mut views = vec![groups.spread(&result)];
        for (index, x) in inputs.iter().enumerate() {
            let is_mask = index >= 3;
            let rows = if is_mask { self.mask_rows(x, &scores) } else { self.dense_rows(x) };
            views.push(groups.spread(&rows));
        }
        self.push(Work::Kernel(Box::new(kernel_call(&ATTENTION, op.attrs.clone(), &views))));
        if ty.elem() == Elem::F32 { result } else { self.materialize(&Operand { ty: ty.clone(), ..result }) }
    }

    /// A bias or a mask as [`Self::dense_rows`], over the shape of `scores`.
    fn mask_rows(&mut self, mask: &Operand, scores: &Type) -> Operand {
        let mut shape = Shape::from(scores.shape());
        let (last, padding) = (shape.len() - 1, shape.len() - mask.ty.rank());
        for axis in 0..last {
            shape[axis] = axis.checked_sub(padding).map_or(Dim::ONE, |own| mask.shape()[own].clone());
        }
        self.dense_rows(&mask.broadcast(&shape)).broadcast(scores.shape())
    }
}

/// An attention's batch axes, with the heads split in two where query heads share a key head.
struct Groups {
    batch: Shape,
    key_heads: Option<Dim>,
}

impl Groups {
    fn of(batch: &[Dim], k: &Operand) -> Groups {
        let unsplit = Groups { batch: batch.into(), key_heads: None };
        let Some((heads, outer)) = batch.split_last() else { return unsplit };
        let key_heads = &k.shape()[outer.len()];
        if *key_heads == 1 || key_heads == heads {
            return unsplit;
        }
        let Some(group) = heads.exact_div(key_heads) else { return unsplit };
        let batch = outer.iter().cloned().chain([key_heads.clone(), group]).collect();
        Groups { batch, key_heads: Some(key_heads.clone()) }
    }

    /// `x` over all of the batch axes.
    fn spread(&self, x: &Operand) -> Operand {
        let Some(key_heads) = &self.key_heads else { return x.broadcast_batch(&self.batch) };
        let axis = self.batch.len() - 2;
        let mut access = x.access.clone();
        if x.shape()[axis] == *key_heads {
            access.strides.insert(axis + 1, Dim::ZERO);
        } else {
            access.strides.insert(axis, &x.access.strides[axis] * &self.batch[axis + 1]);
        }
        x.through(access, &[&self.batch[..], &x.shape()[axis + 1..]].concat())
    }
}
