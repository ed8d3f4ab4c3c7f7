//! The thread pool and the allocation type.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use eggfuse_kernels::{AlignedBytes, Pool};

fn assert_runs_each_task_once(pool: &Pool, tasks: usize) {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    let in_use: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
    pool.run(tasks, &|task, worker| {
        assert!(!in_use[worker].swap(true, SeqCst));
        runs[task].fetch_add(1, SeqCst);
        in_use[worker].store(false, SeqCst);
    });
    assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
}

#[test]
fn every_task_runs_once_with_many_callers() {
    for threads in [0, 1, 2, 64] {
        let pool = Pool::new(threads);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..3000).for_each(|round| assert_runs_each_task_once(&pool, round % 70)));
            }
        });
    }
}

#[test]
fn regions_nest() {
    let pool = Pool::new(2);
    pool.run(8, &|_, _| assert_runs_each_task_once(&pool, 5));
}

#[test]
fn a_sleeping_worker_wakes_and_takes_over_from_a_stalled_one() {
    if Pool::default_threads() < 2 {
        return;
    }
    let pool = Pool::new(2);
    std::thread::sleep(Duration::from_millis(20));
    let finished = AtomicUsize::new(0);
    pool.run(10, &|task, _| {
        while task == 0 && finished.load(SeqCst) < 9 {
            std::thread::yield_now();
        }
        finished.fetch_add(1, SeqCst);
    });
    assert_eq!(finished.into_inner(), 10);
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
    let pool = Pool::new(2);
    let payload = catch_unwind(AssertUnwindSafe(|| pool.run(9, &|task, _| assert!(task != 7, "seven"))));
    assert_eq!(payload.unwrap_err().downcast_ref(), Some(&"seven"));
    assert_runs_each_task_once(&pool, 9);
}

#[cfg(unix)]
#[test]
fn a_forked_child_runs_every_task_itself() {
    let pool = Pool::new(2);
    let (sum, mut status) = (AtomicUsize::new(0), -1);
    // SAFETY: the child takes no lock that another thread could hold, and leaves by `_exit`.
    unsafe {
        match libc::fork() {
            0 => {
                pool.run(100, &|task, _| _ = sum.fetch_add(task, SeqCst));
                libc::_exit(i32::from(sum.into_inner() != 4950))
            }
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!(status, 0);
}

#[test]
fn allocations_are_aligned_zeroed_and_fallible() {
    for len in [0, 100, 3 << 20] {
        let bytes = AlignedBytes::zeroed(len).unwrap();
        assert_eq!(bytes.as_mut_ptr().addr() % 64, 0);
        assert_eq!(bytes.as_slice(), vec![0; len]);
    }
    for len in [1 << 60, usize::MAX] {
        assert_eq!(AlignedBytes::zeroed(len).unwrap_err().bytes, len);
    }
}
