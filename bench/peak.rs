//! Prints this machine's limits as JSON: `peak [THREADS]`. Each figure is the best of many short rounds.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use eggfuse_kernels::{AlignedBytes, Cpu, NumberType, Pool};

/// Far more than any cache holds.
const STREAMED_BYTES: usize = 512 << 20;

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
    let gflops = NumberType::F32.peak(&cpu, &pool) / 1e9;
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
