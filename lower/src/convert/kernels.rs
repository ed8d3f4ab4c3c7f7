//! The ops that become kernel calls.

use eggfuse_dialects::loops::{AttentionCall, Body, Call, Inst, MAX_BATCH_RANK, Matmul, Store, View, Work};
use eggfuse_dialects::nn::Attention;
use eggfuse_dialects::prim::{self, Binary, Reduction};
use eggfuse_dialects::shapes::inverse_permutation;
use eggfuse_ir::{Dim, Elem, Operation, Shape, Type};

use super::Converter;
use super::operand::Operand;
use crate::access;

impl Converter<'_> {
    pub(super) fn matmul(&mut self, op: &Operation, a: &Operand, b: &Operand, ty: &Type) -> Operand {
        let batch = &ty.shape()[..ty.rank() - 2];
        if ty.elem().widened() != Elem::F32 || batch.len() > MAX_BATCH_RANK {
            return self.matmul_as_loops(&a.broadcast_batch(batch), &b.broadcast_batch(batch), ty);
        }
        let mut a = self.in_memory(a).broadcast_batch(batch);
        let mut b = self.in_memory(b).broadcast_batch(batch);
        let (depth, columns) = (b.shape()[batch.len()].clone(), b.shape()[batch.len() + 1].clone());
        let rows: Dim = ty.shape()[..=batch.len()].iter().product();
        let shares_rhs = b.access.strides[..batch.len()].iter().all(|stride| *stride == 0);
        // With one right-hand side for the whole batch, the batch is just more rows.
        let (result, target) = match a.reshape(&[rows.clone(), depth.clone()]).filter(|_| shares_rhs) {
            Some(flat) => {
                a = flat;
                b = b.transpose(&[batch.len(), batch.len() + 1]);
                let result = self.temporary(ty);
                let target = self.reshape(&result, &[rows, columns]);
                (result, target)
            }
            None => {
                let result = self.kernel_result(op, ty);
                (result.clone(), result)
            }
        };
        let mut epilogue = Body::default();
        let value = epilogue.push(Elem::F32, Inst::Accumulator(0));
        epilogue.stores.push(Store { value, view: with_unit_lanes(&target) });
        let (lhs, rhs) = (in_memory_view(&a), vec![in_memory_view(&b)]);
        self.push(Work::Matmul(Box::new(Matmul {
            extents: target.shape().into(),
            depth,
            lhs,
            rhs,
            epilogue,
            scratch: None,
        })));
        result
    }

    /// For the types that the GEMM lacks: one row for each result, summed over the inner axis.
    fn matmul_as_loops(&mut self, a: &Operand, b: &Operand, ty: &Type) -> Operand {
        let result = self.temporary(ty);
        let elem = ty.elem().widened();
        // The loops are `[batch.., m, n, depth]`, and this is the axis of the first after the batch.
        let m = ty.rank() - 2;
        let extents = [ty.shape(), &a.shape()[m + 1..]].concat();
        let (mut a_access, mut b_access) = (a.access.clone(), b.access.clone());
        a_access.strides.insert(m + 1, Dim::ZERO);
        b_access.strides.swap(m, m + 1);
        b_access.strides.insert(m, Dim::ZERO);
        self.fill(&result.place(0, &extents), |body| {
            let (a, b) = (a.through(a_access, &extents).load(body), b.through(b_access, &extents).load(body));
            let product = body.push(elem, Inst::Binary(Binary::Mul, a, b));
            body.push(elem, Inst::Reduce(Reduction::Sum, product))
        });
        result
    }

    pub(super) fn attention(&mut self, op: &Operation, inputs: &[Operand], ty: &Type) -> Operand {
        let (batch, rank) = (&ty.shape()[..ty.rank() - 2], ty.rank());
        let result = self.kernel_result(op, &ty.with_elem(Elem::F32));
        let scores = ty.with_dim(rank - 1, &inputs[1].shape()[rank - 2]);
        let groups = Groups::of(batch, &inputs[1]);
        let mut views = vec![with_unit_lanes(&groups.spread(&result))];
        for (index, x) in inputs.iter().enumerate() {
            let is_mask = index >= 3;
            let rows = if is_mask { self.mask_rows(x, &scores) } else { self.dense_rows(x) };
            views.push(with_unit_lanes(&groups.spread(&rows)));
        }
        let [q, k, v] = [0, 1, 2].map(|index| inputs[index].shape());
        let call = AttentionCall {
            batch: groups.batch,
            queries: q[rank - 2].clone(),
            keys: k[rank - 2].clone(),
            depth: q[rank - 1].clone(),
            width: v[rank - 1].clone(),
            views,
            attention: Attention::of(&op.attrs),
            scratch: None,
        };
        self.push(Work::Attention(Box::new(call)));
        if ty.elem() == Elem::F32 { result } else { self.materialize(&Operand { ty: ty.clone(), ..result }) }
    }

    /// `x` in memory as f32 or booleans, with neighbours on its last axis adjacent. Repeated axes stay repeated.
    fn dense_rows(&mut self, x: &Operand) -> Operand {
        let (elem, last) = (x.ty.elem().widened(), x.ty.rank() - 1);
        if self.stored_elem(x) == Some(elem) && (x.access.strides[last] == 1 || x.shape()[last] == 1) {
            return x.clone();
        }
        let repeats = |axis: usize| axis != last && x.access.strides[axis] == 0 && x.shape()[axis] != 0;
        let distinct: Shape =
            (0..=last).map(|axis| if repeats(axis) { Dim::ONE } else { x.shape()[axis].clone() }).collect();
        let wide = Operand { ty: x.ty.with_elem(elem), ..x.clone() };
        self.materialize(&wide.through(x.access.clone(), &distinct)).broadcast(x.shape())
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

    /// A buffer for a kernel's result, laid out so that a transpose that follows it leaves memory in order.
    fn kernel_result(&mut self, op: &Operation, ty: &Type) -> Operand {
        let user = self.sole_users.get(&op.result()).copied().flatten();
        let perm = user.filter(|user| user.is(&prim::TRANSPOSE)).map(|user| user.attrs.indices("perm"));
        // A kernel writes whole rows, so the last axis must stay last.
        match perm.filter(|perm| perm.last() == Some(&(ty.rank() - 1))) {
            Some(perm) => {
                let transposed = self.temporary(&ty.with_shape(access::select(ty.shape(), &perm)));
                transposed.transpose(&inverse_permutation(&perm))
            }
            None => self.temporary(ty),
        }
    }

    pub(super) fn call(&mut self, op: &Operation, inputs: &[Operand], ty: &Type) -> Operand {
        let operands = inputs.iter().map(|x| self.whole_buffer(x)).collect();
        let result = self.temporary(ty);
        let call =
            Call { kind: op.kind, attrs: op.attrs.clone(), operands, result: self.whole_buffer(&result) };
        self.push(Work::Call(call));
        result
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

fn in_memory_view(x: &Operand) -> View {
    x.view().expect("kernel operands are in memory")
}

/// Kernels step along rows even when a row has one element, whose stride is otherwise 0.
fn with_unit_lanes(x: &Operand) -> View {
    let mut view = in_memory_view(x);
    *view.access.strides.last_mut().expect("kernel operands have rows") = Dim::ONE;
    view
}
