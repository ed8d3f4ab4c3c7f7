//! Internals of `eggfuse`, with no stable API: the loop interpreter and the native back end.
//!
//! An [`Executable`] is a lowered program with its weights in place, good for every shape. A [`Call`] fits it
//! to the shapes of some inputs, checks every access against its buffer, and runs it.

mod bounds;
mod call;
pub mod codegen;
mod constants;
mod executable;
mod interp;
mod machine;
mod memory;
mod native;
mod plan;
mod profile;
mod step;
mod weights;

pub use call::{AcceptedCall, Call};
pub use eggfuse_kernels::{Cpu, Isa, Pool, Precision};
pub use executable::Executable;
pub use machine::{Engine, Machine};
pub use profile::StepProfile;
