//! Internals of `eggfuse`, with no stable API: SIMD kernels and the thread pool.
#![allow(unsafe_code)]

mod isa;
pub mod math;
pub mod simd;

pub use isa::{Isa, IsaError};
