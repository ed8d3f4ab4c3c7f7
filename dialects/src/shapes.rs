//! Shape arithmetic that several ops share.

use eggfuse_ir::{Dim, Shape, Sizes, Type, show_shape};
use smallvec::SmallVec;

/// Element strides of a concrete tensor.
pub type Strides = SmallVec<[isize; 8]>;

/// NumPy's broadcast. Sizes must be equal or the constant 1: a symbol is never assumed to be 1.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Shape, String> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from(long);
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *dim == 1 {
            *dim = other.clone();
        } else if *other != 1 && other != dim {
            return Err(format!(
                "cannot broadcast {} with {}: {dim} is not {other}",
                show_shape(a),
                show_shape(b)
            ));
        }
    }
    Ok(shape)
}

/// Whether two shapes differ only in leading axes of size 1.
pub fn broadcast_alike(a: &[Dim], b: &[Dim]) -> bool {
    a.iter().skip_while(|size| **size == 1).eq(b.iter().skip_while(|size| **size == 1))
}

/// Whether `from` broadcasts to exactly `to`.
pub fn broadcasts_to(from: &[Dim], to: &[Dim]) -> bool {
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(a, b)| *a == 1 || a == b)
}

/// `shape` with as many leading axes of size 1 as give it `rank`, as broadcasting adds them.
pub fn with_rank(shape: &[Dim], rank: usize) -> Shape {
    std::iter::repeat_n(Dim::ONE, rank.saturating_sub(shape.len())).chain(shape.iter().cloned()).collect()
}

/// The permutation that undoes `perm`.
pub fn inverse_permutation(perm: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; perm.len()];
    perm.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

/// The permutation that transposes each matrix.
pub fn last_two_swapped(rank: usize) -> Sizes {
    let mut perm: Sizes = (0..rank).collect();
    perm[rank.saturating_sub(2)..].reverse();
    perm
}

pub(crate) fn expect_axis(ty: &Type, axis: usize) -> Result<&Dim, String> {
    ty.shape().get(axis).ok_or_else(|| format!("expected an axis below {} for {ty}, found {axis}", ty.rank()))
}

/// Axes are listed in increasing order, so that each op has one spelling.
pub(crate) fn expect_axes(ty: &Type, axes: &[usize]) -> Result<(), String> {
    if axes.is_empty() || !axes.is_sorted_by(|a, b| a < b) {
        return Err(format!("expected one or more axes in increasing order, found {axes:?}"));
    }
    axes.iter().try_for_each(|&axis| expect_axis(ty, axis).map(drop))
}

pub(crate) fn expect_same_elem(types: &[Type]) -> Result<(), String> {
    match types.iter().find(|ty| ty.elem() != types[0].elem()) {
        Some(other) => Err(format!("expected operands of one element type, found {} and {other}", types[0])),
        None => Ok(()),
    }
}

pub(crate) fn expect_float(ty: &Type) -> Result<(), String> {
    if ty.elem().is_float() { Ok(()) } else { Err(format!("expected floats, found {ty}")) }
}

pub(crate) fn expect_broadcasts_to(name: &str, ty: &Type, to: &[Dim]) -> Result<(), String> {
    if broadcasts_to(ty.shape(), to) {
        return Ok(());
    }
    Err(format!("expected {name} to broadcast to {}, found {ty}", show_shape(to)))
}

/// Row-major strides for reading `sizes` as a tensor of `rank` axes, with 0 wherever it broadcasts.
pub(crate) fn broadcast_strides(sizes: &[usize], rank: usize) -> Strides {
    let mut strides = Strides::from_elem(0, rank);
    let mut step = 1;
    for (stride, &size) in strides.iter_mut().rev().zip(sizes.iter().rev()) {
        *stride = if size == 1 { 0 } else { step };
        step *= size as isize;
    }
    strides
}

/// The flat offsets that a strided view visits, in row-major order.
pub struct Offsets<'a> {
    sizes: &'a [usize],
    strides: Strides,
    index: SmallVec<[usize; 8]>,
    offset: isize,
    remaining: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(sizes: &'a [usize], strides: Strides, offset: isize) -> Offsets<'a> {
        let index = SmallVec::from_elem(0, sizes.len());
        Offsets { sizes, strides, index, offset, remaining: sizes.iter().product() }
    }

    /// The offsets in a tensor of sizes `from` as it broadcasts to `to`.
    pub fn broadcast(from: &[usize], to: &'a [usize]) -> Offsets<'a> {
        Offsets::new(to, broadcast_strides(from, to.len()), 0)
    }
}

impl Iterator for Offsets<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.offset;
        for ((index, &size), &stride) in self.index.iter_mut().zip(self.sizes).zip(&self.strides).rev() {
            if *index + 1 < size {
                *index += 1;
                self.offset += stride;
                break;
            }
            self.offset -= stride * *index as isize;
            *index = 0;
        }
        Some(current as usize)
    }
}

/// The element counts before, along and after `axis`.
pub(crate) fn split_at_axis(sizes: &[usize], axis: usize) -> (usize, usize, usize) {
    (sizes[..axis].iter().product(), sizes[axis], sizes[axis + 1..].iter().product())
}

/// Whether two of its axes may be long, so that it is better computed than stored.
pub fn is_like_a_mask(ty: &Type) -> bool {
    const SHORT: usize = 256;
    ty.shape().iter().filter(|size| !size.is_at_most(&SHORT.into())).count() >= 2
}
