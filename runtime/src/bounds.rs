//! The checks that make running a step safe: each of its accesses stays inside its buffer, and that fits in memory.

use eggfuse_dialects::loops::{Access, BufferId, Work};
use eggfuse_ir::{Bindings, Dim, Elem, Shape, Sizes, element_count};

/// The elements of one buffer that a step may touch.
pub(crate) struct Reach {
    pub buffer: BufferId,
    pub writes: bool,
    /// `None` is the whole buffer.
    range: Option<(Access, Shape)>,
}

impl Reach {
    pub(crate) fn all_of(work: &Work) -> Vec<Reach> {
        let touches = work.touches().into_iter();
        touches
            .map(|touch| Reach { buffer: touch.buffer, writes: touch.writes, range: touch.range })
            .collect()
    }

    /// Refuses an access that leaves a buffer of `length` elements.
    pub(crate) fn check(&self, length: usize, bindings: &Bindings) -> Result<(), String> {
        self.range.as_ref().map_or(Ok(()), |(access, extents)| check(access, extents, length, bindings))
    }

    /// About how many distinct elements it touches in a buffer of `length`.
    pub(crate) fn elements(&self, length: usize, bindings: &Bindings) -> usize {
        let Some((access, extents)) = &self.range else { return length };
        let moving = extents.iter().zip(&access.strides).filter(|(_, stride)| **stride != 0);
        let sizes = moving.map(|(extent, _)| bindings.size(extent).unwrap_or(0));
        sizes.fold(1, usize::saturating_mul).min(length)
    }
}

pub(crate) fn check(
    access: &Access,
    extents: &[Dim],
    length: usize,
    bindings: &Bindings,
) -> Result<(), String> {
    let extents = sizes(extents, bindings)?;
    if extents.contains(&0) {
        return Ok(());
    }
    let (offset, strides) = access.evaluate(bindings)?;
    let (mut first, mut last) = (offset as i128, offset as i128);
    for (&extent, &stride) in extents.iter().zip(&strides) {
        let span = (extent as i128 - 1) * stride as i128;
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
