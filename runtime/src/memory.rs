//! How large each buffer of a program is during one call, and where it is.
#![expect(unsafe_code)]

use std::mem::MaybeUninit;

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{BufferId, Buffers, from_sizes};
use eggfuse_ir::{Bindings, Cause, Diagnostic, Result, Sizes, Type};
use eggfuse_kernels::OutOfMemory;

use crate::codegen::Addresses;
use crate::machine::Machine;

/// What a step runs in.
pub(crate) struct Frame<'a> {
    pub machine: &'a Machine,
    pub buffers: &'a Buffers,
    pub bindings: &'a Bindings,
    pub memory: &'a Memory,
}

/// The sizes of each buffer, or why it has none, which matters only if a step uses it.
#[derive(Default)]
pub(crate) struct Extents(SecondaryMap<BufferId, Option<Result<Sizes, String>>>);

impl Extents {
    pub(crate) fn measure(&mut self, id: BufferId, ty: &Type, bindings: &Bindings) {
        self.0[id] = Some(ty.sizes(bindings));
    }

    pub(crate) fn sizes(&self, id: BufferId) -> Result<&[usize]> {
        let measured = self.0[id].as_ref().expect("buffers are measured before they are used");
        measured.as_deref().map_err(|message| from_sizes(message.clone()))
    }

    /// In elements.
    pub(crate) fn length(&self, id: BufferId) -> Result<usize> {
        Ok(self.sizes(id)?.iter().product())
    }
}

/// The system grants memory that it does not have, and kills the process that uses it, so this refuses first.
pub(crate) fn expect_memory(bytes: usize, purpose: &str) -> Result<()> {
    let limit = eggfuse_kernels::memory_bytes();
    if bytes > limit {
        let message = format!("out of memory: {purpose} take {bytes} bytes, and this machine has {limit}");
        return Err(Diagnostic::new(Cause::Memory, message));
    }
    Ok(())
}

pub(crate) fn out_of_memory(refusal: OutOfMemory) -> Diagnostic {
    Diagnostic::new(Cause::Memory, refusal.to_string())
}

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
