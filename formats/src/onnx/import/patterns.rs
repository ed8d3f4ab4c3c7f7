//! The little that an import reads of a weight, since fusion does not see its values.

use bytes::Bytes;
use eggfuse_ir::{Elem, Result};

use super::MAX_INLINED_ELEMENTS;

/// Whether a tensor is a mask, a table of signs or a short list of indices, whose values fusion needs to see.
/// `head` reads so many of its `count` elements.
pub(super) fn is_pattern(elem: Elem, count: usize, head: impl Fn(usize) -> Result<Bytes>) -> Result<bool> {
    const MAX_INDICES: usize = 256;
    const MAX_ELEMENTS: usize = 1 << 16;
    const MAX_VALUES: usize = 3;
    let has_few_values = |bytes: Bytes| {
        let mut values = Vec::new();
        bytes.chunks(elem.bytes()).all(|element| {
            if !values.contains(&element) {
                values.push(element);
            }
            values.len() <= MAX_VALUES
        })
    };
    let is_indices = elem == Elem::I64 && count <= MAX_INDICES;
    // The first few elements rule out nearly every weight.
    Ok(is_indices
        || (count <= MAX_ELEMENTS
            && has_few_values(head(MAX_INLINED_ELEMENTS)?)
            && has_few_values(head(count)?)))
}

/// How far apart the elements are that are each other's opposites, if a tensor starts as RoPE's signed sines do:
/// neighbours, the halves of a row, or two rows. The first half of each row may hold the cosines instead.
pub(super) fn alternation(
    elem: Elem,
    sizes: &[usize],
    head: impl Fn(usize) -> Result<Bytes>,
) -> Option<usize> {
    const MAX_WIDTH: usize = 512;
    let width = *sizes.last().filter(|&&width| width <= MAX_WIDTH && elem.is_float())?;
    // The first position's sines are all 0.
    let count = sizes.iter().product::<usize>().min(4 * MAX_WIDTH);
    let bytes = head(count).ok()?;
    let number = |at| elem.read(&bytes, at).to_f64();
    let holds = |&(first_column, distance): &(usize, usize)| {
        let is_first = |at: &usize| at % width >= first_column && (at / distance).is_multiple_of(2);
        let firsts = || (0..count.saturating_sub(distance)).filter(is_first);
        distance > 0
            && firsts().all(|at| number(at) == -number(at + distance))
            && firsts().any(|at| number(at) != 0.0)
    };
    let half = width / 2;
    [(0, 1), (0, half), (0, width), (half, 1), (half, half / 2)]
        .into_iter()
        .find(holds)
        .map(|(_, distance)| distance)
}
