//! Intel's tile unit, which multiplies 16 rows of bytes by 16 columns in one instruction.
//!
//! Its registers are not Rust's to allocate, so each function names them by constants.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use super::{Avx512, Dot, Quads};

/// The rows of a tile of sums, and its columns.
pub(crate) const TILE_SIZE: usize = 16;
/// The most bytes in a row of a tile.
pub(crate) const TILE_DEPTH: usize = 64;

/// Proof that this thread's tile registers are set up: 0 to 3 for sums, 4 and 5 for activations, and 6 and 7 for
/// weights. They are released when it is dropped.
pub(crate) struct Tiles(std::marker::PhantomData<*const ()>);

impl Tiles {
    /// Whether the CPU has them, and the vector instructions that go with them.
    pub(crate) fn exist() -> bool {
        const TILE_AND_INT8: u32 = 0b11 << 24;
        cfg!(target_os = "linux")
            && Quads::<Avx512>::detect().is_some()
            && __cpuid_count(7, 0).edx & TILE_AND_INT8 == TILE_AND_INT8
    }

    /// Sets them up for `depth` bytes at a time, a multiple of 4 up to [`TILE_DEPTH`]. `None` if the system refuses.
    pub(crate) fn new(depth: usize) -> Option<Tiles> {
        // Signal stacks must be larger once a process may use the tiles, so it asks only when it has a use for them.
        static IS_PERMITTED: LazyLock<bool> = LazyLock::new(|| Tiles::exist() && ask_permission());
        assert!(depth.is_multiple_of(4) && (4..=TILE_DEPTH).contains(&depth));
        IS_PERMITTED.then(|| {
            let mut config = [0u8; 64];
            config[0] = 1;
            for tile in 0..8 {
                let (rows, row_bytes) = match tile {
                    0..4 => (TILE_SIZE, 4 * TILE_SIZE),
                    4..6 => (TILE_SIZE, depth),
                    _ => (depth / 4, 4 * TILE_SIZE),
                };
                (config[48 + tile], config[16 + 2 * tile]) = (rows as u8, row_bytes as u8);
            }
            // SAFETY: the process may use the tiles, and the configuration is valid.
            unsafe { asm!("ldtilecfg [{}]", in(reg) &config, options(nostack, readonly, preserves_flags)) };
            Tiles(std::marker::PhantomData)
        })
    }

    #[inline(always)]
    pub(crate) fn zero<const TILE: u8>(&self) {
        // SAFETY: `self` proves that the tiles are set up.
        unsafe { asm!("tilezero tmm{}", const TILE, options(nostack, nomem, preserves_flags)) }
    }

    /// # Safety
    /// The tile's rows, `stride` bytes apart, are readable.
    #[inline(always)]
    pub(crate) unsafe fn load<const TILE: u8>(&self, from: *const u8, stride: usize) {
        // SAFETY: `self` proves that the tiles are set up, and the caller vouches for the memory.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {}]", const TILE, in(reg) from, in(reg) stride,
                 options(nostack, readonly, preserves_flags));
        }
    }

    /// As [`Tiles::load`], for rows that are not worth a place in the first cache.
    ///
    /// # Safety
    /// As for [`Tiles::load`].
    #[inline(always)]
    pub(crate) unsafe fn stream<const TILE: u8>(&self, from: *const u8, stride: usize) {
        // SAFETY: as in `load`.
        unsafe {
            asm!("tileloaddt1 tmm{}, [{} + {}]", const TILE, in(reg) from, in(reg) stride,
                 options(nostack, readonly, preserves_flags));
        }
    }

    /// # Safety
    /// The tile's rows, `stride` bytes apart, are writable.
    #[inline(always)]
    pub(crate) unsafe fn store<const TILE: u8>(&self, to: *mut u8, stride: usize) {
        // SAFETY: as in `load`.
        unsafe {
            asm!("tilestored [{} + {}], tmm{}", in(reg) to, in(reg) stride, const TILE,
                 options(nostack, preserves_flags));
        }
    }

    /// Adds the product of signed activations and unsigned weights to a tile of sums, wrapping.
    #[inline(always)]
    pub(crate) fn multiply<const SUMS: u8, const ACTIVATIONS: u8, const WEIGHTS: u8>(&self) {
        const { assert!(SUMS < 4 && matches!((ACTIVATIONS, WEIGHTS), (4 | 5, 6 | 7))) };
        // SAFETY: `self` proves that the tiles are set up, with shapes that fit these roles.
        unsafe {
            asm!("tdpbsud tmm{}, tmm{}, tmm{}", const SUMS, const ACTIVATIONS, const WEIGHTS,
                 options(nostack, nomem, preserves_flags));
        }
    }
}

impl Drop for Tiles {
    fn drop(&mut self) {
        // SAFETY: the CPU has the instruction, and no tile is used after this.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) }
    }
}

#[cfg(target_os = "linux")]
fn ask_permission() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn ask_permission() -> bool {
    false
}
