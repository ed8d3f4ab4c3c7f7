//! One index of a tensor, followed from op to op through any reshape.

use eggfuse_dialects::prim;
use eggfuse_ir::{Dim, Function, Operation, Shape};
use smallvec::{SmallVec, smallvec};

/// A factor of an axis: the `c` in the index `(outer size + c) inner + rest`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Coordinate {
    pub axis: usize,
    pub size: Dim,
    pub inner: Dim,
}

/// Where a coordinate lies in each operand. `None` for one that is the same all along it.
pub(super) type Followers = SmallVec<[Option<Coordinate>; 4]>;

impl Coordinate {
    pub(super) fn whole(shape: &[Dim], axis: usize) -> Coordinate {
        Coordinate { axis, size: shape[axis].clone(), inner: Dim::ONE }
    }

    /// The outermost factor of an axis, if it has one of that `size`.
    pub(super) fn outermost(shape: &[Dim], axis: usize, size: &Dim) -> Option<Coordinate> {
        Some(Coordinate { axis, size: size.clone(), inner: shape[axis].exact_div(size)? })
    }

    pub(super) fn is_whole(&self, shape: &[Dim]) -> bool {
        shape[self.axis] == self.size
    }

    /// What is left of its axis outside it.
    pub(super) fn outer(&self, shape: &[Dim]) -> Option<Dim> {
        shape[self.axis].exact_div(&(&self.size * &self.inner))
    }

    /// `shape` with its axis split in three, of which it is the middle one.
    pub(super) fn split(&self, shape: &[Dim]) -> Option<Shape> {
        let own = [self.outer(shape)?, self.size.clone(), self.inner.clone()];
        Some([&shape[..self.axis], &own, &shape[self.axis + 1..]].concat().into())
    }

    /// `shape` with another `size` for it.
    pub(super) fn resized(&self, shape: &[Dim], size: &Dim) -> Option<Shape> {
        let mut shape = Shape::from(shape);
        shape[self.axis] = shape[self.axis].exact_div(&self.size)? * size;
        Some(shape)
    }

    /// The distance between its neighbours in row-major order.
    pub(super) fn stride(&self, shape: &[Dim]) -> Dim {
        shape[self.axis + 1..].iter().product::<Dim>() * &self.inner
    }

    /// From the result of `op` to its operands, if the op treats each index of it alike and by itself.
    pub(super) fn through(&self, function: &Function, op: &Operation) -> Option<Followers> {
        (op.results.len() == 1 && function.is_pure_on_tensors(op)).then_some(())?;
        let instance = function.instance(op);
        if op.is(&prim::RESHAPE) {
            return Some(smallvec![Some(self.reshaped(instance.shape(), instance.operands[0].shape())?)]);
        }
        let mut followers: Followers = smallvec![None; op.operands.len()];
        for (operand, axis) in instance.followers(self.axis)? {
            // A diagonal follows it twice.
            followers[operand].replace(Coordinate { axis, ..self.clone() }).is_none().then_some(())?;
        }
        Some(followers)
    }

    fn reshaped(&self, from: &[Dim], to: &[Dim]) -> Option<Coordinate> {
        let count: Dim = from.iter().product();
        (count != 0 && count == to.iter().product::<Dim>()).then_some(())?;
        let stride = self.stride(from);
        (0..to.len()).find_map(|axis| {
            let inner = stride.exact_div(&to[axis + 1..].iter().product())?;
            Some(Coordinate { axis, size: self.size.clone(), inner }).filter(|own| own.outer(to).is_some())
        })
    }
}
