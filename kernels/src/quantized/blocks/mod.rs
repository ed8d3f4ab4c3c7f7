//! Weights that bring their own scales, in panels that are no larger than they were in their file.
//!
//! A panel is a list of *blocks*. Each starts with a row of f16 steps for the scale, and one for the floor if there is
//! one. Then come its *slabs* of 32 rows of B: first *planes* of 8, 4, 2 and 1 bits, as they add up to the weights' width,
//! and then for each group a row of bytes for each step, which are its multiples.

mod slabs;

use std::sync::Arc;

pub(super) use slabs::Slabs;

use super::panels::{Extremes, MAX_PANEL_COLS, QUAD, panel_cols};
use crate::simd::{Kernel, MAX_LANES, Simd};
use crate::{AlignedBytes, Cpu, Isa, OutOfMemory, Packer, Pool};

const SLAB: usize = 32;
const PLANES: [usize; 4] = [8, 4, 2, 1];
/// The most weights in a block.
pub const STRETCH: usize = 256;

/// A weight stands for `scale (value - bias) + floor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockShape {
    /// The weights that share their steps: a multiple of 32 that divides [`STRETCH`].
    pub size: usize,
    /// Those that share a scale and a floor: 16 or 32.
    pub group: usize,
    /// 2 to 6, or 8.
    pub bits: usize,
    pub bias: u8,
    /// The bias of the scale's multiples. `None` if the steps are the scale and the floor themselves.
    pub multiples: Option<u8>,
    pub has_floor: bool,
}

/// Up to [`STRETCH`] neighbours in a column, with the multiples of their groups and the steps of their blocks.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub values: [u8; STRETCH],
    pub multiples: [[u8; STRETCH / 16]; 2],
    pub steps: [[u16; 2]; STRETCH / SLAB],
}

/// Fills in a stretch of zeros, given its column and its first row.
type Source<'a> = &'a (dyn Fn(usize, usize, &mut Stretch) + Sync);

impl BlockShape {
    fn terms(&self) -> usize {
        1 + usize::from(self.has_floor)
    }

    /// For each column, as are the next two.
    fn header_bytes(&self) -> usize {
        self.terms() * size_of::<u16>()
    }

    fn slab_bytes(&self) -> usize {
        self.bits * SLAB / 8 + self.multiples.map_or(0, |_| SLAB / self.group * self.terms())
    }

    fn block_bytes(&self) -> usize {
        self.header_bytes() + self.size / SLAB * self.slab_bytes()
    }

    pub(super) fn extremes(&self) -> Extremes {
        Extremes { low: 0, high: (1 << self.bits) - 1 }
    }
}

/// A `[k, n]` matrix of such weights. Clones share the memory.
#[derive(Clone, Debug)]
pub struct PackedBlocks {
    region: Arc<AlignedBytes>,
    offset: usize,
    pub(super) isa: Isa,
    pub(super) blocks: BlockShape,
    pub(super) sizes: [usize; 2],
}

impl PackedBlocks {
    /// The memory that it takes up.
    pub fn bytes(&self) -> usize {
        footprint(self.isa, &self.blocks, self.sizes)
    }

    /// The block that holds `row`, in the panel that starts at `col`.
    fn block(&self, row: usize, col: usize) -> *mut u8 {
        let size = self.blocks.size;
        let before = col * (self.sizes[0] / size) + row / size * panel_cols(self.isa);
        self.region.as_mut_ptr().wrapping_add(self.offset + before * self.blocks.block_bytes())
    }
}

fn footprint(isa: Isa, blocks: &BlockShape, [k, n]: [usize; 2]) -> usize {
    n.next_multiple_of(panel_cols(isa)).saturating_mul(k / blocks.size * blocks.block_bytes())
}

impl Packer {
    /// Packs a `[k, n]` matrix for use with `cpu`.
    ///
    /// # Panics
    /// If `blocks` is not as documented, or `k` is no whole number of them.
    pub fn pack_blocks(
        &mut self,
        cpu: &Cpu,
        pool: &Pool,
        blocks: BlockShape,
        sizes: [usize; 2],
        source: Source<'_>,
    ) -> Result<PackedBlocks, OutOfMemory> {
        let BlockShape { size, group, bits, .. } = blocks;
        assert!(size.is_multiple_of(SLAB) && STRETCH.is_multiple_of(size) && sizes[0].is_multiple_of(size));
        assert!(matches!((group, bits), (16 | 32, 2..=6 | 8)));
        let (region, offset) = self.find_room(footprint(cpu.isa, &blocks, sizes))?;
        let (matrix, width) =
            (PackedBlocks { region, offset, isa: cpu.isa, blocks, sizes }, panel_cols(cpu.isa));
        self.take_room(matrix.bytes());
        pool.run(sizes[1].div_ceil(width), &|panel, _| {
            cpu.isa.dispatch(PackPanel { source, matrix: &matrix, col: panel * width });
        });
        Ok(matrix)
    }
}

struct PackPanel<'a> {
    source: Source<'a>,
    matrix: &'a PackedBlocks,
    col: usize,
}

impl Kernel for PackPanel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        const ZEROS: Stretch = Stretch { values: [0; _], multiples: [[0; _]; 2], steps: [[0; 2]; _] };
        let (PackedBlocks { blocks, sizes: [k, n], .. }, width) = (self.matrix, panel_cols(S::ISA));
        let flipped = simd.splat_bits(u32::from_ne_bytes([blocks.extremes().base() as u8; QUAD]));
        for first in (0..*k).step_by(STRETCH) {
            let columns = &mut [ZEROS; MAX_PANEL_COLS][..width];
            (self.col..*n).zip(&mut *columns).for_each(|(col, stretch)| (self.source)(col, first, stretch));
            let mut quads = [[0.0; MAX_PANEL_COLS]; STRETCH / QUAD];
            let mut to = self.matrix.block(first, self.col);
            // SAFETY: the squares lie in the arrays. What is written is this panel's blocks in order, by this task alone.
            unsafe {
                for col in (0..width).step_by(S::LANES) {
                    for quad in (0..quads.len()).step_by(S::LANES) {
                        let mut square = [simd.zero(); MAX_LANES];
                        for (vector, column) in square.iter_mut().zip(&columns[col..col + S::LANES]) {
                            *vector =
                                simd.xor(simd.load(column.values[QUAD * quad..].as_ptr().cast()), flipped);
                        }
                        simd.transpose(&mut square);
                        for (vector, row) in square.iter().zip(&mut quads[quad..quad + S::LANES]) {
                            simd.store(row[col..].as_mut_ptr(), *vector);
                        }
                    }
                }
                for row in (0..STRETCH.min(k - first)).step_by(SLAB) {
                    for term in (0..blocks.terms()).filter(|_| row % blocks.size == 0) {
                        to = write_row(to, columns, |column| column.steps[row / blocks.size][term]);
                    }
                    to = write_planes(simd, to, &quads[row / QUAD..][..SLAB / QUAD], blocks.bits);
                    for group in (row / blocks.group..(row + SLAB) / blocks.group)
                        .filter(|_| blocks.multiples.is_some())
                    {
                        for term in 0..blocks.terms() {
                            to = write_row(to, columns, |column| column.multiples[term][group]);
                        }
                    }
                }
            }
        }
    }
}

/// Like the next, it gives the end of what it wrote.
#[inline(always)]
unsafe fn write_row<T>(to: *mut u8, columns: &[Stretch], value: impl Fn(&Stretch) -> T) -> *mut u8 {
    for (col, column) in columns.iter().enumerate() {
        // SAFETY: the caller has room for the row.
        unsafe { to.cast::<T>().add(col).write_unaligned(value(column)) };
    }
    to.wrapping_add(columns.len() * size_of::<T>())
}

#[inline(always)]
unsafe fn write_planes<S: Simd>(
    simd: S,
    mut to: *mut u8,
    quads: &[[f32; MAX_PANEL_COLS]],
    bits: usize,
) -> *mut u8 {
    let mut below = 0;
    for plane in PLANES.into_iter().filter(|plane| bits & plane != 0) {
        let mask = simd.splat_bits(u32::from_ne_bytes([u8::MAX >> (8 - plane); QUAD]));
        for sharing in quads.chunks(8 / plane) {
            for col in (0..panel_cols(S::ISA)).step_by(S::LANES) {
                let mut joined = simd.zero();
                // SAFETY: the vector lies in the row, and the caller has room for the planes.
                unsafe {
                    for (turn, quad) in sharing.iter().enumerate() {
                        let own = simd.and(simd.shr(simd.load(quad[col..].as_ptr()), below), mask);
                        joined = simd.or(joined, simd.shl(own, (turn * plane) as u32));
                    }
                    simd.store(to.cast(), joined);
                    to = to.add(QUAD * S::LANES);
                }
            }
        }
        below += plane as u32;
    }
    to
}
