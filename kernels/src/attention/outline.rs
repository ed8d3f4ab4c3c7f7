//! What the caller does to the scores, and which of them it is sure to hide.

use std::ops::Range;

use crate::Tile;

/// The queries that share an [`Outline`].
pub const TILE_QUERIES: usize = 24;
/// Each range of keys in an outline starts at a multiple of this, and ends at one or at the last key.
pub const KEY_GRAIN: usize = 16;
/// The magnitudes of `scale q . k` for which an outline has a ceiling.
pub const PRODUCT_BOUNDS: [f32; 3] = [1e3, 1e6, 1e18];

/// A function from the scaled products to the scores.
pub trait Scoring: Sync {
    /// That of one `tile` of the queries of a matrix of the batch.
    fn outline(&self, matrix: usize, tile: usize) -> &Outline;

    /// Replaces products by their scores. A row is a query, and a column is a key.
    ///
    /// # Safety
    /// The tile lies within the call's sizes, and its first `data` is readable and writable.
    unsafe fn apply(&self, tile: &Tile);
}

/// A few ranges of keys, in order and apart.
#[derive(Clone, Debug, Default)]
pub struct KeyRanges {
    ranges: [Range<usize>; 6],
    count: usize,
}

impl KeyRanges {
    /// Adds keys that follow all the others. Without room for another range, the last one grows to take them in.
    pub fn push(&mut self, keys: Range<usize>) {
        let is_full = self.count == self.ranges.len();
        match self.ranges[..self.count].last_mut() {
            _ if keys.is_empty() => {}
            Some(last) if last.end == keys.start || is_full => last.end = keys.end,
            _ => {
                self.ranges[self.count] = keys;
                self.count += 1;
            }
        }
    }

    /// The parts that lie in `keys`.
    pub(super) fn within(&self, keys: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let clip = move |own: &Range<usize>| own.start.max(keys.start)..own.end.min(keys.end);
        self.ranges[..self.count].iter().map(clip).filter(|part| !part.is_empty())
    }

    /// The rest of `keys`.
    pub(super) fn gaps(&self, keys: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Range { mut start, end } = keys;
        let gap = move |own: Range<usize>| std::mem::replace(&mut start, own.end)..own.start;
        self.within(keys).chain(std::iter::once(end..end)).map(gap).filter(|gap| !gap.is_empty())
    }
}

/// What is known of the scores of some queries before any is computed.
///
/// The keys that are not `visible` are left out only once their weights are sure to be exactly 0 and their values
/// finite. So a row that sees nothing, or a NaN behind a mask, gives what it would without the outline.
#[derive(Clone, Debug)]
pub struct Outline {
    pub visible: KeyRanges,
    /// Here each score is its product.
    pub unchanged: Range<usize>,
    /// What no other key's score is above, for each of the [`PRODUCT_BOUNDS`]. -inf stands for a weight of 0.
    pub ceilings: [f32; PRODUCT_BOUNDS.len()],
}

impl Outline {
    /// With no key in it yet.
    pub fn empty() -> Outline {
        let ceilings = [f32::NEG_INFINITY; PRODUCT_BOUNDS.len()];
        Outline { visible: KeyRanges::default(), unchanged: 0..0, ceilings }
    }

    /// The parts of `keys` whose scores are not their products.
    pub(super) fn changed(&self, keys: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (before, after) = (self.unchanged.start.min(keys.end), self.unchanged.end.max(keys.start));
        [keys.start..before, after..keys.end].into_iter().filter(|part| !part.is_empty())
    }

    /// Whether the hidden keys have no weight, if no product's magnitude is above `bound`, in rows with these maxima.
    pub(super) fn hides(&self, bound: f32, maxima: &[f32]) -> bool {
        /// A score that is this far under the largest has a weight of exactly 0.
        const GAP: f32 = 128.0;
        PRODUCT_BOUNDS.iter().position(|&own| bound <= own).is_some_and(|level| {
            let ceiling = self.ceilings[level];
            ceiling == f32::NEG_INFINITY || maxima.iter().all(|&max| ceiling - max < -GAP)
        })
    }
}
