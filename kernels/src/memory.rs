//! Large zeroed allocations that may fail.

use std::mem::MaybeUninit;

use memmap2::{MmapMut, MmapRaw};

const HUGE_PAGE: usize = 2 << 20;

/// The system refused an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("out of memory: cannot allocate {bytes} bytes")]
pub struct OutOfMemory {
    pub bytes: usize,
}

/// Zeroed, page-aligned bytes, on huge pages when there are enough of them.
///
/// Each is a mapping of its own, so it suits arenas and weights rather than small values. A page takes
/// up memory only once it is touched.
#[derive(Debug)]
pub struct AlignedBytes {
    map: MmapRaw,
    start: usize,
    len: usize,
}

impl AlignedBytes {
    pub fn zeroed(len: usize) -> Result<AlignedBytes, OutOfMemory> {
        let error = OutOfMemory { bytes: len };
        let huge = len >= HUGE_PAGE / 4;
        // Room to move both ends out to a huge page's boundary.
        let mapped = len.checked_add(if huge { 2 * HUGE_PAGE } else { 1 }).ok_or(error)?;
        let map = MmapRaw::from(MmapMut::map_anon(mapped).map_err(|_| error)?);
        let start = if huge { map.as_ptr().addr().wrapping_neg() % HUGE_PAGE } else { 0 };
        #[cfg(target_os = "linux")]
        if huge {
            // Only a hint: small pages work too.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, len.next_multiple_of(HUGE_PAGE));
        }
        Ok(AlignedBytes { map, start, len })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte. Threads may write disjoint parts through it while no slice is borrowed.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.start)
    }

    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the mapping holds `len` initialised bytes from `start`.
        unsafe { std::slice::from_raw_parts(self.as_mut_ptr(), self.len) }
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_slice`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), self.len) }
    }

    /// The bytes as a kernel's scratch memory.
    ///
    /// # Safety
    /// A kernel may leave its scratch uninitialised, so no `u8` slice may read it before it is rewritten.
    pub unsafe fn as_scratch(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: as in `as_mut_slice`, and the caller reads no uninitialised byte.
        unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr().cast(), self.len) }
    }
}
