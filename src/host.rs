//! Keeping the state of the caller's thread out of eggfuse's work.

/// The most stack that a call needs, with room to spare: the kernels' tiles, or the deepest nesting that is allowed.
const STACK_NEEDED: usize = 1 << 20;
/// Pages cost nothing until they are touched.
const STACK_LENT: usize = 8 << 20;

/// Every public call that loads, transforms or runs a model goes through this. `work` gets enough stack however
/// little the thread has left, and IEEE 754's arithmetic whatever the thread's rounding mode and denormal flags.
pub(crate) fn shielded<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    shield(&mut || result = work.take().map(|work| work()));
    result.expect("the work has been done")
}

/// Not generic, since each caller would have a copy.
fn shield(work: &mut dyn FnMut()) {
    stacker::maybe_grow(STACK_NEEDED, STACK_LENT, || eggfuse_kernels::with_default_float_mode(work));
}
