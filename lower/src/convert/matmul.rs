//! A product as a call of one of the matmul kernels, or as loops where none can take it.

use eggfuse_dialects::loops::kernels::WIDE_MATMUL;
use eggfuse_dialects::loops::{Body, Inst, KernelCall, KernelDef, MAX_BATCH_RANK, Store, UNIT_AXIS, ViewDef};
use eggfuse_dialects::prim::{Binary, Reduction};
use eggfuse_ir::{Attrs, Dim, Operation, Type};

use super::Converter;
use super::kernels::kernel_call;
use super::operand::Operand;

/// The kernel for a product of type `ty`, if there is one that takes it.
pub(super) fn product_kernel(op: &Operation, ty: &Type) -> Option<&'static KernelDef> {
    let suits = |def: &&KernelDef| {
        def.has_matrix_sides() && ty.elem().widened() == def.accumulator && ty.rank() <= MAX_BATCH_RANK + 2
    };
    KernelDef::computing(op.kind).filter(suits)
}

impl Converter<'_> {
    pub(super) fn product(
        &mut self,
        def: &'static KernelDef,
        op: &Operation,
        inputs: &[Operand],
        ty: &Type,
    ) -> Operand {
        let (batch, own) = ty.shape().split_at(ty.rank() - 2);
        let defs = || def.views.iter().chain(def.side);
        // The size of an axis is that of the first operand that has it. Later ones may broadcast to it.
        let size = |axis: &str| {
            let along = |(view, x): (&ViewDef, &Operand)| {
                let back = view.axes.iter().rev().position(|name| *name == axis)?;
                Some(x.shape().iter().rev().nth(back).cloned().unwrap_or(Dim::ONE))
            };
            defs().zip(inputs).find_map(along).filter(|_| axis != UNIT_AXIS).unwrap_or(Dim::ONE)
        };
        let as_view = |(view, x): (&ViewDef, &Operand)| {
            self.in_memory(x).broadcast(&[batch, &[size(view.axes[0]), size(view.axes[1])]].concat())
        };
        let mut views: Vec<Operand> = defs().zip(inputs).map(as_view).collect();
        // With one right-hand side for the whole batch, the batch is just more rows.
        let rows: Dim = batch.iter().chain(&own[..1]).product();
        let flatten = |(index, x): (usize, &Operand)| match index < def.views.len() {
            true => x.reshape(&[rows.clone(), x.shape()[batch.len() + 1].clone()]),
            false => (x.access.strides[..batch.len()].iter().all(|stride| *stride == 0))
                .then(|| x.transpose(&[batch.len(), batch.len() + 1])),
        };
        let (result, target) = match views.iter().enumerate().map(flatten).collect() {
            Some(flat) => {
                views = flat;
                let result = self.temporary(ty);
                let target = self.reshape(&result, &[rows, own[1].clone()]);
                (result, target)
            }
            None => {
                let result = self.kernel_result(op, ty);
                (result.clone(), result)
            }
        };
        self.push_storing(kernel_call(def, op.attrs.clone(), &views), &target);
        result
    }

    /// Adds `call`, with an epilogue that only stores its sums.
    pub(super) fn push_storing(&mut self, call: KernelCall, target: &Operand) {
        let mut epilogue = Body::default();
        let value = epilogue.push(call.def.accumulator, Inst::Accumulator(0));
        let mut view = target.view().expect("it is in memory");
        // The kernel steps along a row even if that has one element, whose stride is otherwise 0.
        view.access.strides[target.ty.rank() - 1] = Dim::ONE;
        epilogue.stores.push(Store { value, view });
        self.push_kernel(KernelCall { epilogue: Some(epilogue), ..call });
    }

    /// For the types that the GEMM lacks.
    pub(super) fn wide_matmul(&mut self, a: &Operand, b: &Operand, ty: &Type) -> Operand {
        // The kernel's vectors run along the result's rows.
        let is_column = ty.shape()[ty.rank() - 1] == 1;
        if is_column || ty.elem().bytes() < 4 || ty.rank() > MAX_BATCH_RANK + 2 {
            return self.matmul_as_loops(a, b, ty);
        }
        let [a, b] = [a, b].map(|x| self.in_memory(x).broadcast_batch(&ty.shape()[..ty.rank() - 2]));
        let result = self.temporary(ty);
        self.push_kernel(kernel_call(&WIDE_MATMUL, Attrs::default(), &[result.clone(), a, b]));
        result
    }

    /// One row for each result, summed over the inner axis.
    fn matmul_as_loops(&mut self, a: &Operand, b: &Operand, ty: &Type) -> Operand {
        let [a, b] = [a, b].map(|x| x.broadcast_batch(&ty.shape()[..ty.rank() - 2]));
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
}
