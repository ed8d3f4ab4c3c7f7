//! How fast this processor can multiply, with no memory to wait for.

use std::fmt;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use crate::quantized::Unit;
use crate::simd::{Kernel, Simd};
use crate::{Cpu, Pool};

/// Enough independent sums to hide the latency of two multiply-add units, and few enough for any register file.
const CHAINS: usize = 12;

/// What a product multiplies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NumberType {
    F32,
    Bf16,
    Int8,
}

impl NumberType {
    /// The operations in a second on all of the pool's threads, at two for each multiply-add. It is the best of many
    /// short rounds, which together take about a tenth of a second.
    pub fn peak(self, cpu: &Cpu, pool: &Pool) -> f64 {
        let rate = |_| {
            let (start, multiply_adds) = (Instant::now(), AtomicUsize::new(0));
            pool.run(pool.threads(), &|_, _| {
                _ = multiply_adds.fetch_add(self.exercise(cpu, 1 << 18), Relaxed)
            });
            2.0 * multiply_adds.into_inner() as f64 / start.elapsed().as_secs_f64()
        };
        (0..50).map(rate).fold(0.0, f64::max)
    }

    /// Gives the number of multiply-adds that it has done.
    fn exercise(self, cpu: &Cpu, rounds: usize) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let Some(multiply_adds) = self.exercise_extension(cpu, rounds) {
            return multiply_adds;
        }
        match self {
            NumberType::Int8 => (Unit::new(cpu, true).exercise)(rounds),
            _ => cpu.isa.dispatch(MultiplyAdds { rounds }),
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn exercise_extension(self, cpu: &Cpu, rounds: usize) -> Option<usize> {
        use crate::simd::{Arith, Avx512Bf16, TILE_DEPTH, TILE_SIZE, Tiles};
        match self {
            NumberType::Bf16 if cpu.multiplies_bf16() => {
                let unit = Avx512Bf16::detect()?;
                Some(
                    2 * cpu.lanes()
                        * unit.vectorize(
                            #[inline(always)]
                            || {
                                chains(
                                    rounds,
                                    unit.avx512().splat(0.5),
                                    #[inline(always)]
                                    |sum, half| unit.dot_pairs(half, half, sum),
                                )
                            },
                        ),
                )
            }
            NumberType::Int8 if cpu.byte_products == crate::ByteProducts::Tiles => {
                // A round takes about as long as this many on vectors.
                let (tiles, rounds) = (Tiles::new(TILE_DEPTH)?, rounds / 8);
                for _ in 0..rounds {
                    tiles.multiply::<0, 4, 6>();
                    tiles.multiply::<1, 4, 7>();
                    tiles.multiply::<2, 5, 6>();
                    tiles.multiply::<3, 5, 7>();
                }
                Some(rounds * 4 * TILE_SIZE * TILE_SIZE * TILE_DEPTH)
            }
            _ => None,
        }
    }
}

/// Steps each of [`CHAINS`] sums `rounds` times, with an `operand` that the compiler cannot see.
#[inline(always)]
pub(crate) fn chains<V: Copy>(rounds: usize, operand: V, step: impl Fn(V, V) -> V) -> usize {
    let (operand, mut sums) = (black_box(operand), black_box([operand; CHAINS]));
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = step(*sum, operand);
        }
    }
    black_box(sums);
    rounds * CHAINS
}

struct MultiplyAdds {
    rounds: usize,
}

impl Kernel for MultiplyAdds {
    type Output = usize;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> usize {
        S::LANES
            * chains(
                self.rounds,
                simd.splat(0.5),
                #[inline(always)]
                |sum, half| simd.fma(sum, half, half),
            )
    }
}

impl fmt::Display for NumberType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            NumberType::F32 => "f32",
            NumberType::Bf16 => "bf16",
            NumberType::Int8 => "int8",
        })
    }
}
