//! The ops that become kernel calls.

use eggfuse_dialects::loops::kernels::{CALL, call_attrs};
use eggfuse_dialects::loops::{KernelCall, KernelDef, MAX_BATCH_RANK, Role, ViewDef, Work};
use eggfuse_dialects::prim;
use eggfuse_dialects::shapes::inverse_permutation;
use eggfuse_ir::{Attrs, Dim, Function, Operation, Shape, Type};

use super::matmul::product_kernel;
use super::operand::Operand;
use super::{Converter, attention, sliding};
use crate::access;

/// Whether `op` is computed by a kernel, and so need not be expanded.
pub(super) fn has_kernel(function: &Function, op: &Operation) -> bool {
    if attention::is_attention(op.kind) {
        return attention::suits_kernel(function, op);
    }
    let product = || product_kernel(op, function.ty(op.results[0]));
    sliding::kernel(function, op).or_else(|| direct_kernel(function, op)).or_else(product).is_some()
}

/// The kernel whose views are the results and then the operands of `op`, just as they are.
fn direct_kernel(function: &Function, op: &Operation) -> Option<&'static KernelDef> {
    let def = KernelDef::computing(op.kind).filter(|def| !def.has_epilogue() && !sliding::slides(def))?;
    let mut views = def.view_defs(&op.attrs).zip(op.results.iter().chain(&op.operands));
    let suits = |(view, &value): (&ViewDef, _)| {
        let ty: &Type = function.ty(value);
        view.elems.seen(ty.elem()) == Some(ty.elem()) && ty.rank() <= view.axes.len() + MAX_BATCH_RANK
    };
    views.all(suits).then_some(def)
}

pub(super) fn kernel_call(def: &'static KernelDef, attrs: Attrs, views: &[Operand]) -> KernelCall {
    kernel_call_over(def, attrs, views, &[])
}

/// For a kernel some of whose `extents` no view has.
pub(super) fn kernel_call_over(
    def: &'static KernelDef,
    attrs: Attrs,
    views: &[Operand],
    extents: &[Dim],
) -> KernelCall {
    let view = |x: &Operand| (x.view().expect("a kernel's views are in memory"), x.shape().into());
    KernelCall::new(def, attrs, views.iter().map(view).collect(), extents)
}

impl Converter<'_> {
    pub(super) fn push_kernel(&mut self, call: KernelCall) {
        self.push(Work::Kernel(Box::new(call)));
    }

    /// Calls the [`direct_kernel`] of an op, or else its own `eval`.
    pub(super) fn call(&mut self, op: &Operation, inputs: &[Operand], types: &[Type]) -> Vec<Operand> {
        let (def, attrs) = match direct_kernel(self.function, op) {
            Some(def) => (def, op.attrs.clone()),
            None => (&CALL, call_attrs(op.kind, &op.attrs, types.len())),
        };
        let read = def.view_defs(&attrs).filter(|view| view.role != Role::Written);
        let inputs: Vec<_> = read.zip(inputs).map(|(view, x)| self.as_view(view, x)).collect();
        let mut results = Vec::new();
        for (view, ty) in def.view_defs(&attrs).zip(types) {
            let result = self.temporary(ty);
            results.push(self.as_view(view, &result));
        }
        self.push_kernel(kernel_call(def, attrs, &[&results[..], &inputs].concat()));
        results
    }

    /// `x`, or a copy of it that is laid out as `view` asks.
    fn as_view(&mut self, view: &ViewDef, x: &Operand) -> Operand {
        match view {
            ViewDef { axes: [], .. } => Operand::whole(self.whole_buffer(x), &x.ty),
            ViewDef { has_dense_rows: true, .. } => self.dense_rows(x),
            _ if self.stored_elem(x) == Some(x.ty.elem()) => x.clone(),
            _ => self.materialize(x),
        }
    }

    /// `x` in memory as f32 or booleans, with neighbours on its last axis adjacent. Repeated axes stay repeated.
    pub(super) fn dense_rows(&mut self, x: &Operand) -> Operand {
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

    /// A kernel's `result` as `ty`, which takes a copy if that is a 16-bit float and the kernel wrote f32.
    pub(super) fn narrowed(&mut self, result: Operand, ty: &Type) -> Operand {
        if result.ty.elem() == ty.elem() {
            result
        } else {
            self.materialize(&Operand { ty: ty.clone(), ..result })
        }
    }

    /// A buffer for a kernel's result, laid out so that a transpose that follows it leaves memory in order.
    pub(super) fn kernel_result(&mut self, op: &Operation, ty: &Type) -> Operand {
        let user = self.sole_users.get(&op.result()).copied().flatten();
        let perm = user.filter(|user| user.is(&prim::TRANSPOSE)).map(|user| prim::PERM.of(&user.attrs));
        // A kernel writes whole rows, so the last axis must stay last.
        match perm.filter(|perm| perm.last() == Some(&(ty.rank() - 1))) {
            Some(perm) => {
                let transposed = self.temporary(&ty.with_shape(access::select(ty.shape(), &perm)));
                transposed.transpose(&inverse_permutation(&perm))
            }
            None => self.temporary(ty),
        }
    }
}
