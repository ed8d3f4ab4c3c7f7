//! Ops that move elements without looking at them.

use eggfuse_ir::{
    AttrDef, AttrKind, Attrs, Dim, Eval, Form, Infer, OpDef, OperandDef, Semantics, TensorMut, TensorRef,
    Type, Types, attrs,
};
use smallvec::smallvec;

use crate::shapes::{
    Offsets, Strides, broadcast_strides, expect_axis, expect_broadcasts_to, expect_same_elem, split_at_axis,
};

const X: &[OperandDef] = &[OperandDef::one("x")];
const AXIS: AttrDef = AttrDef::required("axis", AttrKind::Index);

pub static RESHAPE: OpDef = OpDef {
    name: "prim.reshape",
    doc: "The same elements in row-major order, with the result's shape.",
    operands: X,
    declares_types: true,
    infer: |op| {
        let (x, to) = (op.tensor(0)?, op.declared(&[Form::Tensor])?);
        let (have, want) = (x.element_count(), to.element_count());
        // Counts that differ only symbolically are compared in each call.
        if (&have - &want).as_constant().is_some_and(|difference| difference != 0) {
            return Err(format!("{x} has {have} elements, but {to} has {want}"));
        }
        Ok(smallvec![x.with_shape(to.shape())])
    },
    semantics: Semantics::Eval(|op, out| {
        let (x, out) = (op.operands[0], &mut out[0]);
        if x.len() != out.len() {
            return Err(format!("cannot reshape {:?} to {:?}", x.sizes, out.sizes));
        }
        out.data.copy_from_slice(x.data);
        Ok(())
    }),
    ..OpDef::DEFAULT
};

pub static TRANSPOSE: OpDef = OpDef {
    name: "prim.transpose",
    doc: "Reorders the axes: axis `i` of the result is axis `perm[i]` of `x`.",
    operands: X,
    attrs: &[AttrDef::required("perm", AttrKind::Indices)],
    infer: |op| {
        let (x, perm) = (op.tensor(0)?, op.attrs.indices("perm"));
        if perm.len() != x.rank() || !(0..x.rank()).all(|axis| perm.contains(&axis)) {
            return Err(format!("expected a permutation of the {} axes of {x}, found {perm:?}", x.rank()));
        }
        Ok(smallvec![x.with_shape(perm.iter().map(|&axis| &x.shape()[axis]))])
    },
    semantics: Semantics::Eval(|op, out| {
        let strides = strides_of(op.operands[0]);
        let permuted = op.attrs.indices("perm").iter().map(|&axis| strides[axis]).collect();
        copy_view(op.operands[0], permuted, 0, &mut out[0])
    }),
    ..OpDef::DEFAULT
};

pub static BROADCAST: OpDef = OpDef {
    name: "prim.broadcast",
    doc: "Repeats `x` along new leading axes and axes of size 1, to the result's shape.",
    operands: X,
    declares_types: true,
    infer: |op| {
        let (x, to) = (op.tensor(0)?, op.declared(&[Form::Tensor])?);
        expect_broadcasts_to("the operand", x, to.shape())?;
        Ok(smallvec![x.with_shape(to.shape())])
    },
    semantics: Semantics::Eval(|op, out| {
        copy_view(op.operands[0], broadcast_strides(op.operands[0].sizes, out[0].sizes.len()), 0, &mut out[0])
    }),
    ..OpDef::DEFAULT
};

pub static SLICE: OpDef = OpDef {
    name: "prim.slice",
    doc: "`size` elements along `axis`: those at `start`, `start + step`, ... `step` is 1 if absent, and may be negative.",
    operands: X,
    attrs: &[
        AXIS,
        AttrDef::required("start", AttrKind::Dim),
        AttrDef::required("size", AttrKind::Dim),
        AttrDef::optional("step", AttrKind::Int),
    ],
    infer: |op| {
        let (x, slice) = (op.tensor(0)?, Slice::of(op.attrs));
        slice.expect_within(expect_axis(x, slice.axis)?)?;
        Ok(smallvec![x.with_dim(slice.axis, slice.size)])
    },
    semantics: Semantics::Eval(|op, out| {
        let (x, slice) = (op.operands[0], Slice::of(op.attrs));
        let start = slice.start_in_call(op, out[0].sizes, x.sizes)?;
        let mut strides = strides_of(x);
        let offset = strides[slice.axis] * start as isize;
        strides[slice.axis] = strides[slice.axis].wrapping_mul(slice.step as isize);
        copy_view(x, strides, offset, &mut out[0])
    }),
    ..OpDef::DEFAULT
};

pub static WINDOW: OpDef = OpDef {
    name: "prim.window",
    doc: "Sliding windows along `axis`, `step` apart. `axis` counts the windows that fit, and a new last axis \
          holds each one's `size` elements, `dilation` apart.",
    operands: X,
    attrs: &[
        AXIS,
        AttrDef::required("size", AttrKind::Index),
        AttrDef::required("step", AttrKind::Index),
        AttrDef::required("dilation", AttrKind::Index),
    ],
    infer: |op| {
        let (x, window) = (op.tensor(0)?, Window::of(op.attrs));
        if [window.size, window.step, window.dilation].iter().any(|n| !(1..1 << 31).contains(n)) {
            return Err("expected a size, step and dilation from 1 to 2^31 - 1".into());
        }
        let counted = x.with_dim(window.axis, window.count(expect_axis(x, window.axis)?));
        Ok(smallvec![x.with_shape(counted.shape().iter().chain([&window.size.into()]))])
    },
    semantics: Semantics::Eval(|op, out| {
        let window = Window::of(op.attrs);
        let mut strides = strides_of(op.operands[0]);
        strides.push(strides[window.axis].wrapping_mul(window.dilation as isize));
        strides[window.axis] = strides[window.axis].wrapping_mul(window.step as isize);
        copy_view(op.operands[0], strides, 0, &mut out[0])
    }),
    ..OpDef::DEFAULT
};

pub static CONCAT: OpDef = OpDef {
    name: "prim.concat",
    doc: "Joins tensors along `axis`.",
    operands: &[OperandDef::one("first"), OperandDef::variadic("rest")],
    attrs: &[AXIS],
    infer: |op| {
        let axis = expect_same_but_for_axis(op)?;
        let size: Dim = op.operands.iter().map(|part| &part.shape()[axis]).sum();
        Ok(smallvec![op.operands[0].with_dim(axis, size)])
    },
    semantics: Semantics::Eval(|op, out| {
        let axis = op.attrs.index("axis");
        let mut start = 0;
        for &part in op.operands {
            paste(part, axis, start, &mut out[0]);
            start += part.sizes[axis];
        }
        Ok(())
    }),
    ..OpDef::DEFAULT
};

pub static UPDATE_SLICE: OpDef = OpDef {
    name: "prim.update_slice",
    doc: "`x` with `update` written along `axis` from `start`. On a tied parameter it happens in place.",
    operands: &[OperandDef::one("x"), OperandDef::one("update")],
    attrs: &[AXIS, AttrDef::required("start", AttrKind::Dim)],
    infer: infer_update_slice,
    semantics: Semantics::Eval(|op, out| {
        let (x, update) = (op.operands[0], op.operands[1]);
        let slice = Slice::updated_by(op.attrs, &Type::tensor(update.elem, update.sizes.iter().copied()));
        let start = slice.start_in_call(op, update.sizes, x.sizes)?;
        out[0].data.copy_from_slice(x.data);
        paste(update, slice.axis, start, &mut out[0]);
        Ok(())
    }),
    ..OpDef::DEFAULT
};

/// The attributes of a `prim.slice`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub axis: usize,
    pub start: Dim,
    pub size: Dim,
    pub step: i64,
}

impl Slice {
    pub fn of(attrs: &Attrs) -> Slice {
        let step = attrs.get("step").and_then(|step| step.as_int()).unwrap_or(1);
        Slice {
            axis: attrs.index("axis"),
            start: attrs.dim("start").clone(),
            size: attrs.dim("size").clone(),
            step,
        }
    }

    /// The part of its first operand that a `prim.update_slice` overwrites.
    pub fn updated_by(attrs: &Attrs, update: &Type) -> Slice {
        let axis = attrs.index("axis");
        Slice { axis, start: attrs.dim("start").clone(), size: update.shape()[axis].clone(), step: 1 }
    }

    pub fn attrs(&self) -> Attrs {
        attrs! { axis: self.axis, start: &self.start, size: &self.size }
            .with_optional("step", (self.step != 1).then_some(self.step))
    }

    /// The lowest and the highest index taken, unless the slice is empty.
    pub fn ends(&self) -> (Dim, Dim) {
        let last = &self.start + (&self.size - 1) * self.step;
        if self.step > 0 { (self.start.clone(), last) } else { (last, self.start.clone()) }
    }

    /// Refuses a slice that is out of range in every call.
    fn expect_within(&self, length: &Dim) -> Result<(), String> {
        if self.step == 0 {
            return Err("expected a step other than 0".into());
        }
        let (low, high) = self.ends();
        if Dim::ZERO.is_below(&self.size) && (low.is_below(&Dim::ZERO) || length.is_at_most(&high)) {
            return Err(format!("indices {low} to {high} are outside axis {}, of size {length}", self.axis));
        }
        Ok(())
    }

    /// The checked start; 0 for an empty slice.
    fn start_in_call(&self, op: &Eval<'_>, taken: &[usize], whole: &[usize]) -> Result<usize, String> {
        let start = op.bindings.value(&self.start)?;
        Slice { start: start.into(), size: taken[self.axis].into(), ..*self }
            .expect_within(&whole[self.axis].into())?;
        Ok(if taken[self.axis] == 0 { 0 } else { start as usize })
    }
}

/// The attributes of a `prim.window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub axis: usize,
    pub size: usize,
    pub step: usize,
    pub dilation: usize,
}

impl Window {
    pub fn of(attrs: &Attrs) -> Window {
        let [axis, size, step, dilation] = ["axis", "size", "step", "dilation"].map(|name| attrs.index(name));
        Window { axis, size, step, dilation }
    }

    pub fn attrs(&self) -> Attrs {
        attrs! { axis: self.axis, size: self.size, step: self.step, dilation: self.dilation }
    }

    /// How many windows fit in an axis of `length`.
    pub fn count(&self, length: &Dim) -> Dim {
        (length - (Dim::from(self.size) - 1) * self.dilation - 1).floor_div(&self.step.into()) + 1
    }
}

fn infer_update_slice(op: &Infer<'_>) -> Result<Types, String> {
    let axis = expect_same_but_for_axis(op)?;
    Slice::updated_by(op.attrs, &op.operands[1]).expect_within(&op.operands[0].shape()[axis])?;
    Ok(smallvec![op.operands[0].clone()])
}

fn expect_same_but_for_axis(op: &Infer<'_>) -> Result<usize, String> {
    let (first, axis) = (op.tensor(0)?, op.attrs.index("axis"));
    let size = expect_axis(first, axis)?;
    expect_same_elem(op.operands)?;
    for index in 1..op.operands.len() {
        let other = op.tensor(index)?;
        if other.rank() != first.rank() || other.with_dim(axis, size) != *first {
            return Err(format!(
                "expected shapes that differ only on axis {axis}, found {first} and {other}"
            ));
        }
    }
    Ok(axis)
}

fn strides_of(x: TensorRef<'_>) -> Strides {
    broadcast_strides(x.sizes, x.sizes.len())
}

fn copy_view(
    x: TensorRef<'_>,
    strides: Strides,
    offset: isize,
    out: &mut TensorMut<'_>,
) -> Result<(), String> {
    let width = x.elem.bytes();
    for (element, at) in out.data.chunks_exact_mut(width).zip(Offsets::new(out.sizes, strides, offset)) {
        element.copy_from_slice(&x.data[at * width..][..width]);
    }
    Ok(())
}

fn paste(part: TensorRef<'_>, axis: usize, start: usize, out: &mut TensorMut<'_>) {
    let (outer, length, inner) = split_at_axis(out.sizes, axis);
    let step = inner * out.elem.bytes();
    let run = part.sizes[axis] * step;
    if run == 0 {
        return;
    }
    for index in 0..outer {
        out.data[(index * length + start) * step..][..run].copy_from_slice(&part.data[index * run..][..run]);
    }
}
