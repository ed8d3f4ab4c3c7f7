//! Hugging Face checkpoints, which these tests build for themselves.

mod decoder;
mod formula;
mod hub;
mod sentences;
mod text;
pub(crate) mod tiny;
mod tokens;
