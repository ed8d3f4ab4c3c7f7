//! The `loop` dialect: buffers, loop nests over them, and kernel calls.
//!
//! A function at this level is a list of steps. Every access to memory is an affine function of a step's
//! loop indices, so its range is known before the step runs. [`Program`] is the same function as plain
//! Rust data, which the loop passes rewrite. The back ends run it once it is [`Verified`].

mod access;
mod body;
mod kernel;
pub mod kernels;
mod ops;
mod parts;
mod program;
mod read;
mod score;
mod touch;
mod verify;
mod write;

use eggfuse_ir::{Dialect, OpKind};

pub use access::{Access, View};
pub use body::{Body, Inst, Node, NodeId, Store};
pub use kernel::{Computation, Elems, KernelCall, KernelDef, MAX_SIDES, Role, UNIT_AXIS, ViewDef};
pub use program::{
    Branch, Buffer, BufferId, Buffers, Condition, Loop, Nest, Program, Step, Storage, Uses, Work,
};
pub use touch::{Touch, Toucher, expect_within, from_sizes, loop_sizes};
pub use verify::Verified;

pub static DIALECT: Dialect = Dialect {
    name: "loop",
    doc: "Buffers, loop nests and kernel calls. An access with `offset` and `strides` names the element \
          `offset + strides[0] i0 + strides[1] i1 + ...` of a buffer, for the loop indices `i0, i1, ...`. A kernel \
          has an offset and a list of strides for each view, and may have a last operand of type `scratch`.",
    tables: &[
        &[&ops::ALLOC, &ops::GLOBAL, &ops::OUTPUT, &ops::NEST, &ops::IF, &ops::FOR, &ops::YIELD, &ops::BIND],
        &ops_of(kernels::ALL),
        &[&ops::LOAD, &ops::STORE, &ops::INDEX, &ops::REDUCE, &ops::ROUND],
    ],
    declare: None,
};

/// The most batch axes that a kernel takes.
pub const MAX_BATCH_RANK: usize = 8;
/// The most ops in one body, which bounds a back end's registers and compile time.
pub const MAX_BODY_NODES: usize = 256;

const fn ops_of<const N: usize>(kernels: [&'static KernelDef; N]) -> [OpKind; N] {
    let (mut ops, mut index) = ([&kernels[0].op; N], 0);
    while index < N {
        ops[index] = &kernels[index].op;
        index += 1;
    }
    ops
}
