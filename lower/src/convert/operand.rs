//! A tensor as the loops that read it see it. Reshapes, transposes, slices and broadcasts only change this.

use eggfuse_dialects::loops::{Access, Body, BufferId, Inst, Node, NodeId, View};
use eggfuse_dialects::prim::{Slice, Window};
use eggfuse_ir::{Dim, Elem, Scalar, Shape, Type};

use crate::access;

/// A shorter axis makes too poor a row to lay memory out for.
const LEAST_ROW: usize = 8;

/// The axes below `rank` in order, but for `last`, which comes last.
pub(super) fn ending_with(last: Option<usize>, rank: usize) -> Vec<usize> {
    (0..rank).filter(|&axis| Some(axis) != last).chain(last).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub elements: Elements,
    /// Over the tensor's own axes, with stride 0 on each of size 1.
    pub access: Access,
    /// Its element type may be f32 where the buffer holds 16-bit floats, since loads widen anyway.
    pub ty: Type,
}

/// What an access reads from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Elements {
    /// A buffer as it is after `version` updates in place.
    Buffer { id: BufferId, version: usize },
    /// One value everywhere.
    Splat(Scalar),
    /// The value of the access itself.
    Index,
}

impl Operand {
    pub(super) fn whole(id: BufferId, ty: &Type) -> Operand {
        Operand {
            elements: Elements::Buffer { id, version: 0 },
            access: Access::contiguous(ty.shape()),
            ty: ty.clone(),
        }
    }

    /// The one of `elements` at `offset`, everywhere.
    pub(super) fn repeated(elements: Elements, offset: Dim, ty: &Type) -> Operand {
        Operand {
            elements,
            access: Access { offset, strides: Shape::from_elem(Dim::ZERO, ty.rank()) },
            ty: ty.clone(),
        }
    }

    pub(super) fn shape(&self) -> &[Dim] {
        self.ty.shape()
    }

    pub(super) fn view(&self) -> Option<View> {
        match self.elements {
            Elements::Buffer { id, .. } => Some(View { buffer: id, access: self.access.clone() }),
            _ => None,
        }
    }

    /// The axis along which its neighbours in memory lie, if that makes a good row.
    pub(super) fn inner_axis(&self) -> Option<usize> {
        let is_row =
            |&axis: &usize| self.access.strides[axis] == 1 && !self.shape()[axis].is_below(&LEAST_ROW.into());
        (0..self.ty.rank()).rfind(is_row).filter(|_| matches!(self.elements, Elements::Buffer { .. }))
    }

    /// Whether no element stands in several places.
    pub(super) fn is_distinct(&self) -> bool {
        self.shape().iter().zip(&self.access.strides).all(|(size, stride)| *size == 1 || *stride != 0)
    }

    pub(super) fn load(&self, body: &mut Body) -> NodeId {
        let elem = self.ty.elem().widened();
        match self.elements {
            Elements::Buffer { id, .. } => body.push(
                elem,
                Inst::Load { view: View { buffer: id, access: self.access.clone() }, gather: None },
            ),
            Elements::Splat(value) => body.add(Node::constant(elem, value)),
            Elements::Index => body.push(Elem::I64, Inst::Index(self.access.clone())),
        }
    }

    /// The same elements, read through `access` as a tensor of `shape`.
    pub(super) fn through(&self, mut access: Access, shape: &[Dim]) -> Operand {
        for (stride, size) in access.strides.iter_mut().zip(shape) {
            if *size == 1 {
                *stride = Dim::ZERO;
            }
        }
        Operand { elements: self.elements, access, ty: self.ty.with_shape(shape) }
    }

    /// `None` if it takes a copy.
    pub(super) fn reshape(&self, shape: &[Dim]) -> Option<Operand> {
        Some(self.through(access::reshape(&self.access, self.shape(), shape)?, shape))
    }

    /// Axes that `axes` leaves out stay at index 0.
    pub(super) fn transpose(&self, axes: &[usize]) -> Operand {
        self.through(self.access.select_axes(axes), &access::select(self.shape(), axes))
    }

    /// With its axes placed from `start` among those of `shape`, and repeated along the others.
    pub(super) fn place(&self, start: usize, shape: &[Dim]) -> Operand {
        let mut strides = Shape::from_elem(Dim::ZERO, shape.len());
        strides[start..start + self.ty.rank()].clone_from_slice(&self.access.strides);
        self.through(self.access.with_strides(strides), shape)
    }

    pub(super) fn broadcast(&self, shape: &[Dim]) -> Operand {
        self.place(shape.len() - self.ty.rank(), shape)
    }

    /// With only the leading axes broadcast, to `batch`.
    pub(super) fn broadcast_batch(&self, batch: &[Dim]) -> Operand {
        self.broadcast(&[batch, &self.shape()[self.ty.rank() - 2..]].concat())
    }

    pub(super) fn slice(&self, slice: &Slice) -> Operand {
        let (mut access, stride) = (self.access.clone(), &self.access.strides[slice.axis]);
        access.offset = access.offset + stride * &slice.start;
        access.strides[slice.axis] = stride * slice.step;
        self.through(access, self.ty.with_dim(slice.axis, &slice.size).shape())
    }

    pub(super) fn window(&self, window: Window, shape: &[Dim]) -> Operand {
        let (mut access, stride) = (self.access.clone(), &self.access.strides[window.axis]);
        access.strides[window.axis] = stride * window.step;
        access.strides.push(stride * window.dilation);
        self.through(access, shape)
    }
}
