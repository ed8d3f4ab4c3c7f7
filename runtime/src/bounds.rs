//! The checks that make running a step safe: its accesses stay inside its buffers, and those fit in memory.

use eggfuse_dialects::loops::{Access, BufferId, Touch, Work};
use eggfuse_ir::{Bindings, Dim, Elem, Shape, Sizes, element_count};
use smallvec::SmallVec;

/// The elements of one buffer that a step may touch.
pub(crate) struct Reach {
    pub buffer: BufferId,
    pub writes: bool,
    /// `None` is the whole buffer.
    range: Option<(Access, Shape)>,
    /// A nest makes a uniform access once for each row, and not once for each lane.
    is_once_per_row: bool,
}

impl Reach {
    pub(crate) fn all_of(work: &Work) -> Vec<Reach> {
        let is_nest = matches!(work, Work::Nest(_));
        let reach = |touch: Touch<'_>| Reach {
            buffer: touch.buffer,
            writes: touch.writes,
            is_once_per_row: is_nest && touch.view.is_some_and(|view| view.access.is_uniform()),
            range: touch.range,
        };
        work.touches().into_iter().map(reach).collect()
    }

    /// Refuses an access that leaves a buffer of `length` elements, and a write that may reach an element twice.
    pub(crate) fn check(&self, length: usize, bindings: &Bindings) -> Result<(), String> {
        let Some((access, extents)) = &self.range else { return Ok(()) };
        let sizes = sizes(extents, bindings)?;
        if sizes.contains(&0) {
            return Ok(());
        }
        let (offset, strides) = access.evaluate(bindings)?;
        expect_within(offset, &strides, &sizes, length)?;
        if self.writes {
            let rank = sizes.len() - usize::from(self.is_once_per_row);
            expect_distinct(&strides[..rank], &sizes[..rank])?;
        }
        Ok(())
    }

    /// About how many distinct elements it touches in a buffer of `length`.
    pub(crate) fn elements(&self, length: usize, bindings: &Bindings) -> usize {
        let Some((access, extents)) = &self.range else { return length };
        let moving = extents.iter().zip(&access.strides).filter(|(_, stride)| **stride != 0);
        let sizes = moving.map(|(extent, _)| bindings.size(extent).unwrap_or(0));
        sizes.fold(1, usize::saturating_mul).min(length)
    }
}

/// Refuses an access over `sizes` whose first or last element lies outside a buffer of `length`.
pub(crate) fn expect_within(
    offset: isize,
    strides: &[isize],
    sizes: &[usize],
    length: usize,
) -> Result<(), String> {
    if sizes.contains(&0) {
        return Ok(());
    }
    let (mut first, mut last) = (offset as i128, offset as i128);
    for (&size, &stride) in sizes.iter().zip(strides) {
        let span = (size as i128 - 1) * stride as i128;
        let end = if span < 0 { &mut first } else { &mut last };
        *end = end.saturating_add(span);
    }
    if first < 0 || last >= length as i128 {
        return Err(format!(
            "expected an access within a buffer of {length} elements, found one from {first} to {last}"
        ));
    }
    Ok(())
}

/// Points run in any order and on any thread, so no two may write one element. They cannot if each axis steps
/// over all that the finer ones cover. The access lies within a buffer, so nothing here overflows.
fn expect_distinct(strides: &[isize], sizes: &[usize]) -> Result<(), String> {
    let axes = strides.iter().zip(sizes).filter(|&(_, &size)| size > 1);
    let mut axes: SmallVec<[_; 8]> = axes.map(|(stride, &size)| (stride.unsigned_abs(), size)).collect();
    axes.sort_unstable();
    let mut covered = 0;
    for (stride, size) in axes {
        if stride <= covered {
            return Err(format!(
                "expected a store whose axes do not overlap, found the strides {strides:?} over {sizes:?}"
            ));
        }
        covered += stride * (size - 1);
    }
    Ok(())
}

fn sizes(dims: &[Dim], bindings: &Bindings) -> Result<Sizes, String> {
    dims.iter().map(|dim| bindings.size(dim)).collect()
}

/// The system grants memory that it does not have, and kills the process that uses it, so this refuses first.
pub(crate) fn expect_memory(bytes: usize, purpose: &str) -> Result<(), String> {
    let limit = eggfuse_kernels::memory_bytes();
    if bytes > limit {
        return Err(format!("out of memory: {purpose} take {bytes} bytes, and this machine has {limit}"));
    }
    Ok(())
}

/// The extents of a step's loops, held to the limit on a tensor so that counting their points cannot overflow.
pub(crate) fn extents(dims: &[Dim], bindings: &Bindings) -> Result<Sizes, String> {
    let extents = sizes(dims, bindings)?;
    element_count(Elem::U8, &extents).map_err(|_| format!("the loops {extents:?} have too many points"))?;
    Ok(extents)
}
