//! The pool's own source under loom, which tries the orders that its threads and atomics may take.
//!
//! Loom fails a test on a data race, and on a worker that sleeps through the pool's end. `LOOM_MAX_PREEMPTIONS`
//! makes the search deeper.
#![allow(unsafe_code)]

#[path = "../../src/pool.rs"]
#[allow(dead_code, unreachable_pub)]
mod pool;
mod threads;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, Ordering};

use pool::Pool;

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(1);
    builder.check(test);
}

/// Tries only one order for the pool's end, which would multiply the others.
fn model_on(threads: usize, test: fn(&Arc<Pool>)) {
    model(move || {
        let pool = Arc::new(Pool::new(threads));
        test(&pool);
        loom::stop_exploring();
    });
}

/// Plain memory, as a kernel's buffers are: only the pool orders the accesses to it.
struct Counters(Vec<UnsafeCell<usize>>);

// SAFETY: loom runs one thread at a time, and panics on accesses that are not ordered.
unsafe impl Sync for Counters {}

impl Counters {
    fn new(count: usize) -> Counters {
        Counters((0..count).map(|_| UnsafeCell::new(0)).collect())
    }

    /// Gives the count before.
    fn bump(&self, index: usize) -> usize {
        // SAFETY: as for `Sync`.
        self.0[index].with_mut(|count| unsafe { count.replace(*count + 1) })
    }
}

/// Each task must run once, after what the caller did before and before what it does next, with its worker's
/// scratch to itself.
fn region(pool: &Pool, tasks: usize) {
    let (runs, scratch) = (Counters::new(tasks), Counters::new(pool.threads()));
    (0..tasks).for_each(|task| assert_eq!(runs.bump(task), 0));
    pool.run(tasks, &|task, worker| {
        assert_eq!(runs.bump(task), 1);
        scratch.bump(worker);
    });
    (0..tasks).for_each(|task| assert_eq!(runs.bump(task), 2));
    assert_eq!((0..pool.threads()).map(|worker| scratch.bump(worker)).sum::<usize>(), tasks);
}

#[test]
fn a_worker_that_is_late_for_one_region_joins_the_next() {
    model_on(2, |pool| [2, 3].into_iter().for_each(|tasks| region(pool, tasks)));
}

#[test]
fn workers_take_from_each_other() {
    model_on(3, |pool| region(pool, 2));
}

#[test]
fn two_callers_share_a_pool() {
    model_on(2, |pool| {
        let theirs = Arc::clone(pool);
        let other = loom::thread::spawn(move || region(&theirs, 2));
        region(pool, 2);
        other.join().unwrap();
    });
}

#[test]
fn regions_nest() {
    model_on(2, |pool| pool.run(2, &|_, _| region(pool, 2)));
}

#[test]
fn a_sleeping_worker_wakes_for_a_region_and_for_the_end() {
    model(|| {
        let is_done = AtomicBool::new(false);
        Pool::new(2).run(2, &|task, _| match task {
            0 => {
                while !is_done.load(Ordering::Acquire) {
                    threads::nap();
                }
            }
            _ => is_done.store(true, Ordering::Release),
        });
    });
}
