//! The caller's scratch memory, divided among workers.

use std::mem::MaybeUninit;

/// The alignment that scratch memory must have: a cache line.
pub const SCRATCH_ALIGN: usize = 64;

/// Lays out `f32` buffers one after another, each on a cache line's boundary.
#[derive(Default)]
pub(crate) struct Layout {
    floats: usize,
}

impl Layout {
    /// Adds a buffer, and returns its offset in floats.
    pub(crate) fn add(&mut self, floats: usize) -> usize {
        let offset = self.floats;
        self.floats += floats.next_multiple_of(SCRATCH_ALIGN / size_of::<f32>());
        offset
    }

    pub(crate) fn floats(&self) -> usize {
        self.floats
    }
}

/// The start of `scratch`, once it is known to be aligned and to hold `bytes`.
pub(crate) fn checked(scratch: &mut [MaybeUninit<u8>], bytes: usize) -> *mut f32 {
    assert!(scratch.len() >= bytes, "the kernel needs {bytes} bytes of scratch, not {}", scratch.len());
    assert!(bytes == 0 || scratch.as_ptr().addr().is_multiple_of(SCRATCH_ALIGN), "scratch is misaligned");
    scratch.as_mut_ptr().cast()
}
