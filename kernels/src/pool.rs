//! A thread pool for short parallel regions.
//!
//! A region's tasks are dealt out as one contiguous range per worker. A worker takes tasks from the
//! front of its own range, which keeps neighbouring data on one core, and then from the back of the
//! others'. The caller waits only for tasks that were claimed, so a worker that is asleep, descheduled
//! or missing after a `fork` delays nothing.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, PoisonError};

use crate::threads::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use crate::threads::{Mutex, Thread, nap, park, physical_cores, spawn, spin_until, usable_cpus};

type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Worker threads that spin briefly between regions and then sleep.
pub struct Pool {
    threads: usize,
    shared: Arc<Shared>,
    workers: Vec<Thread>,
    busy: AtomicBool,
}

#[derive(Default)]
struct Shared {
    /// Counts regions; idle workers watch it.
    epoch: Padded<AtomicUsize>,
    unfinished: Padded<AtomicUsize>,
    /// Points to the caller's [`Task`], which lives until `unfinished` is 0.
    task: AtomicPtr<()>,
    ranges: Box<[Padded<TaskRange>]>,
    sleepers: AtomicUsize,
    closed: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// Unclaimed tasks: the first in the low half, and the end in the high half.
#[derive(Default)]
struct TaskRange(AtomicU64);

impl TaskRange {
    fn set(&self, start: u64, end: u64) {
        self.0.store(end << 32 | start, Release);
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let bounds = |range: u64| (range as u32 as usize, (range >> 32) as usize);
        let shrink = |range| {
            let (start, end) = bounds(range);
            (start < end).then(|| if from_front { range + 1 } else { range - (1 << 32) })
        };
        let (start, end) = bounds(self.0.fetch_update(AcqRel, Relaxed, shrink).ok()?);
        Some(if from_front { start } else { end - 1 })
    }
}

impl Pool {
    /// One thread per physical core, within the process's affinity mask and cgroup quota.
    pub fn default_threads() -> usize {
        physical_cores().map_or(usable_cpus(), |cores| cores.min(usable_cpus()))
    }

    /// A pool of `threads` workers, at least 1, the caller included.
    ///
    /// No more are started than can run at once, or than the system grants; those share all the tasks.
    pub fn new(threads: usize) -> Pool {
        let threads = threads.max(1);
        let running = if threads == 1 { 1 } else { threads.min(usable_cpus()) };
        let ranges = (0..running).map(|_| Padded::default()).collect();
        let shared = Arc::new(Shared { ranges, ..Shared::default() });
        let start = |worker| {
            let shared = Arc::clone(&shared);
            spawn(worker, move || shared.serve(worker))
        };
        let workers = (1..running).map_while(start).collect();
        Pool { threads, shared, workers, busy: AtomicBool::new(false) }
    }

    /// The thread count that was asked for. Every worker index is below it.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `task(index, worker)` once for each index in `0..tasks`, and returns when all are done.
    ///
    /// Within one call, no two tasks run at once with the same `worker`. The caller is worker 0; if the
    /// pool is busy, even with a region that this call is nested in, it runs every task itself. Nothing
    /// is allocated. A task's panic is resumed in the caller.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let shareable = tasks > 1 && u32::try_from(tasks).is_ok() && !self.workers.is_empty();
        if !shareable || self.busy.swap(true, Acquire) {
            return (0..tasks).for_each(|index| task(index, 0));
        }
        let shared = &*self.shared;
        shared.task.store((&raw const task).cast_mut().cast(), Relaxed);
        shared.unfinished.0.store(tasks, Relaxed);
        let boundary = |worker: usize| (tasks as u64 * worker as u64).div_ceil(shared.ranges.len() as u64);
        for (worker, range) in shared.ranges.iter().enumerate() {
            range.0.set(boundary(worker), boundary(worker + 1));
        }
        self.wake();
        shared.work(0);
        while !spin_until(|| shared.unfinished.0.load(Acquire) == 0) {
            nap();
        }
        let panic = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.busy.store(false, Release);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
    }

    /// As [`Pool::run`], but stays on this thread if all the tasks together take so few vector
    /// operations that sharing them out would cost more than it saves.
    pub fn run_sized(&self, tasks: usize, vector_operations: usize, task: Task<'_>) {
        const WORTH_SHARING: usize = 12_000;
        if vector_operations < WORTH_SHARING {
            (0..tasks).for_each(|index| task(index, 0));
        } else {
            self.run(tasks, task);
        }
    }

    fn wake(&self) {
        self.shared.epoch.0.fetch_add(1, Release);
        // With the fence in `serve`: either this sees a sleeper, or the sleeper sees the new epoch.
        fence(SeqCst);
        if self.shared.sleepers.load(Relaxed) > 0 {
            self.workers.iter().for_each(Thread::unpark);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Relaxed);
        self.wake();
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads).finish_non_exhaustive()
    }
}

impl Shared {
    fn serve(&self, worker: usize) {
        loop {
            let seen = self.epoch.0.load(Acquire);
            if self.closed.load(Relaxed) {
                return;
            }
            self.work(worker);
            let news = || self.epoch.0.load(Relaxed) != seen;
            if !spin_until(news) {
                self.sleepers.fetch_add(1, Relaxed);
                fence(SeqCst);
                while !news() {
                    park();
                }
                self.sleepers.fetch_sub(1, Relaxed);
            }
        }
    }

    /// Runs tasks until none is left to claim.
    fn work(&self, worker: usize) {
        let mut finished = 0;
        for owner in (worker..self.ranges.len()).chain(0..worker) {
            while let Some(index) = self.ranges[owner].0.claim(owner == worker) {
                // SAFETY: the claim synchronises with `set`, which follows the pointer's store, and the
                // caller stays in `run` until this claim is subtracted from `unfinished`.
                let task = unsafe { *self.task.load(Relaxed).cast::<Task<'_>>() };
                if let Err(payload) = catch_unwind(AssertUnwindSafe(|| task(index, worker))) {
                    self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
                }
                finished += 1;
            }
        }
        if finished > 0 {
            self.unfinished.0.fetch_sub(finished, Release);
        }
    }
}
