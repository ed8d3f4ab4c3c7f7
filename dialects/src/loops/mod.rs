//! The `loop` dialect: buffers, loop nests over them, and kernel calls.
//!
//! A function at this level is a list of steps. Every access to memory is an affine function of a step's
//! loop indices, so its range is known before the step runs. [`Program`] is the same function as plain
//! Rust data, which is what the loop passes rewrite and the back ends run.

mod access;
mod body;
mod ops;
mod program;
mod read;
mod write;

use eggfuse_ir::Dialect;

pub use access::{Access, View};
pub use body::{Body, Inst, Node, NodeId, Store};
pub use program::{
    AttentionCall, Branch, Buffer, BufferId, Call, Condition, Matmul, Nest, Program, Step, Storage, Touch,
    Work,
};

pub static DIALECT: Dialect = Dialect {
    name: "loop",
    doc: "Buffers, loop nests and kernel calls. An access with `offset` and `strides` names the element \
          `offset + strides[0] i0 + strides[1] i1 + ...` of a buffer, for the loop indices `i0, i1, ...`.",
    tables: &[
        &[&ops::ALLOC, &ops::GLOBAL, &ops::OUTPUT],
        &[&ops::NEST, &ops::MATMUL, &ops::ATTENTION, &ops::CALL, &ops::IF],
        &[&ops::LOAD, &ops::STORE, &ops::INDEX, &ops::REDUCE, &ops::ROUND],
    ],
};

/// The most right-hand sides that one `loop.matmul` takes.
pub const MAX_MATMUL_SIDES: usize = 4;
/// The most batch axes that a `loop.matmul` or a `loop.attention` takes.
pub const MAX_BATCH_RANK: usize = 8;
/// The most ops in one body, which bounds a back end's registers and compile time.
pub const MAX_BODY_NODES: usize = 256;
