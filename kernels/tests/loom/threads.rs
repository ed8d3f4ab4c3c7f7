//! Loom's model of `src/threads.rs`.

pub(crate) use loom::sync::{Mutex, atomic};
pub(crate) use loom::thread::{Thread, park, yield_now as nap};

pub(crate) fn usable_cpus() -> usize {
    loom::MAX_THREADS
}

pub(crate) fn physical_cores() -> Option<usize> {
    None
}

pub(crate) fn spawn(_: usize, serve: impl FnOnce() + Send + 'static) -> Option<Thread> {
    Some(loom::thread::spawn(serve).thread().clone())
}

/// One look stands for any number: loom tries it both before and after each store that could change the answer.
pub(crate) fn spin_until(done: impl Fn() -> bool) -> bool {
    done()
}
