//! Reductions and running sums. Each follows memory: along rows as a nest, and across them a row at a time.

use eggfuse_dialects::loops::kernels::{DOWN_COLUMNS, call_attrs, folds_columns};
use eggfuse_dialects::loops::{Access, Body, Inst, MAX_BATCH_RANK, Node, NodeId};
use eggfuse_dialects::prim::{self, Binary, Reduction};
use eggfuse_ir::{Attrs, Dim, Elem, OpKind, Shape, Type, attrs};

use super::Converter;
use super::kernels::kernel_call;
use super::operand::{Operand, ending_with};

/// The most elements that a reduction over separate axes, such as a pooling window, is unrolled for.
const MAX_UNROLLED: usize = 32;
/// Down longer columns than this, a kernel is quicker than so many streams.
const MAX_UNROLLED_COLUMN: usize = 8;

impl Converter<'_> {
    pub(super) fn reduce(&mut self, reduction: Reduction, x: &Operand, axes: &[usize], ty: &Type) -> Operand {
        let inner = x.inner_axis().filter(|inner| !axes.contains(inner));
        let mut kept = ending_with(inner, ty.rank());
        kept.retain(|axis| !axes.contains(axis));
        let result = self.temporary_along(ty, inner);
        let (rows, reduced) = (result.transpose(&kept), x.transpose(axes));
        let count = reduced.ty.element_count();
        let extents = [rows.shape(), std::slice::from_ref(&count)].concat();
        let ordered = x.transpose(&[&kept, axes].concat());
        let in_rows = ordered.reshape(&extents);
        let is_across = inner.is_some() && in_rows.is_some();
        // The kernel joins rows that are too short for a nest.
        let is_narrow =
            kept.iter().rfind(|&&axis| x.shape()[axis] != 1).is_some_and(|&axis| x.access.strides[axis] == 1);
        let is_long = if is_across {
            !count.is_at_most(&MAX_UNROLLED_COLUMN.into())
        } else {
            is_narrow && !count.is_at_most(&MAX_UNROLLED.into())
        };
        if is_long && in_rows.as_ref().is_some_and(|x| self.reduce_columns(reduction, x, &rows)) {
            return result;
        }
        let finish = |body: &mut Body, total, loops: usize| {
            if reduction == Reduction::Mean { mean(body, total, &count, loops) } else { total }
        };
        // A few elements that do not lie along one row are combined one by one, which saves a copy.
        match reduced.ty.static_sizes().filter(|_| is_across || in_rows.is_none()) {
            Some(sizes) if (1..=MAX_UNROLLED).contains(&sizes.iter().product()) => self.fill(&rows, |body| {
                let total = unrolled(body, reduction, &x.transpose(&kept), &reduced.access, &sizes);
                finish(body, total, kept.len())
            }),
            _ => {
                let lanes = self.reshape(&ordered, &extents);
                self.fill(&rows.place(0, &extents), |body| {
                    let element = lanes.load(body);
                    let kind = if reduction == Reduction::Mean { Reduction::Sum } else { reduction };
                    let total = body.push(ty.elem().widened(), Inst::Reduce(kind, element));
                    finish(body, total, extents.len())
                });
            }
        }
        result
    }

    /// Reduces the last axis of `x` into `result`, whose own last axis lies along memory in both. False if the kernel
    /// cannot.
    fn reduce_columns(&mut self, reduction: Reduction, x: &Operand, result: &Operand) -> bool {
        let (kept, count) = x.shape().split_at(result.ty.rank());
        // The more axes make up a row, the longer it is.
        let as_matrices = |batch: usize| {
            let (batch, width) = (&kept[..batch], kept[batch..].iter().product::<Dim>());
            let columns = x.reshape(&[batch, std::slice::from_ref(&width), count].concat())?;
            let rows = columns.transpose(&ending_with(Some(batch.len()), batch.len() + 2));
            Some([result.reshape(&[batch, &[Dim::ONE, width]].concat())?, rows])
        };
        let elem = result.ty.elem();
        let suits = folds_columns(elem) && [x, result].iter().all(|x| self.stored_elem(x) == Some(elem));
        let Some(views) = (0..kept.len().min(MAX_BATCH_RANK)).find_map(as_matrices).filter(|_| suits) else {
            return false;
        };
        self.down_columns(reduction.kind(), attrs! { axes: &[views[0].ty.rank() - 2][..] }, &views);
        true
    }

    pub(super) fn cumsum(&mut self, x: &Operand, axis: usize) -> Operand {
        let (outer, rest) = x.shape().split_at(axis);
        let shape = [outer.iter().product(), rest[0].clone(), rest[1..].iter().product()];
        let matrices = self.reshape(x, &shape);
        let (matrices, result) = (self.dense_rows(&matrices), self.temporary(&x.ty));
        let target = self.reshape(&result, &shape);
        self.down_columns(&prim::CUMSUM, attrs! { axis: 1usize }, &[target, matrices]);
        result
    }

    fn down_columns(&mut self, kind: OpKind, attrs: Attrs, views: &[Operand; 2]) {
        self.push_kernel(kernel_call(&DOWN_COLUMNS, call_attrs(kind, &attrs, 1), views));
    }
}

fn mean(body: &mut Body, total: NodeId, count: &Dim, rank: usize) -> NodeId {
    let elem = body[total].elem;
    let count = match count.as_constant() {
        Some(count) => body.add(Node::constant(elem, count.into())),
        None => {
            let access = Access { offset: count.clone(), strides: Shape::from_elem(Dim::ZERO, rank) };
            let index = body.push(Elem::I64, Inst::Index(access));
            body.push(elem, Inst::Cast(index))
        }
    };
    body.push(elem, Inst::Binary(Binary::Div, total, count))
}

/// Combines `first` with its copies at each offset that `window` reaches over `sizes`.
fn unrolled(
    body: &mut Body,
    reduction: Reduction,
    first: &Operand,
    window: &Access,
    sizes: &[usize],
) -> NodeId {
    let elements: Vec<NodeId> = (0..sizes.iter().product())
        .map(|flat: usize| {
            let index = |axis: usize| flat / sizes[axis + 1..].iter().product::<usize>() % sizes[axis];
            let shift: Dim =
                window.strides.iter().enumerate().map(|(axis, stride)| stride * index(axis)).sum();
            let access = Access { offset: &first.access.offset + shift, ..first.access.clone() };
            first.through(access, first.shape()).load(body)
        })
        .collect();
    let elem = body[elements[0]].elem;
    elements[1..]
        .iter()
        .fold(elements[0], |total, &x| body.push(elem, Inst::Binary(reduction.combiner(), total, x)))
}
