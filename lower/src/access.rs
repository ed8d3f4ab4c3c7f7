//! The algebra of accesses: how they change when the loops around them do.

use eggfuse_dialects::loops::{Access, Body};
use eggfuse_ir::{Dim, Shape};

/// The access that visits the same elements in the same order over `to`, if one exists.
/// `from` and `to` must have equal products.
pub(crate) fn reshape(access: &Access, from: &[Dim], to: &[Dim]) -> Option<Access> {
    if from.contains(&Dim::ZERO) || to.contains(&Dim::ZERO) {
        return Some(Access::contiguous(to));
    }
    // Evenly spaced runs of elements as (length, stride), outermost first.
    let mut runs: Vec<(Dim, Dim)> = Vec::new();
    for (extent, stride) in from.iter().zip(&access.strides).filter(|(extent, _)| **extent != 1) {
        match runs.last_mut() {
            Some(run) if run.1 == stride * extent => *run = (&run.0 * extent, stride.clone()),
            _ => runs.push((extent.clone(), stride.clone())),
        }
    }
    let mut strides = Shape::from_elem(Dim::ZERO, to.len());
    for (stride, extent) in strides.iter_mut().zip(to).rev().filter(|(_, extent)| **extent != 1) {
        let is_outermost = runs.len() <= 1;
        let Some((length, step)) = runs.last_mut() else { continue };
        *stride = step.clone();
        *step = &*step * extent;
        // The outermost run takes whatever is left, even where that cannot be proved to divide.
        if !is_outermost {
            *length = length.exact_div(extent)?;
            if *length == 1 {
                runs.pop();
            }
        }
    }
    Some(access.with_strides(strides))
}

/// The axes from the outermost in memory to the innermost, if `access` visits each of the first `count` elements
/// once. Axes of size 1 are left out.
pub(crate) fn dense_order(access: &Access, extents: &[Dim], count: &Dim) -> Option<Vec<usize>> {
    let mut left: Vec<usize> = (0..extents.len()).filter(|&axis| extents[axis] != 1).collect();
    let mut order = Vec::new();
    let mut step = Dim::ONE;
    while !left.is_empty() {
        let axis = left.remove(left.iter().rposition(|&axis| access.strides[axis] == step)?);
        step = step * &extents[axis];
        order.insert(0, axis);
    }
    (access.offset == 0 && step == *count).then_some(order)
}

/// The extents of `axes`, in that order.
pub(crate) fn select(extents: &[Dim], axes: &[usize]) -> Shape {
    axes.iter().map(|&axis| extents[axis].clone()).collect()
}

/// `body` in loops over `axes`, in that order. Any other axis stays at index 0.
pub(crate) fn over_axes(body: &Body, axes: &[usize]) -> Body {
    body.map_accesses(|access| Some(access.select_axes(axes))).expect("the change never fails")
}

/// The loops over `axes` of `extents`, in that order, with axes of size 1 dropped and neighbours merged wherever
/// every access allows. The row of a body that reduces is left as it is.
pub(crate) fn coalesce(body: &Body, extents: &[Dim], axes: &[usize]) -> (Body, Shape) {
    let row = body.reduces().then(|| extents.len() - 1);
    // For each new loop, its extent and the innermost of the axes that it is made of.
    let (mut merged, mut kept) = (Shape::new(), Vec::<usize>::new());
    for &axis in axes.iter().filter(|&&axis| extents[axis] != 1 && Some(axis) != row) {
        let continues =
            |outer: usize| body.accesses().all(|a| a.strides[outer] == &a.strides[axis] * &extents[axis]);
        match kept.last_mut().zip(merged.last_mut()) {
            Some((outer, extent)) if continues(*outer) => {
                *outer = axis;
                *extent = &*extent * &extents[axis];
            }
            _ => {
                kept.push(axis);
                merged.push(extents[axis].clone());
            }
        }
    }
    if row.is_some() || kept.is_empty() {
        kept.push(extents.len() - 1);
        merged.push(extents[extents.len() - 1].clone());
    }
    (over_axes(body, &kept), merged)
}

/// The indices into a row-major array of `shape` at which `access` reads, each as an access over `extents`.
/// `None` unless they are affine, that is, unless no index can run over into its neighbour.
pub(crate) fn delinearize(access: &Access, extents: &[Dim], shape: &[Dim]) -> Option<Vec<Access>> {
    let mut rest = access.clone();
    let mut indices = Vec::new();
    for (axis, size) in shape.iter().enumerate() {
        let step: Dim = shape[axis + 1..].iter().product();
        let take = |dim: &mut Dim| {
            let (quotient, remainder) = dim.div_rem(&step);
            *dim = remainder;
            quotient
        };
        let index =
            Access { offset: take(&mut rest.offset), strides: rest.strides.iter_mut().map(take).collect() };
        // The outermost index is in range whenever the others are and the access is in bounds.
        if axis > 0 && !stays_within(&index, extents, size) {
            return None;
        }
        indices.push(index);
    }
    Some(indices)
}

fn stays_within(index: &Access, extents: &[Dim], size: &Dim) -> bool {
    index.ends(extents).is_some_and(|(low, high)| Dim::ZERO.is_at_most(&low) && high.is_below(size))
}

/// `access` after each of its loop indices is replaced by the matching one of `indices`, over `rank` new loops.
pub(crate) fn compose(access: &Access, indices: &[Access], rank: usize) -> Access {
    let terms = || access.strides.iter().zip(indices).filter(|(stride, _)| **stride != 0);
    Access {
        offset: &access.offset + terms().map(|(stride, index)| stride * &index.offset).sum::<Dim>(),
        strides: (0..rank)
            .map(|axis| terms().map(|(stride, index)| stride * &index.strides[axis]).sum())
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dims<const N: usize>(sizes: [i64; N]) -> Shape {
        sizes.into_iter().map(Dim::from).collect()
    }

    fn access<const N: usize>(offset: i64, strides: [i64; N]) -> Access {
        Access { offset: offset.into(), strides: dims(strides) }
    }

    #[test]
    fn a_transposed_view_splits_but_does_not_merge() {
        let transposed = access(0, [1, 4]);
        assert_eq!(reshape(&transposed, &dims([4, 6]), &dims([4, 2, 3])), Some(access(0, [1, 12, 4])));
        assert_eq!(reshape(&transposed, &dims([4, 6]), &dims([24])), None);
    }

    #[test]
    fn a_read_across_rows_has_no_affine_indices() {
        let second_half = delinearize(&access(4, [8, 1]), &dims([3, 4]), &dims([3, 8]));
        assert_eq!(second_half, Some(vec![access(0, [1, 0]), access(4, [0, 1])]));
        assert_eq!(delinearize(&access(6, [8, 1]), &dims([2, 4]), &dims([3, 8])), None);
    }
}
