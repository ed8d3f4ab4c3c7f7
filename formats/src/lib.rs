//! Internals of `eggfuse`, with no stable API: ONNX, checkpoint and array files.

pub mod arrays;
pub mod checkpoint;
mod heads;
pub mod onnx;
pub mod sentences;
mod weight_files;

pub use weight_files::{WeightFiles, fingerprint};
