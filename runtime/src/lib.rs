//! Internals of `eggfuse`, with no stable API: the loop interpreter and the native back end.
//!
//! A verified program goes through three phases, each of which knows only those before it. `load` puts its weights
//! in place, for every shape. `fit` checks each access at the sizes of a call, and lays out the arena. `run` walks
//! the steps. An [`Executable`] and its [`Call`]s are the way through them.

mod arena;
pub mod codegen;
mod constants;
mod executable;
mod fit;
mod interp;
mod kernels;
mod load;
mod machine;
mod memory;
mod packing;
mod profile;
mod run;
mod stages;
mod step;
mod symbols;
mod sync;
mod weights;

pub use arena::{Block, Layout};
pub use eggfuse_kernels::{Cpu, Isa, NumberType, Pool, Precision};
pub use executable::{AcceptedCall, Call, Executable};
pub use machine::{Engine, Machine};
pub use profile::StepProfile;
