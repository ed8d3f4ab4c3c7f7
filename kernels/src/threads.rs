//! What the pool needs of the system. `tests/loom/` swaps this for a model of it.

pub(crate) use std::sync::{Mutex, atomic};
pub(crate) use std::thread::{Thread, park};
use std::time::{Duration, Instant};
use std::{hint, thread};

pub(crate) use crate::cpu::{physical_cores, usable_cpus};
use crate::with_default_float_mode;

/// How long a waiting thread keeps its core before it offers it to others.
const SPIN: Duration = Duration::from_micros(30);
/// How long an idle worker stays awake: longer than the serial gaps within a model's run.
const LINGER: Duration = Duration::from_millis(1);
/// Rust's default, which `RUST_MIN_STACK` must not lower.
const STACK_BYTES: usize = 2 << 20;

/// Starts a thread, if the system grants one. It is never joined: a forked child would have nothing to join.
pub(crate) fn spawn(worker: usize, serve: impl FnOnce() + Send + 'static) -> Option<Thread> {
    let builder = thread::Builder::new().name(format!("eggfuse-{worker}")).stack_size(STACK_BYTES);
    // A thread starts with its parent's float mode.
    Some(builder.spawn(|| with_default_float_mode(serve)).ok()?.thread().clone())
}

pub(crate) fn nap() {
    thread::sleep(SPIN);
}

/// Waits for `done` without sleeping; false if [`LINGER`] passes first.
pub(crate) fn spin_until(done: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if done() {
                return true;
            }
            hint::spin_loop();
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited > LINGER {
            return false;
        } else if waited > SPIN {
            thread::yield_now();
        }
    }
}
