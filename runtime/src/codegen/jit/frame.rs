//! The memory that generated code works in. The caller provides it, so the code needs no stack of its own.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::MAX_BODY_NODES;
use eggfuse_kernels::simd::MAX_LANES;

pub(super) const MAX_SPILLS: usize = 192;

pub(super) type Vector = [f32; MAX_LANES];

#[repr(C, align(64))]
pub(super) struct Frame {
    /// Where elements are lined up that no one instruction can load or store.
    pub staging: Vector,
    /// Every register, during a call.
    pub saved: [Vector; 32],
    pub spills: [Vector; MAX_SPILLS],
    pub tail: Tail,
    /// The current row's uniform values.
    pub uniform: [f32; MAX_BODY_NODES],
}

/// The lanes that are left of a row after its whole vectors.
#[repr(C)]
pub(super) struct Tail {
    /// All ones for each of them: AVX2's mask.
    pub lanes: [i32; 8],
    /// A bit for each of them: AVX-512's mask.
    pub bits: usize,
    pub count: usize,
}

impl Frame {
    /// Sets the parts that code reads before it writes them, for rows whose tail has `count` lanes.
    #[inline]
    pub(super) fn prepare(frame: &mut MaybeUninit<Frame>, count: usize) -> *mut Frame {
        let frame = frame.as_mut_ptr();
        let lanes = std::array::from_fn(|lane| -i32::from(lane < count));
        // SAFETY: these are fields of memory that is borrowed mutably.
        unsafe {
            (&raw mut (*frame).staging).write(Vector::default());
            (&raw mut (*frame).tail).write(Tail { lanes, bits: (1 << count) - 1, count });
        }
        frame
    }
}
