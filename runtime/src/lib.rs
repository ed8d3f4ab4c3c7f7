//! Internals of `eggfuse`, with no stable API: the interpreters and the native back end.

pub mod codegen;
