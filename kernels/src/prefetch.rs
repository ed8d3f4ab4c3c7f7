//! Hints that bring memory into the cache before it is needed. Any address will do, since a hint cannot fault.

pub(crate) const CACHE_LINE: usize = 64;

/// How close to the core a line is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    L1,
    L2,
}

/// Asks for the cache lines that hold `bytes` from `start`, if that begins one.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, bytes: usize, level: Level) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        prefetch_line(start.wrapping_byte_add(line * CACHE_LINE).cast(), level);
    }
}

#[inline(always)]
pub(crate) fn prefetch_row(row: *const f32, len: usize) {
    prefetch(row, len * size_of::<f32>(), Level::L2);
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch_line(address: *const i8, level: Level) {
    use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
    // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
    unsafe {
        match level {
            Level::L1 => _mm_prefetch::<_MM_HINT_T0>(address),
            Level::L2 => _mm_prefetch::<_MM_HINT_T1>(address),
        }
    }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn prefetch_line(address: *const i8, level: Level) {
    use std::arch::asm;
    // SAFETY: a prefetch cannot fault.
    unsafe {
        match level {
            Level::L1 => {
                asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
            }
            Level::L2 => {
                asm!("prfm pldl2keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
            }
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn prefetch_line(_address: *const i8, _level: Level) {}

/// Memory that will be needed later, which the microkernel asks for a little at each step in depth.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    pub(crate) start: *const u8,
    /// In bytes.
    pub(crate) step: isize,
    /// Whether each step asks for as much as a row of the panel, rather than for one cache line.
    pub(crate) whole_rows: bool,
}

impl Ahead {
    /// One cache line at each step.
    pub(crate) fn lines<T>(start: *const T, step: isize) -> Ahead {
        Ahead { start: start.cast(), step, whole_rows: false }
    }

    /// Nothing: the line at `cached` again and again.
    pub(crate) fn idle<T>(cached: *const T) -> Ahead {
        Ahead::lines(cached, 0)
    }

    pub(crate) fn advanced(self, bytes: isize) -> Ahead {
        Ahead { start: self.start.wrapping_offset(bytes), ..self }
    }
}
