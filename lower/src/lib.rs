//! Internals of `eggfuse`, with no stable API: lowering to loops, loop fusion and lifetimes.
//!
//! [`convert_to_loops`] gives each op a loop nest or a kernel call of its own, with views folded into index
//! arithmetic. Each of [`LOOP_PASSES`] then leaves a program that runs and gives the same results.

mod access;
mod convert;
mod fuse;
mod hoist;
mod lifetimes;
mod tile;
mod usage;

use eggfuse_dialects::loops::{Buffers, Program, Verified};
use eggfuse_ir::{Function, Interrupt, Result};

pub use convert::convert_to_loops;

/// What lowering knows of a CPU. It tunes the result, which runs on any CPU.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The f32 lanes of a vector.
    pub lanes: usize,
    pub l1_bytes: usize,
}

impl Default for Target {
    fn default() -> Target {
        Target { lanes: 16, l1_bytes: 32 << 10 }
    }
}

pub struct LoopPass {
    pub name: &'static str,
    pub doc: &'static str,
    pub run: fn(&mut Program, &Target),
}

/// In pipeline order.
pub const LOOP_PASSES: &[LoopPass] = &[
    LoopPass {
        name: "fuse-elementwise",
        doc: "Compute elementwise loops inside the loops that read them",
        run: |program, _| fuse::fuse_elementwise(program),
    },
    LoopPass {
        name: "hoist-constants",
        doc: "Run the steps over weights alone once, at load",
        run: |program, _| hoist::hoist_constants(program),
    },
    LoopPass {
        name: "fuse-masks",
        doc: "Compute masks and biases inside the score bodies that read them",
        run: |program, _| fuse::fuse_masks(program),
    },
    LoopPass {
        name: "merge-matmuls",
        doc: "Make one matmul of those that share a left-hand side and a shape",
        run: |program, _| fuse::merge_matmuls(program),
    },
    LoopPass {
        name: "fuse-epilogues",
        doc: "Move elementwise loops into the kernel whose result they read",
        run: |program, _| fuse::fuse_epilogues(program),
    },
    LoopPass {
        name: "join-matmuls",
        doc: "Make one matmul of those that share a left-hand side, but differ in width",
        run: |program, _| fuse::join_matmuls(program),
    },
    LoopPass {
        name: "fuse-reductions",
        doc: "Compute row reductions inside the loops that read them",
        run: |program, _| fuse::fuse_reductions(program),
    },
    LoopPass {
        name: "merge-loops",
        doc: "Join a loop to the one before it, whose stored results it reads point by point",
        run: |program, _| fuse::merge_loops(program),
    },
    LoopPass {
        name: "tile-loops",
        doc: "Merge loop axes, and cut loops into parallel tasks",
        run: tile::tile_loops,
    },
    LoopPass {
        name: "plan-memory",
        doc: "Reuse buffers in place, give kernels scratch, and record when each temporary is live",
        run: |program, _| lifetimes::plan_lifetimes(program),
    },
];

/// The whole pipeline, without a trip through IR between passes. A lowered function is read as it stands.
pub fn lower(function: &Function, target: &Target) -> Result<Verified> {
    if Program::is_lowered(function) {
        return Program::read(function);
    }
    let mut program = convert_to_loops(function)?;
    for pass in LOOP_PASSES {
        Interrupt::CURRENT.check()?;
        (pass.run)(&mut program, target);
    }
    program.verify()
}
