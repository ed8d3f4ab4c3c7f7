//! The thread's floating-point controls: the rounding mode, and whether denormals are flushed to zero.
//!
//! A host program, or any library built with `-ffast-math` that it loads, may have changed them on some threads.

/// Calls `work` with IEEE 754's defaults, and then gives the thread its own controls back.
pub fn with_default_float_mode<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore::after_reset();
    apart(work)
}

/// The compiler takes arithmetic not to depend on the controls, and could move it past a change to them.
#[inline(never)]
fn apart<T>(work: impl FnOnce() -> T) -> T {
    std::hint::black_box(std::hint::black_box(work)())
}

struct Restore(register::Bits);

impl Restore {
    fn after_reset() -> Option<Restore> {
        let own = register::read();
        (own & register::CONTROLS != register::DEFAULT).then(|| {
            register::write(register::DEFAULT);
            Restore(own)
        })
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        register::write(self.0);
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub(super) type Bits = u32;
    /// The six bits below these only record exceptions.
    pub(super) const CONTROLS: Bits = 0xffc0;
    pub(super) const DEFAULT: Bits = 0x1f80;

    pub(super) fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: it stores four bytes to a local of that size.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    pub(super) fn write(bits: Bits) {
        // SAFETY: the value is the one that Rust assumes, or the one that the thread came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub(super) type Bits = u64;
    pub(super) const CONTROLS: Bits = !0;
    pub(super) const DEFAULT: Bits = 0;

    pub(super) fn read() -> Bits {
        let bits;
        // SAFETY: any program may read this register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub(super) fn write(bits: Bits) {
        // SAFETY: the value is the one that Rust assumes, or the one that the thread came with.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub(super) type Bits = u8;
    pub(super) const CONTROLS: Bits = !0;
    pub(super) const DEFAULT: Bits = 0;

    pub(super) fn read() -> Bits {
        DEFAULT
    }

    pub(super) fn write(_: Bits) {}
}
