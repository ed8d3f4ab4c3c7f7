//! Internals of `eggfuse`, with no stable API: SIMD kernels and the thread pool.
#![allow(unsafe_code)]

mod attention;
mod columns;
mod copy;
mod cpu;
mod float_mode;
mod gemm;
mod isa;
pub mod math;
mod memory;
mod memory_limit;
mod microkernel;
mod number;
mod peak;
mod pool;
mod prefetch;
mod quantized;
mod repeat;
mod scratch;
pub mod simd;
mod sliding;
mod split;
mod threads;
pub mod top_k;
mod view;
mod wide;

pub use attention::{
    ABSENT, Attention, AttentionShape, KEY_GRAIN, KeyRanges, Outline, PRODUCT_BOUNDS, Rows, Scoring,
    TILE_QUERIES, Weighting, ZeroRows,
};
pub use columns::{Columns, Fold};
pub use copy::Transposition;
pub use cpu::{ByteProducts, Cpu, IsaError};
pub use float_mode::with_default_float_mode;
pub use gemm::{Gemm, GemmShape, MAX_RHS, Output, PackedMatrix, Packer, Precision, Rhs, Tile};
pub use isa::Isa;
pub use memory::{AlignedBytes, OutOfMemory};
pub use memory_limit::memory_bytes;
pub use number::Number;
pub use peak::NumberType;
pub use pool::Pool;
pub use quantized::{
    Activations, BLOCK_MULTIPLE, BlockShape, Meaning, Method, PackedBlocks, PackedBytes, QuantizedGemm,
    QuantizedRhs, STRETCH, Stretch, Weights,
};
pub use repeat::Repetition;
pub use scratch::SCRATCH_ALIGN;
pub use sliding::{Patches, Slab, Sweep, Windows};
pub use view::{ByteView, FloatType, MAX_BATCH_RANK, Matrices, Strides, View};
