//! A tensor compiler that finds fusions by equality saturation and runs transformers on CPUs.

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod error;
pub mod ir;
mod load;
mod pipeline;

pub use error::{Error, ErrorKind, Result};
