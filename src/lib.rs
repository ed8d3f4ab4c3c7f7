//! A tensor compiler that finds fusions by equality saturation and runs transformers on CPUs.
//!
//! - [`Model`] loads an ONNX file, a Hugging Face checkpoint or IR text, and runs it on [`TensorView`]s.
//! - [`Generator`] generates tokens from a checkpoint.
//! - `Embedder` and `Reranker` give a vector or a score for each text.
//! - [`ir::Module`] parses, transforms and prints the IR, and writes it as ONNX. [`ir::Builder`] builds one.
//! - [`Cancellation`] stops any of them from another thread.
//!
//! ```
//! let model = eggfuse::Model::load("examples/gelu.mlir")?;
//! let x = eggfuse::Tensor::new(&[1, 384], &[-1.0f32; 384])?;
//! let y = model.run(&[("x", x.view())])?.remove(0);
//! assert_eq!(y.shape(), [1, 384]);
//! # Ok::<(), eggfuse::Error>(())
//! ```
//!
//! The feature `tokenizer` adds `Embedder`, `Reranker` and a generator's text; `hub` adds `hf:` names; and `cli`, the
//! default, adds both and the command-line tools.
#![warn(missing_docs)]

mod cancellation;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compile;
mod dtype;
mod error;
mod export;
mod export_report;
mod fusions;
mod generate;
mod host;
#[cfg(feature = "hub")]
mod hub;
pub mod ir;
mod load;
mod model;
mod options;
mod pipeline;
mod read_files;
mod references;
mod replace;
mod run;
#[cfg(feature = "tokenizer")]
mod sentences;
mod signature;
mod spares;
mod tensor;
#[cfg(feature = "tokenizer")]
mod tokenizer;
mod variants;

pub use cancellation::Cancellation;
pub use dtype::{DType, Element};
#[doc(hidden)]
pub use eggfuse_ir::Cause;
pub use error::{Error, ErrorKind, Result};
pub use export::{OnnxOptions, OnnxTarget};
pub use export_report::OnnxReport;
pub use generate::{Finish, Generator, Sampling, Tokens};
pub use model::Model;
pub use options::{Backend, Options, Precision};
pub use signature::{Dimension, TensorInfo};
pub use tensor::{Tensor, TensorView, TensorViewMut};
#[cfg(feature = "tokenizer")]
pub use {
    generate::Text,
    sentences::{Embedder, Reranker},
    tokenizer::Message,
};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct TheManualsExamples;
