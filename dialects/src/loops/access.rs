//! Affine accesses: how loop indices name the elements of a buffer.

use eggfuse_ir::{Bindings, Dim, Shape};

use super::BufferId;
use crate::shapes::Strides;

/// The element `offset + strides · indices`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub offset: Dim,
    pub strides: Shape,
}

/// An access to one buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    pub access: Access,
}

impl Access {
    /// Row-major order. An axis of size 1 gets stride 0, as it does everywhere, so that accesses compare well.
    pub fn contiguous(extents: &[Dim]) -> Access {
        let mut strides = Shape::from_elem(Dim::ZERO, extents.len());
        let mut step = Dim::ONE;
        for (stride, extent) in strides.iter_mut().zip(extents).rev().filter(|(_, extent)| **extent != 1) {
            *stride = step.clone();
            step = step * extent;
        }
        Access { offset: Dim::ZERO, strides }
    }

    /// The same offset with other strides.
    pub fn with_strides(&self, strides: impl IntoIterator<Item = impl Into<Dim>>) -> Access {
        Access { offset: self.offset.clone(), strides: strides.into_iter().map(Into::into).collect() }
    }

    /// The access after reordering the axes: new axis `i` is old axis `axes[i]`. Axes left out stay at index 0.
    pub fn select_axes(&self, axes: &[usize]) -> Access {
        self.with_strides(axes.iter().map(|&axis| &self.strides[axis]))
    }

    /// Whether it names one element for a whole row, that is, for every index of the last axis.
    pub fn is_uniform(&self) -> bool {
        self.strides.last().is_none_or(|stride| *stride == 0)
    }

    pub(super) fn expect_rank(&self, loops: usize) -> Result<(), String> {
        if self.strides.len() == loops {
            return Ok(());
        }
        Err(format!("expected {loops} strides, one for each loop, found {}", self.strides.len()))
    }

    /// The lowest and the highest element over `extents` that are not empty, if each stride's sign is known.
    pub fn ends(&self, extents: &[Dim]) -> Option<(Dim, Dim)> {
        let (mut low, mut high) = (self.offset.clone(), self.offset.clone());
        for (stride, extent) in self.strides.iter().zip(extents) {
            let span = stride * (extent - 1);
            if Dim::ZERO.is_at_most(stride) {
                high = high + span;
            } else if stride.is_at_most(&Dim::ZERO) {
                low = low + span;
            } else {
                return None;
            }
        }
        Some((low, high))
    }

    /// The offset and the strides in one call.
    pub fn evaluate(&self, bindings: &Bindings) -> Result<(isize, Strides), String> {
        let strides = self.strides.iter().map(|stride| Ok(bindings.value(stride)? as isize));
        Ok((bindings.value(&self.offset)? as isize, strides.collect::<Result<_, String>>()?))
    }
}
