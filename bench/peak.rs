//! Prints this machine's limits as JSON: `peak [THREADS]`. Each figure is the best of many short rounds.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use eggfuse_kernels::simd::{Kernel, Simd};
use eggfuse_kernels::{AlignedBytes, Cpu, Pool};

/// Enough independent sums to hide the latency of two multiply-add units, and few enough for any register file.
const CHAINS: usize = 12;
const STEPS: usize = 1 << 20;
/// Far more than any cache holds.
const STREAMED_BYTES: usize = 512 << 20;

struct MultiplyAdds;

impl Kernel for MultiplyAdds {
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f32 {
        let (half, mut sums) = (simd.splat(black_box(0.5)), black_box([simd.splat(1.0); CHAINS]));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = simd.fma(*sum, half, half);
            }
        }
        simd.reduce_sum(black_box(sums)[0])
    }
}

/// Billions a second, if each call of `round` does `amount`.
fn best_rate(amount: usize, round: impl Fn()) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        round();
        amount as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    (0..50).map(rate).fold(0.0, f64::max)
}

fn main() -> Result<(), Box<dyn Error>> {
    let threads = std::env::args().nth(1).map_or(Ok(Pool::default_threads()), |threads| threads.parse())?;
    let (cpu, pool, mut memory) = (Cpu::detect()?, Pool::new(threads), AlignedBytes::zeroed(STREAMED_BYTES)?);
    let gflops = best_rate(2 * CHAINS * STEPS * cpu.lanes() * threads, || {
        pool.run(threads, &|_, _| _ = black_box(cpu.isa.dispatch(MultiplyAdds)));
    });
    memory.as_mut_slice().fill(1);
    let parts: Vec<_> = memory.as_slice().chunks(STREAMED_BYTES / threads).collect();
    let gigabytes = best_rate(STREAMED_BYTES, || {
        pool.run(parts.len(), &|part, _| {
            _ = black_box(parts[part].iter().step_by(64).fold(0, |all, byte| all ^ byte))
        });
    });
    println!(r#"{{"isa": "{}", "gflop_per_s": {gflops:.1}, "gb_per_s": {gigabytes:.1}}}"#, cpu.isa);
    Ok(())
}
