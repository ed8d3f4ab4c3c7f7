//! Ops that move elements without looking at them.

use eggfuse_ir::{
    AXIS, AttrDef, AttrKind, Attrs, Dim, Eval, Form, Indexing, Infer, Key, OpDef, OperandDef, Read,
    Semantics, Sizes, TensorMut, TensorRef, Trait, Type, Types, attributes,
};
use smallvec::smallvec;

use crate::shapes::{
    Offsets, Strides, broadcast_strides, expect_axis, expect_broadcasts_to, expect_same_elem,
    inverse_permutation, split_at_axis,
};

pub const PERM: Key<Sizes> = Key::new("perm");
attributes! { pub struct Slice { axis: usize, start: Dim, size: Dim, step: i64 = 1 } }
attributes! { #[derive(Copy)] pub struct Window { axis: usize, size: usize, step: usize, dilation: usize } }

const JOIN: OpDef = OpDef {
    traits: &[Trait::Layout],
    indexing: |op| Indexing::along(op, AXIS.of(op.attrs)),
    ..OpDef::DEFAULT
};
const VIEW: OpDef =
    OpDef { operands: &[OperandDef::one("x")], traits: &[Trait::Layout, Trait::View], ..OpDef::DEFAULT };
const PERMUTATION: OpDef = OpDef { traits: &[Trait::Layout, Trait::View, Trait::Permutation], ..VIEW };

pub static RESHAPE: OpDef = OpDef {
    name: "prim.reshape",
    doc: "The same elements in row-major order, with the result's shape.",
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
    indexing: Indexing::row_major,
    semantics: Semantics::Eval(|op, out| {
        let (x, out) = (op.operands[0], &mut out[0]);
        if x.len() != out.len() {
            return Err(format!("cannot reshape {:?} to {:?}", x.sizes, out.sizes).into());
        }
        out.data.copy_from_slice(x.data);
        Ok(())
    }),
    ..PERMUTATION
};

pub static TRANSPOSE: OpDef = OpDef {
    name: "prim.transpose",
    doc: "Reorders the axes: axis `i` of the result is axis `perm[i]` of `x`.",
    attrs: &[PERM.def()],
    infer: |op| {
        let (x, perm) = (op.tensor(0)?, PERM.of(op.attrs));
        if perm.len() != x.rank() || !(0..x.rank()).all(|axis| perm.contains(&axis)) {
            return Err(format!("expected a permutation of the {} axes of {x}, found {perm:?}", x.rank()));
        }
        Ok(smallvec![x.with_shape(perm.iter().map(|&axis| &x.shape()[axis]))])
    },
    indexing: |op| {
        let places = inverse_permutation(&PERM.of(op.attrs));
        Indexing::broadcast(op).reading(0, 0..op.rank(), |axis| Read::Follows(places[axis]))
    },
    semantics: Semantics::Eval(|op, out| {
        let strides = strides_of(op.operands[0]);
        let permuted = PERM.of(op.attrs).iter().map(|&axis| strides[axis]).collect();
        Ok(copy_view(op.operands[0], permuted, 0, &mut out[0])?)
    }),
    ..PERMUTATION
};

pub static BROADCAST: OpDef = OpDef {
    name: "prim.broadcast",
    doc: "Repeats `x` along new leading axes and axes of size 1, to the result's shape.",
    declares_types: true,
    infer: |op| {
        let (x, to) = (op.tensor(0)?, op.declared(&[Form::Tensor])?);
        expect_broadcasts_to("the operand", x, to.shape())?;
        Ok(smallvec![x.with_shape(to.shape())])
    },
    indexing: Indexing::broadcast,
    semantics: Semantics::Eval(|op, out| {
        Ok(copy_view(
            op.operands[0],
            broadcast_strides(op.operands[0].sizes, out[0].sizes.len()),
            0,
            &mut out[0],
        )?)
    }),
    ..VIEW
};

pub static SLICE: OpDef = OpDef {
    name: "prim.slice",
    doc: "`size` elements along `axis`: those at `start`, `start + step`, ... `step` is 1 if absent, and may be negative.",
    attrs: Slice::ATTRS,
    infer: |op| {
        let (x, slice) = (op.tensor(0)?, Slice::of(op.attrs));
        slice.expect_within(expect_axis(x, slice.axis)?)?;
        Ok(smallvec![x.with_dim(slice.axis, slice.size)])
    },
    indexing: |op| {
        let Slice { axis, start, step, .. } = Slice::of(op.attrs);
        Indexing::broadcast(op).reading(0, [axis], |axis| Read::Strided { axis, start: start.clone(), step })
    },
    semantics: Semantics::Eval(|op, out| {
        let (x, slice) = (op.operands[0], Slice::of(op.attrs));
        let start = slice.start_in_call(op, out[0].sizes, x.sizes)?;
        let mut strides = strides_of(x);
        let offset = strides[slice.axis] * start as isize;
        strides[slice.axis] = strides[slice.axis].wrapping_mul(slice.step as isize);
        Ok(copy_view(x, strides, offset, &mut out[0])?)
    }),
    ..VIEW
};

pub static WINDOW: OpDef = OpDef {
    name: "prim.window",
    doc: "Sliding windows along `axis`, `step` apart. `axis` counts the windows that fit, and a new last axis \
          holds each one's `size` elements, `dilation` apart.",
    attrs: Window::ATTRS,
    infer: |op| {
        let (x, window) = (op.tensor(0)?, Window::of(op.attrs));
        if [window.size, window.step, window.dilation].iter().any(|n| !(1..1 << 31).contains(n)) {
            return Err("expected a size, step and dilation from 1 to 2^31 - 1".into());
        }
        let counted = x.with_dim(window.axis, window.count(expect_axis(x, window.axis)?));
        Ok(smallvec![x.with_shape(counted.shape().iter().chain([&window.size.into()]))])
    },
    indexing: |op| {
        let map = Indexing::broadcast(op).reading(0, 0..op.rank() - 1, Read::Follows);
        map.reading(0, [AXIS.of(op.attrs)], Read::Along).positional([op.rank() - 1])
    },
    semantics: Semantics::Eval(|op, out| {
        let window = Window::of(op.attrs);
        let mut strides = strides_of(op.operands[0]);
        strides.push(strides[window.axis].wrapping_mul(window.dilation as isize));
        strides[window.axis] = strides[window.axis].wrapping_mul(window.step as isize);
        Ok(copy_view(op.operands[0], strides, 0, &mut out[0])?)
    }),
    ..VIEW
};

pub static CONCAT: OpDef = OpDef {
    name: "prim.concat",
    doc: "Joins tensors along `axis`.",
    operands: &[OperandDef::one("first"), OperandDef::variadic("rest")],
    attrs: &[AXIS.def()],
    infer: |op| {
        let axis = expect_same_but_for_axis(op)?;
        let size: Dim = op.operands.iter().map(|part| &part.shape()[axis]).sum();
        Ok(smallvec![op.operands[0].with_dim(axis, size)])
    },
    semantics: Semantics::Eval(|op, out| {
        let axis = AXIS.of(op.attrs);
        let mut start = 0;
        for &part in op.operands {
            paste(part, axis, start, &mut out[0]);
            start += part.sizes[axis];
        }
        Ok(())
    }),
    ..JOIN
};

pub static UPDATE_SLICE: OpDef = OpDef {
    name: "prim.update_slice",
    doc: "`x` with `update` written along `axis` from `start`. On a tied parameter it happens in place.",
    operands: &[OperandDef::one("x"), OperandDef::one("update")],
    attrs: &[AXIS.def(), AttrDef::required("start", AttrKind::Dim)],
    infer: infer_update_slice,
    semantics: Semantics::Eval(|op, out| {
        let (x, update) = (op.operands[0], op.operands[1]);
        let slice = Slice::updated_by(op.attrs, &Type::tensor(update.elem, update.sizes.iter().copied()));
        let start = slice.start_in_call(op, update.sizes, x.sizes)?;
        out[0].data.copy_from_slice(x.data);
        paste(update, slice.axis, start, &mut out[0]);
        Ok(())
    }),
    ..JOIN
};

impl Slice {
    /// The part of its first operand that a `prim.update_slice` overwrites.
    pub fn updated_by(attrs: &Attrs, update: &Type) -> Slice {
        let axis = AXIS.of(attrs);
        Slice { axis, start: attrs.dim("start").clone(), size: update.shape()[axis].clone(), step: 1 }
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

impl Window {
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
    let (first, axis) = (op.tensor(0)?, AXIS.of(op.attrs));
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
