//! A product as a call of the matmul kernel, or as loops where that cannot take it.

use eggfuse_dialects::loops::kernels::MATMUL;
use eggfuse_dialects::loops::{Body, Inst, KernelCall, MAX_BATCH_RANK, Store, Work};
use eggfuse_dialects::prim::{Binary, Reduction};
use eggfuse_ir::{Attrs, Dim, Elem, Operation, Type};

use super::Converter;
use super::kernels::kernel_call;
use super::operand::Operand;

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
        let mut view = target.view().expect("it is in memory");
        // The kernel steps along a row even if that has one element, whose stride is otherwise 0.
        view.access.strides[target.ty.rank() - 1] = Dim::ONE;
        epilogue.stores.push(Store { value, view });
        let call = KernelCall { epilogue: Some(epilogue), ..kernel_call(&MATMUL, Attrs::default(), &[a, b]) };
        self.push(Work::Kernel(Box::new(call)));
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
}
