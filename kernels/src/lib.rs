//! Internals of `eggfuse`, with no stable API: SIMD kernels and the thread pool.
#![allow(unsafe_code)]

mod cpu;
mod isa;
pub mod math;
mod memory;
mod pool;
pub mod simd;

pub use cpu::Cpu;
pub use isa::{Isa, IsaError};
pub use memory::{AlignedBytes, OutOfMemory};
pub use pool::Pool;
