//! The bounds of what a score body loads: for each tile of queries, a binary tree over the keys.
//!
//! Node 1 covers all keys, and the halves of node `i` are `2 i` and `2 i + 1`. A load that is the same for all queries,
//! or for all keys, has one tree or one node, so a mask that is made of vectors is summarised in linear time.

use std::mem::MaybeUninit;
use std::ops::Range;

use eggfuse_dialects::loops::{Access, BufferId};
use eggfuse_dialects::prim::Binary;
use eggfuse_ir::{Bindings, Elem, Sizes};
use eggfuse_kernels::{KEY_GRAIN, TILE_QUERIES};
use smallvec::SmallVec;

use super::bounds::Bounds;

/// An access over the batch, the queries and the keys, as numbers. Arithmetic on it wraps, as generated code's does.
pub(super) struct Placed {
    offset: isize,
    batch: SmallVec<[isize; 8]>,
    query: isize,
    key: isize,
}

impl Placed {
    pub(super) fn new(access: &Access, bindings: &Bindings) -> Result<Placed, String> {
        let (offset, strides) = access.evaluate(bindings)?;
        let (batch, &[query, key]) = strides.split_last_chunk().expect("the verifier has checked the rank");
        Ok(Placed { offset, batch: batch.into(), query, key })
    }

    pub(super) fn varies_along(&self, axis: usize) -> bool {
        self.batch[axis] != 0
    }

    fn start(&self, matrix: &[usize]) -> isize {
        let steps =
            matrix.iter().zip(&self.batch).map(|(&index, stride)| stride.wrapping_mul(index as isize));
        steps.fold(self.offset, isize::wrapping_add)
    }

    /// Those of its own value.
    pub(super) fn bounds(&self, matrix: &[usize], queries: &Range<usize>, keys: &Range<usize>) -> Bounds {
        let term = |range: &Range<usize>, stride: isize| {
            let indices = Bounds { low: range.start as f64, high: (range.end - 1) as f64 };
            indices.binary(Binary::Mul, Bounds::of(stride as f64), Elem::I64)
        };
        let start = Bounds::of(self.start(matrix) as f64).held_in(Elem::I64);
        [term(queries, self.query), term(keys, self.key)]
            .into_iter()
            .fold(start, |sum, term| sum.binary(Binary::Add, term, Elem::I64))
    }
}

/// The sizes of the batch, with 1 along the axes on which something does not vary.
pub(super) struct Distinct(Sizes);

impl Distinct {
    pub(super) fn new(batch: &[usize], varies: impl Fn(usize) -> bool) -> Distinct {
        Distinct(batch.iter().enumerate().map(|(axis, &size)| if varies(axis) { size } else { 1 }).collect())
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().product()
    }

    /// The number of the matrix at these indices.
    pub(super) fn number(&self, matrix: &[usize]) -> usize {
        self.0.iter().zip(matrix).fold(0, |number, (&size, &index)| number * size + index.min(size - 1))
    }

    /// The indices of the first matrix with this number.
    pub(super) fn matrix(&self, mut number: usize) -> Sizes {
        let mut indices = self.0.clone();
        for index in indices.iter_mut().rev() {
            (*index, number) = (number % *index, number / *index);
        }
        indices
    }
}

/// The trees of one load.
pub(super) struct Summary {
    pub buffer: BufferId,
    elem: Elem,
    pub place: Placed,
    distinct: Distinct,
    /// The queries and the keys that it tells apart.
    sizes: [usize; 2],
    /// The keys of one leaf.
    grain: usize,
    leaves: usize,
}

impl Summary {
    /// `loops` are the batch, the queries and the keys.
    pub(super) fn new(buffer: BufferId, elem: Elem, place: Placed, loops: &[usize]) -> Summary {
        let (batch, &[queries, keys]) = loops.split_last_chunk().expect("there are queries and keys");
        let sizes = [(queries, place.query), (keys, place.key)]
            .map(|(size, stride)| if stride == 0 { 1 } else { size });
        let (distinct, leaves) = (Distinct::new(batch, |axis| place.varies_along(axis)), leaves(sizes[1]));
        Summary { buffer, elem, place, distinct, sizes, grain: KEY_GRAIN, leaves }
    }

    /// That of a gather from `size` elements, as one node. `None` if each query or key has a table of its own.
    pub(super) fn of_table(mut self, size: usize, stride: isize) -> Option<Summary> {
        (self.sizes == [1, 1] && size > 0).then_some(())?;
        (self.place.key, self.sizes[1], self.grain) = (stride, size, size);
        Some(self)
    }

    fn tiles(&self) -> usize {
        self.sizes[0].div_ceil(TILE_QUERIES)
    }

    pub(super) fn trees(&self) -> usize {
        self.distinct.count() * self.tiles()
    }

    /// The room that one tree takes.
    pub(super) fn nodes(&self) -> usize {
        2 * self.leaves
    }

    /// How many elements the trees are made from.
    pub(super) fn elements(&self) -> usize {
        (self.distinct.count() * self.sizes[0]).saturating_mul(self.sizes[1])
    }

    /// Where the tree for this tile of this matrix starts.
    pub(super) fn tree(&self, matrix: &[usize], tile: usize) -> usize {
        (self.distinct.number(matrix) * self.tiles() + tile.min(self.tiles() - 1)) * self.nodes()
    }

    /// Where a tree has the keys of `node`.
    pub(super) fn node(&self, node: usize) -> usize {
        if self.leaves == 1 { 1 } else { node }
    }

    /// Writes every node of tree number `tree`. `bytes` are those of the buffer.
    pub(super) fn build(&self, tree: usize, bytes: &[u8], nodes: &mut [MaybeUninit<Bounds>]) {
        let (start, first) = (
            self.place.start(&self.distinct.matrix(tree / self.tiles())),
            tree % self.tiles() * TILE_QUERIES,
        );
        let queries = first..self.sizes[0].min(first + TILE_QUERIES);
        nodes.fill(MaybeUninit::new(Bounds::NONE));
        // SAFETY: they have just been written.
        let nodes = unsafe { nodes.assume_init_mut() };
        for (leaf, key) in nodes[self.leaves..].iter_mut().zip((0..self.sizes[1]).step_by(self.grain)) {
            let corner = start.wrapping_add(self.place.key.wrapping_mul(key as isize));
            let rows = queries
                .clone()
                .map(|query| corner.wrapping_add(self.place.query.wrapping_mul(query as isize)));
            *leaf = self.scan(bytes, rows, self.grain.min(self.sizes[1] - key));
        }
        for node in (1..self.leaves).rev() {
            nodes[node] = nodes[2 * node].joined(nodes[2 * node + 1]);
        }
    }

    /// The bounds of `count` keys from each of `rows`.
    fn scan(&self, bytes: &[u8], rows: impl Iterator<Item = isize>, count: usize) -> Bounds {
        let is_dense = self.place.key == 1 && count == KEY_GRAIN;
        match self.elem {
            Elem::F32 if is_dense => scan_dense(bytes, rows, f32::from_le_bytes),
            Elem::I64 if is_dense => {
                scan_dense(bytes, rows, |own| i64::from_le_bytes(own) as f64).held_in(Elem::I64)
            }
            Elem::Bool if is_dense => scan_dense(bytes, rows, |[byte]| u8::from(byte != 0)),
            elem => {
                let places =
                    rows.flat_map(|row| (0..count as isize).map(move |key| row + key * self.place.key));
                let values = places.map(|at| Bounds::of(elem.read(bytes, at as usize).to_f64()));
                values.fold(Bounds::NONE, Bounds::joined).held_in(elem.widened())
            }
        }
    }
}

/// The leaves of a tree over this many keys.
pub(super) fn leaves(keys: usize) -> usize {
    keys.div_ceil(KEY_GRAIN).next_power_of_two()
}

/// As [`Summary::scan`], in a form that becomes vector instructions.
fn scan_dense<T: Copy + PartialOrd + Into<f64>, const BYTES: usize>(
    bytes: &[u8],
    mut rows: impl Iterator<Item = isize>,
    read: impl Fn([u8; BYTES]) -> T,
) -> Bounds {
    let row = |at: isize| -> [T; KEY_GRAIN] {
        bytes.as_chunks().0[at as usize..].first_chunk().expect("the access was checked").map(&read)
    };
    let first = row(rows.next().expect("a tile has a query"));
    let (mut low, mut high, mut is_ordered) = (first, first, [true; KEY_GRAIN]);
    for values in std::iter::once(first).chain(rows.map(row)) {
        for (lane, value) in values.into_iter().enumerate() {
            is_ordered[lane] &= value.partial_cmp(&value).is_some();
            low[lane] = if value < low[lane] { value } else { low[lane] };
            high[lane] = if value > high[lane] { value } else { high[lane] };
        }
    }
    let least = low.into_iter().fold(first[0], |least, x| if x < least { x } else { least });
    let most = high.into_iter().fold(first[0], |most, x| if x > most { x } else { most });
    if is_ordered == [true; KEY_GRAIN] {
        Bounds { low: least.into(), high: most.into() }
    } else {
        Bounds::ANY
    }
}
