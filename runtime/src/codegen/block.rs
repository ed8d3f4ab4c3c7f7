//! What compiled code is handed when it runs.

use std::mem::MaybeUninit;

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::BufferId;
use eggfuse_ir::Scalar;

use super::streams::StreamId;

/// Where each buffer starts, for one call.
#[derive(Clone, Debug)]
pub(crate) struct Addresses(Vec<*mut u8>);

// SAFETY: these are only numbers until an unsafe function, with its own conditions, follows them.
unsafe impl Send for Addresses {}
// SAFETY: as for `Send`.
unsafe impl Sync for Addresses {}

impl Addresses {
    /// All null.
    pub(crate) fn new(buffer_count: usize) -> Addresses {
        Addresses(vec![std::ptr::null_mut(); buffer_count])
    }

    pub(crate) fn set(&mut self, buffer: BufferId, address: *mut u8) {
        self.0[buffer.index()] = address;
    }

    pub(crate) fn get(&self, buffer: BufferId) -> *mut u8 {
        self.0[buffer.index()]
    }
}

/// A rectangle of points.
pub(super) struct Block<'a> {
    /// One for each stream. Running the block may move them.
    pub cursors: &'a mut [Cursor],
    /// At least 1.
    pub rows: usize,
    /// 0 only if the body reduces.
    pub columns: usize,
}

/// A stream's first element in a block, and its steps in bytes. For an index, `at` is the value itself.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Cursor {
    pub at: *mut u8,
    pub row_step: isize,
    pub column_step: isize,
    /// What each unit of a gather's index adds.
    pub gather_step: isize,
}

impl Cursor {
    #[inline(always)]
    pub(super) fn element(&self, row: usize, column: usize) -> *mut u8 {
        let down = self.row_step.wrapping_mul(row as isize);
        self.at.wrapping_offset(down.wrapping_add(self.column_step.wrapping_mul(column as isize)))
    }
}

/// An index that is out of range.
#[derive(Clone, Copy)]
pub(super) struct Fault {
    pub index: Scalar,
    pub size: usize,
    /// The stream that holds the size.
    pub limit: StreamId,
}

/// Working memory on the stack, which every thread has without allocating.
#[repr(align(64))]
pub(super) struct Scratch<const BYTES: usize>(MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> Scratch<BYTES> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Scratch(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub(super) fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}
