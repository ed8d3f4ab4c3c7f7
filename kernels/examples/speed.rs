//! Times the kernels on typical shapes: `cargo run --release --example speed -- [THREADS] [FILTER]`.
//!
//! Each figure is the best of many short runs, so that other work on the machine matters little.
#![allow(unsafe_code)]

use std::error::Error;
use std::hint::black_box;

use eggfuse_kernels::{
    AlignedBytes, Attention, AttentionShape, Cpu, FloatType, Gemm, GemmShape, Output, Packer, Pool,
    Precision, Rhs, Rows, Strides, View,
};

/// Weights are cycled through until they are far more than any cache holds.
const STREAMED_BYTES: usize = 160 << 20;

type Outcome = Result<(), Box<dyn Error>>;

struct Bench {
    cpu: Cpu,
    pool: Pool,
    filter: String,
    /// Small numbers as `f32`, whose halves are also small numbers as `bf16`.
    input: AlignedBytes,
    output: AlignedBytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Right {
    Streamed(FloatType),
    Cached(FloatType),
    Dynamic,
    Transposed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mask {
    None,
    Padding,
    CausalBias,
    Causal,
}

impl Bench {
    /// One thread is timed by its CPU time, which leaves out the turns of other processes.
    fn nanoseconds(&self) -> f64 {
        let clock =
            if self.pool.threads() == 1 { libc::CLOCK_THREAD_CPUTIME_ID } else { libc::CLOCK_MONOTONIC };
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable.
        unsafe { libc::clock_gettime(clock, &mut time) };
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    }

    fn report(&self, name: &str, flops: usize, bytes: usize, mut run: impl FnMut(usize)) {
        let (start, mut best) = (self.nanoseconds(), f64::INFINITY);
        for round in (0..).take_while(|&round| round < 3 || self.nanoseconds() - start < 1e8) {
            let before = self.nanoseconds();
            run(round);
            best = best.min(self.nanoseconds() - before);
        }
        println!(
            "{name:52}{:10.1} us{:7.1} GFLOP/s{:7.1} GB/s",
            best / 1e3,
            flops as f64 / best,
            bytes as f64 / best
        );
    }

    fn input(&self, element: FloatType, offset: usize, strides: Strides) -> View {
        View { data: self.input.as_mut_ptr().wrapping_add(4 * offset), element, strides }
    }

    fn gemm(&self, [batch, m, k, n]: [usize; 4], right: Right) -> Outcome {
        let name = format!("gemm {batch}x{m}x{k}x{n} {right:?}");
        if !name.contains(&self.filter) {
            return Ok(());
        }
        let dense = |rows: usize, cols: usize| Strides::new(&[(rows * cols) as isize], cols as isize, 1);
        let (element, copies) = match right {
            Right::Streamed(element) => (element, STREAMED_BYTES.div_ceil(k * n * element.bytes())),
            Right::Cached(element) => (element, 1),
            Right::Dynamic | Right::Transposed => (FloatType::F32, 0),
        };
        let transposed = Strides { row: 1, col: k as isize, ..dense(k, n) };
        let b = self.input(
            element,
            batch * m * k,
            if right == Right::Transposed { transposed } else { dense(k, n) },
        );
        let mut packer = Packer::default();
        // SAFETY: the input is larger than any operand.
        let pack = |_| unsafe { packer.pack(&self.cpu, &self.pool, &b, [k, n]) };
        let packed = (0..copies).map(pack).collect::<Result<Vec<_>, _>>()?;
        let shape = GemmShape { batch: &[batch], m, k, n };
        let mut scratch = AlignedBytes::zeroed(shape.scratch_bytes(1, Precision::F32, self.pool.threads()))?;
        self.report(&name, 2 * batch * m * k * n, batch * k * n * element.bytes(), |round| {
            let gemm = Gemm {
                shape,
                a: self.input(FloatType::F32, 0, dense(m, k)),
                rhs: &[if copies == 0 { Rhs::View(b) } else { Rhs::Packed(&packed[round % copies]) }],
                output: Output::Store { data: self.output.as_mut_ptr().cast(), strides: dense(m, n) },
            };
            // SAFETY: the input and the output are larger than any operand.
            unsafe { gemm.run(&self.cpu, &self.pool, scratch.as_scratch()) };
        });
        Ok(())
    }

    fn pack(&self, element: FloatType, [k, n]: [usize; 2], [row, col]: [isize; 2]) {
        let name = format!("pack {k}x{n} {element:?} strides {row},{col}");
        if name.contains(&self.filter) {
            self.report(&name, 0, k * n * element.bytes(), |round| {
                let source = self.input(element, round % 8 * k * n, Strides::new(&[], row, col));
                // SAFETY: the input is larger than eight such matrices.
                drop(black_box(unsafe { Packer::default().pack(&self.cpu, &self.pool, &source, [k, n]) }));
            });
        }
    }

    /// Heads lie side by side in each token's row, as a projection leaves them.
    fn attention(&self, [kv_heads, group, queries, keys, depth]: [usize; 5], mask: Mask) -> Outcome {
        let name = format!("attention {kv_heads}x{group}x{queries}x{keys}x{depth} {mask:?}");
        if !name.contains(&self.filter) {
            return Ok(());
        }
        let shape = AttentionShape { batch: &[kv_heads, group], queries, keys, depth, value_depth: depth };
        let (q_size, kv_size) = (kv_heads * group * queries * depth, kv_heads * keys * depth);
        let heads = |memory: &AlignedBytes, offset: usize, group: usize| {
            let strides = [group * depth, if group > 1 { depth } else { 0 }].map(|stride| stride as isize);
            Rows::new(
                memory.as_mut_ptr().cast::<f32>().wrapping_add(offset),
                &strides,
                kv_heads as isize * strides[0],
            )
        };
        let hidden = |index| mask == Mask::CausalBias && index % keys > index / keys;
        let bias: Vec<f32> =
            (0..queries * keys).map(|index| if hidden(index) { f32::MIN } else { 0.0 }).collect();
        let attention = Attention {
            shape,
            q: heads(&self.input, 0, group),
            k: heads(&self.input, q_size, 1),
            v: heads(&self.input, q_size + kv_size, 1),
            output: heads(&self.output, 0, group),
            scale: 0.125,
            bias: match mask {
                Mask::Padding => Some(Rows::new(bias.as_ptr(), &[], 0)),
                Mask::CausalBias => Some(Rows::new(bias.as_ptr(), &[], keys as isize)),
                Mask::None | Mask::Causal => None,
            },
            keep: None,
            causal_offset: (mask == Mask::Causal).then_some(0),
            zero_rows: eggfuse_kernels::ZeroRows::None,
        };
        let mut scratch = AlignedBytes::zeroed(shape.scratch_bytes(self.pool.threads()))?;
        // Masked scores count as if they had been computed.
        self.report(&name, 4 * q_size * keys, 8 * kv_size, |_| {
            // SAFETY: the input and the output are larger than any operand.
            unsafe { attention.run(&self.cpu, &self.pool, scratch.as_scratch()) };
        });
        Ok(())
    }
}

fn main() -> Outcome {
    use FloatType::{Bf16, F32};
    let mut arguments = std::env::args().skip(1);
    let threads = arguments.next().map_or(Ok(Pool::default_threads()), |threads| threads.parse())?;
    let mut input = AlignedBytes::zeroed(STREAMED_BYTES)?;
    for (index, half) in input.as_mut_slice().chunks_exact_mut(2).enumerate() {
        half.copy_from_slice(&(0x3c00 | (index as u16).wrapping_mul(40_503) & 0x81ff).to_le_bytes());
    }
    let (filter, output) = (arguments.next().unwrap_or_default(), AlignedBytes::zeroed(STREAMED_BYTES)?);
    let bench = Bench { cpu: Cpu::detect()?, pool: Pool::new(threads), filter, input, output };

    for size in [[1, 128, 768, 3072], [1, 128, 384, 384]] {
        bench.gemm(size, Right::Cached(F32))?;
        bench.gemm(size, Right::Cached(Bf16))?;
    }
    for [m, k, n] in [
        [16, 768, 3072],
        [37, 384, 1536],
        [128, 384, 384],
        [128, 3072, 768],
        [197, 768, 3072],
        [1024, 1536, 384],
    ] {
        bench.gemm([1, m, k, n], Right::Streamed(F32))?;
    }
    for [m, k, n] in [[1, 576, 1536], [1, 1536, 576], [1, 576, 49152], [16, 576, 1536], [128, 576, 1536]] {
        bench.gemm([1, m, k, n], Right::Streamed(Bf16))?;
    }
    for size in
        [[1, 1024, 256, 1024], [1, 1024, 1024, 1024], [1, 16, 2048, 16], [16, 256, 64, 256], [512, 8, 16, 8]]
    {
        bench.gemm(size, Right::Dynamic)?;
        bench.gemm(size, Right::Transposed)?;
    }
    for element in [F32, Bf16] {
        bench.pack(element, [768, 3072], [3072, 1]);
        bench.pack(element, [768, 3072], [1, 768]);
    }
    for size in [[12, 1, 16, 16, 32], [12, 1, 128, 128, 32], [12, 1, 128, 128, 64], [12, 1, 512, 512, 32]] {
        bench.attention(size, Mask::Padding)?;
    }
    for size in [[12, 1, 197, 197, 64], [3, 3, 1, 128, 64], [3, 3, 1, 2048, 64]] {
        bench.attention(size, Mask::None)?;
    }
    for size in [[12, 1, 128, 128, 64], [3, 3, 512, 512, 64], [8, 1, 1024, 1024, 128], [2, 2, 2048, 2048, 64]]
    {
        bench.attention(size, Mask::Causal)?;
        bench.attention(size, Mask::CausalBias)?;
    }
    Ok(())
}
