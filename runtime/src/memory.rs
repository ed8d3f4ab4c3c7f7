//! Where each buffer of a program is during one call.
#![expect(unsafe_code)]

use std::mem::MaybeUninit;

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::BufferId;

use crate::codegen::Addresses;

pub(crate) struct Memory {
    addresses: Addresses,
    lengths: SecondaryMap<BufferId, usize>,
}

impl Memory {
    pub(crate) fn new(buffers: usize) -> Memory {
        let mut lengths = SecondaryMap::new();
        lengths.resize(buffers);
        Memory { addresses: Addresses::new(buffers), lengths }
    }

    pub(crate) fn place(&mut self, id: BufferId, start: *const u8, bytes: usize) {
        self.addresses.set(id, start.cast_mut());
        self.lengths[id] = bytes;
    }

    pub(crate) fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// The address of an element, which may lie outside the buffer if it is never used.
    pub(crate) fn element(&self, id: BufferId, offset_bytes: isize) -> *mut u8 {
        self.addresses.get(id).wrapping_offset(offset_bytes)
    }

    /// # Safety
    /// The memory placed for `id` is alive, and nothing writes to it while the slice is.
    pub(crate) unsafe fn bytes(&self, id: BufferId) -> &[u8] {
        match self.lengths[id] {
            0 => &[],
            // SAFETY: the caller's promise.
            length => unsafe { std::slice::from_raw_parts(self.addresses.get(id), length) },
        }
    }

    /// # Safety
    /// The memory placed for `id` is alive and writable, and nothing else uses it while the slice is alive.
    #[expect(clippy::mut_from_ref, reason = "the buffers are not part of `self`")]
    unsafe fn exclusive<T>(&self, id: BufferId) -> &mut [T] {
        match self.lengths[id] / size_of::<T>() {
            0 => &mut [],
            // SAFETY: the caller's promise.
            length => unsafe { std::slice::from_raw_parts_mut(self.addresses.get(id).cast(), length) },
        }
    }

    /// # Safety
    /// As for [`Memory::exclusive`].
    #[expect(clippy::mut_from_ref, reason = "the buffers are not part of `self`")]
    pub(crate) unsafe fn bytes_mut(&self, id: BufferId) -> &mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { self.exclusive(id) }
    }

    /// # Safety
    /// As for [`Memory::exclusive`].
    #[expect(clippy::mut_from_ref, reason = "the buffers are not part of `self`")]
    pub(crate) unsafe fn scratch(&self, id: BufferId) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the caller's promise.
        unsafe { self.exclusive(id) }
    }
}
