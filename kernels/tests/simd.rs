//! Every instruction set's vectors against plain Rust.
#![allow(unsafe_code)]

use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::{Element, Kernel, MAX_LANES, Simd};
use half::{bf16, f16};

fn lanes<S: Simd>(simd: S, value: S::V) -> Vec<f32> {
    let mut lanes = vec![0.0; S::LANES];
    // SAFETY: `lanes` holds one vector.
    unsafe { simd.store(lanes.as_mut_ptr(), value) };
    lanes
}

/// Floats of every sign and magnitude, with ties for both 16-bit roundings.
fn samples() -> impl Iterator<Item = f32> {
    let ties = (0..=u32::MAX).step_by(0x7_1000);
    (0..=u32::MAX).step_by(104_729).chain(ties).map(f32::from_bits).chain([f32::INFINITY, f32::NEG_INFINITY])
}

fn check_element<S: Simd, E: Element>(simd: S, round: fn(f32) -> E) {
    let mut memory: [E; MAX_LANES] = std::array::from_fn(|lane| round(lane as f32));
    for count in 0..=S::LANES {
        let mut stored = [7.0; MAX_LANES + 1];
        // SAFETY: both hold a vector.
        let loaded = unsafe {
            simd.store_partial(stored.as_mut_ptr(), count, simd.iota());
            E::load_partial(simd, memory.as_ptr(), count)
        };
        let expected: Vec<f32> = (0..S::LANES).map(|i| if i < count { i as f32 } else { 0.0 }).collect();
        assert_eq!(lanes(simd, loaded), expected);
        assert_eq!((&stored[..count], stored[count]), (&expected[..count], 7.0));
    }
    for x in samples() {
        // SAFETY: `memory` holds a vector.
        let loaded = unsafe {
            E::store(simd, memory.as_mut_ptr(), simd.splat(x));
            E::load(simd, memory.as_ptr())
        };
        let (got, expected) = (lanes(simd, loaded)[S::LANES - 1], round(x).to_f32());
        assert!(got.to_bits() == expected.to_bits() || got.is_nan() && x.is_nan(), "{x}: {got}");
    }
}

fn check_across_lanes<S: Simd>(simd: S) {
    let n = S::LANES;
    assert_eq!(simd.reduce_sum(simd.iota()), (n * (n - 1) / 2) as f32);
    assert_eq!(simd.reduce_max(simd.iota()), (n - 1) as f32);
    assert_eq!(simd.reduce_min(simd.neg(simd.iota())), -((n - 1) as f32));
    assert!(simd.all(simd.first_lanes(n)) && !simd.all(simd.first_lanes(n - 1)));

    let mut rows = std::array::from_fn(|row| simd.add(simd.iota(), simd.splat((100 * row) as f32)));
    simd.transpose(&mut rows);
    for (row, &vector) in rows[..n].iter().enumerate() {
        assert_eq!(lanes(simd, vector), (0..n).map(|lane| (100 * lane + row) as f32).collect::<Vec<_>>());
    }
}

struct Checks;

impl Kernel for Checks {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        check_element(simd, |x| x);
        check_element(simd, f16::from_f32);
        check_element(simd, bf16::from_f32);
        check_across_lanes(simd);
    }
}

#[test]
fn vectors_agree_with_plain_rust() {
    Isa::available().for_each(|isa| isa.dispatch(Checks));
}

#[test]
fn an_unknown_instruction_set_is_named() {
    let error = eggfuse_kernels::Cpu::capped("sse9").unwrap_err();
    assert_eq!(
        error.to_string(),
        "EGGFUSE_ISA is `sse9`, expected one of scalar, neon, neon-dot, avx2, avx2-vnni, avx512, avx512-vnni, amx"
    );
}
