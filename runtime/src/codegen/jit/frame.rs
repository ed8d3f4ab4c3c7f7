//! The memory that generated code works in. The caller provides it, so the code needs no stack of its own.

use std::mem::{MaybeUninit, offset_of};

use eggfuse_dialects::loops::MAX_BODY_NODES;
use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::MAX_LANES;

use super::lanes::Part;
use crate::codegen::streams::ValueId;
use crate::codegen::strip::MAX_STRIP;

pub(super) const MAX_SPILLS: usize = 192;
/// The most reductions of one pass that can collect their operands.
pub(super) const MAX_STRIPS: usize = 24;

pub(super) type Vector = [u8; 4 * MAX_LANES];

#[repr(C, align(64))]
pub(super) struct Frame<const STRIPS: usize = 0> {
    /// Where elements are lined up that no one instruction can load or store, and indices that are at fault.
    pub staging: Vector,
    /// A gather's, for each lane of one load.
    pub indices: [i64; MAX_LANES],
    /// Every register, during a call.
    pub saved: [Vector; 32],
    pub spills: [Vector; MAX_SPILLS],
    pub tail: Tail,
    pub stretch: Stretch,
    /// The current row's uniform values, each as it lies in a lane.
    pub uniform: [u64; MAX_BODY_NODES],
    /// Last, so that their number moves nothing else.
    pub strips: [Strip; STRIPS],
}

/// The lanes that are left of a row after its whole vectors.
#[repr(C)]
pub(super) struct Tail {
    /// All ones for each of them: AVX2's mask.
    pub lanes: [i32; 8],
    /// A bit for each of them: AVX-512's mask.
    pub bits: usize,
    /// How many of them each [`Part`] has.
    pub counts: [usize; 3],
}

/// The columns of a row that the strips are collecting.
#[repr(C)]
pub(super) struct Stretch {
    pub start: usize,
    pub length: usize,
    /// The length of the whole row.
    pub columns: usize,
}

#[repr(C, align(64))]
pub(super) struct Strip([f32; MAX_STRIP]);

pub(super) fn uniform(value: ValueId) -> usize {
    offset_of!(Frame, uniform) + value * size_of::<u64>()
}

pub(super) fn tail_count(part: Part) -> usize {
    offset_of!(Frame, tail.counts) + part as usize * size_of::<usize>()
}

pub(super) fn spill(slot: usize) -> usize {
    offset_of!(Frame, spills) + slot * size_of::<Vector>()
}

pub(super) fn strip(index: usize) -> usize {
    offset_of!(Frame, strips) + index * size_of::<Strip>()
}

impl<const STRIPS: usize> Frame<STRIPS> {
    /// Sets the parts that code reads before it writes them, for rows of this many columns.
    #[inline]
    pub(super) fn prepare(frame: &mut MaybeUninit<Self>, columns: usize, isa: Isa) -> *mut Frame {
        let (frame, count) = (frame.as_mut_ptr(), columns & (isa.lanes() - 1));
        let low = count.min(Part::Low.lanes(isa).end);
        let lanes = std::array::from_fn(|lane| -i32::from(lane < count));
        // SAFETY: these are fields of memory that is borrowed mutably.
        unsafe {
            (&raw mut (*frame).staging).write([0; _]);
            (&raw mut (*frame).tail).write(Tail {
                lanes,
                bits: (1 << count) - 1,
                counts: [count, low, count - low],
            });
        }
        frame.cast()
    }
}
