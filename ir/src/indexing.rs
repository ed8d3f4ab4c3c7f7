//! Indexing maps: which elements of its operands an op reads for each element of its results.

use smallvec::{SmallVec, smallvec};

use crate::{Dim, Instance};

/// How one axis of an operand is read. Axes of the result are numbered from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// At the index of this axis of the result, or at 0 if its own size is 1.
    Follows(usize),
    /// At `start + step i`, for index `i` on `axis` of the result.
    Strided { axis: usize, start: Dim, step: i64 },
    /// Combined in any order, in step with the other axes that have this number. If the result has an axis of that
    /// number, it is what is left of them.
    Reduced(usize),
    /// Anywhere, as by a softmax or a concat. It becomes this axis of the result.
    Along(usize),
    /// Anywhere, and no one axis of the result stands for it.
    Unknown,
}

impl Read {
    /// The axis of the result that it becomes, if the result has that many.
    pub(crate) fn axis(&self) -> Option<usize> {
        match *self {
            Read::Follows(axis) | Read::Strided { axis, .. } | Read::Reduced(axis) | Read::Along(axis) => {
                Some(axis)
            }
            Read::Unknown => None,
        }
    }

    /// `(axis, start, step)`, if it is at `start + step i` for index `i` on that axis of the result.
    pub fn affine(&self) -> Option<(usize, Dim, i64)> {
        match self {
            Read::Follows(axis) => Some((*axis, Dim::ZERO, 1)),
            Read::Strided { axis, start, step } => Some((*axis, start.clone(), *step)),
            _ => None,
        }
    }
}

/// A [`Read`] for each axis of each operand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indexing {
    operands: Vec<SmallVec<[Read; 4]>>,
    /// A bit for each axis of the result on which the index itself matters, and not only what is read at it.
    positional: u32,
}

impl Indexing {
    /// Promises nothing.
    pub fn unknown(op: &Instance<'_>) -> Indexing {
        let operands = op.operands.iter().map(|ty| smallvec![Read::Unknown; ty.rank()]).collect();
        Indexing { operands, positional: 0 }.positional(0..op.rank())
    }

    /// NumPy's broadcasting: each axis follows the one that is as far from the end of the result.
    pub fn broadcast(op: &Instance<'_>) -> Indexing {
        let reads = |rank: usize| {
            let read =
                |axis: usize| (axis + op.rank()).checked_sub(rank).map_or(Read::Unknown, Read::Follows);
            (0..rank).map(read).collect()
        };
        Indexing { operands: op.operands.iter().map(|ty| reads(ty.rank())).collect(), positional: 0 }
    }

    /// As [`Indexing::broadcast`], but every operand is read anywhere along `axis` of the result.
    pub fn along(op: &Instance<'_>, axis: usize) -> Indexing {
        let mut map = Indexing::broadcast(op);
        let reads = map.operands.iter_mut().flatten();
        reads.filter(|read| **read == Read::Follows(axis)).for_each(|read| *read = Read::Along(axis));
        map
    }

    /// That of a reshape: an axis that keeps its size and its stride is followed.
    pub fn row_major(op: &Instance<'_>) -> Indexing {
        let (from, to) = (op.operands[0].shape(), op.shape());
        let mut map = Indexing::unknown(op);
        // Neither an axis of size 1 nor any axis of an empty tensor has a stride of its own.
        for own in (0..from.len()).filter(|&own| from[own] != 1 && !from.contains(&Dim::ZERO)) {
            if let Some(axis) = (0..to.len()).rfind(|&axis| is_same_axis(from, own, to, axis)) {
                map.operands[0][own] = Read::Follows(axis);
                map.positional &= !(1 << axis);
            }
        }
        map
    }

    /// With `read(axis)` for these `axes` of an operand.
    pub fn reading(
        mut self,
        operand: usize,
        axes: impl IntoIterator<Item = usize>,
        read: impl Fn(usize) -> Read,
    ) -> Indexing {
        axes.into_iter().for_each(|axis| self.operands[operand][axis] = read(axis));
        self
    }

    /// With the index on these axes of the result mattering in itself, as a query's does under a causal mask.
    pub fn positional(mut self, axes: impl IntoIterator<Item = usize>) -> Indexing {
        axes.into_iter().for_each(|axis| self.positional |= 1 << axis);
        self
    }

    pub fn of(&self, operand: usize) -> &[Read] {
        &self.operands[operand]
    }

    /// Each operand, each of its axes, and how that is read.
    pub fn reads(&self) -> impl Iterator<Item = (usize, usize, &Read)> {
        let operands = self.operands.iter().enumerate();
        operands.flat_map(|(operand, reads)| {
            reads.iter().enumerate().map(move |(own, read)| (operand, own, read))
        })
    }

    /// Whether the op treats every index on `axis` of the result alike and by itself. Then dropping, repeating or
    /// reordering those indices is the same before the op as after it.
    pub fn is_parallel(&self, axis: usize) -> bool {
        let mut reads = self.operands.iter().flatten().filter(|read| read.axis() == Some(axis));
        self.positional & 1 << axis == 0 && reads.all(|read| matches!(read, Read::Follows(_)))
    }
}

/// Whether axis `a` of `from` holds the same lines of elements as axis `b` of its reshape `to`.
pub(crate) fn is_same_axis(from: &[Dim], a: usize, to: &[Dim], b: usize) -> bool {
    let (inner, others) = (&from[a + 1..], &to[b + 1..]);
    from[a] == to[b] && (inner == others || inner.iter().product::<Dim>() == others.iter().product::<Dim>())
}
