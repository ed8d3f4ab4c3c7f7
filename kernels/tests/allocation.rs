//! Kernels allocate nothing, on any thread. The count is global, so this file has only one test.
#![allow(unsafe_code)]

use std::alloc::System;
use std::sync::Barrier;

use eggfuse_kernels::{
    AlignedBytes, Attention, AttentionShape, Cpu, FloatType, Gemm, GemmShape, Output, Packer, Pool,
    Precision, Rhs, Rows, Strides, View,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn kernels_do_not_allocate() {
    const SIZE: usize = 200;
    let (cpu, pool) = (Cpu::detect().unwrap(), Pool::new(Pool::default_threads().min(2)));
    let (input, mut output) = (vec![1.0f32; SIZE * SIZE], vec![0.0f32; SIZE * SIZE]);
    let mut scratch = AlignedBytes::zeroed(1 << 22).unwrap();
    let strides = Strides::new(&[], SIZE as isize, 1);
    let view = View { data: input.as_ptr().cast(), element: FloatType::F32, strides };
    let (rows, data) = (Rows::new(input.as_ptr(), &[], strides.row), output.as_mut_ptr());
    let gemm = Gemm {
        shape: GemmShape { batch: &[], m: SIZE, k: SIZE, n: SIZE },
        a: view,
        rhs: &[Rhs::View(view)],
        output: Output::Store { data, strides },
    };
    // SAFETY: the view covers the input.
    let weights = unsafe { Packer::new(Precision::Bf16).pack(&cpu, &pool, &view, [SIZE; 2]).unwrap() };
    let attention = |queries| Attention {
        shape: AttentionShape {
            batch: &[],
            queries,
            keys: SIZE,
            depth: SIZE,
            value_depth: SIZE,
            is_packed: false,
        },
        q: rows,
        k: rows,
        v: rows,
        output: Rows::new(data, &[], strides.row),
        scale: 1.0,
        scoring: None,
        sink: Some(rows),
        causal_offset: None,
        weighting: eggfuse_kernels::Weighting::Softmax(eggfuse_kernels::ZeroRows::None),
        precision: Precision::Bf16,
    };
    // Workers allocate as they start, and so does the test harness: let both settle.
    let started = Barrier::new(pool.threads());
    pool.run(pool.threads(), &|_, _| _ = started.wait());
    std::thread::sleep(std::time::Duration::from_millis(100));

    let region = Region::new(ALLOCATOR);
    // SAFETY: every operand is at most `SIZE` square, and only kernels read the scratch.
    unsafe {
        gemm.run(&cpu, &pool, scratch.as_scratch());
        Gemm { rhs: &[Rhs::Packed(&weights)], ..gemm }.run(&cpu, &pool, scratch.as_scratch());
        attention(2).run(&cpu, &pool, scratch.as_scratch());
        attention(SIZE).run(&cpu, &pool, scratch.as_scratch());
    }
    assert_eq!(region.change().bytes_allocated, 0);
}
