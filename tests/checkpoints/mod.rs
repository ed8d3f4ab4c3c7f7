//! Hugging Face checkpoints, which these tests build for themselves.

mod decoder;
mod families;
mod formula;
mod gguf;
mod hub;
pub(crate) mod sentences;
mod text;
pub(crate) mod tiny;
mod tokens;
