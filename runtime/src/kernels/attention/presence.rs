//! Where each query and each key of a packed attention lies, worked out in each call from the flags that mark them.

use std::mem::MaybeUninit;

use eggfuse_kernels::{ABSENT, Rows};

use crate::kernels::Operand;
use crate::memory::Memory;

/// The flags of the queries, or of the keys.
pub(super) struct Presence {
    pub flags: Operand,
    pub sequences: usize,
    pub length: usize,
    /// How many rows the packed operands have.
    pub rows: usize,
}

/// A row for each flag, or [`ABSENT`]. They rise, and are below the number of rows.
pub(super) struct Places<'a> {
    all: &'a [u32],
    length: usize,
    /// The rows that have a flag.
    pub used: usize,
}

impl Presence {
    pub(super) fn scratch_bytes(&self) -> usize {
        self.sequences * self.length * size_of::<u32>()
    }

    /// # Safety
    /// The flags are in `memory`. `scratch` is aligned for a `u32`.
    pub(super) unsafe fn places<'a>(
        &self,
        memory: &Memory,
        scratch: &'a mut [MaybeUninit<u8>],
    ) -> Places<'a> {
        // SAFETY: the caller's promise.
        let (_, all, _) = unsafe { scratch[..self.scratch_bytes()].align_to_mut::<MaybeUninit<u32>>() };
        let mut used = 0;
        for (sequence, places) in all.chunks_mut(self.length.max(1)).enumerate() {
            let flags = self.flags.start(memory).wrapping_offset(sequence as isize * self.flags.strides.row);
            for (position, place) in places.iter_mut().enumerate() {
                // SAFETY: the caller's promise; the verifier has made the rows dense.
                let is_present = unsafe { *flags.add(position) != 0 } && used < self.rows;
                place.write(if is_present { used as u32 } else { ABSENT });
                used += usize::from(is_present);
            }
        }
        // SAFETY: each has been written.
        Places { all: unsafe { all.assume_init_ref() }, length: self.length, used }
    }
}

impl Places<'_> {
    pub(super) fn of(&self, rows: Rows) -> Rows {
        rows.packed(self.all.as_ptr(), self.length)
    }
}
