//! Hints that bring memory into the cache before it is needed.

pub(crate) const CACHE_LINE: usize = 64;

/// Asks for the cache line at `address`, which may be anything, to be brought into L2.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

#[inline(always)]
pub(crate) fn prefetch_row(row: *const f32, len: usize) {
    for line in 0..(len * size_of::<f32>()).div_ceil(CACHE_LINE) {
        prefetch(row.wrapping_byte_add(line * CACHE_LINE));
    }
}
