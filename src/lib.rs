//! A tensor compiler that finds fusions by equality saturation and runs transformers on CPUs.

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compile;
mod dtype;
mod error;
mod export;
mod fusions;
mod generate;
#[cfg(feature = "hub")]
mod hub;
pub mod ir;
mod load;
mod model;
mod options;
mod pipeline;
mod replace;
mod signature;
mod tensor;
mod variants;

pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use export::{OnnxOptions, OnnxTarget};
pub use generate::{Finish, Generator, Sampling, Tokens};
#[cfg(feature = "tokenizer")]
pub use generate::{Message, Text};
pub use model::Model;
pub use options::{Backend, Options, Precision};
pub use signature::{Dimension, TensorInfo};
pub use tensor::{Tensor, TensorView, TensorViewMut};
