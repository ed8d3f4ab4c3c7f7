//! What one step did, and how long it took.

use std::time::{Duration, Instant};

use eggfuse_dialects::loops::{Inst, Work};
use eggfuse_ir::{Dim, Form, Location};

use crate::executable::{Compiled, Executable};
use crate::plan::Plan;

pub struct StepProfile {
    /// The kind of step and its sizes: `matmul 128x384x1536`.
    pub name: String,
    pub loc: Location,
    pub start: Instant,
    pub time: Duration,
    /// Two for each multiply-add of a kernel, and one for each scalar op of a nest.
    pub operations: f64,
    /// Each element that the step reads or writes, counted once.
    pub bytes: f64,
}

impl StepProfile {
    /// For a step that began at `start` and has just ended.
    pub(crate) fn new(executable: &Executable, step: &Compiled, plan: &Plan, start: Instant) -> StepProfile {
        let time = start.elapsed();
        let size = |dim: &Dim| plan.bindings.size(dim).unwrap_or(0);
        let points = |dims: &[Dim]| dims.iter().map(|dim| size(dim) as f64).product::<f64>();
        let show = |dims: &[Dim]| dims.iter().map(|dim| size(dim).to_string()).collect::<Vec<_>>().join("x");
        let (name, operations) = match &step.work {
            Work::Nest(nest) => {
                let computes =
                    |inst: &Inst| matches!(inst, Inst::Unary(..) | Inst::Binary(..) | Inst::Reduce(..));
                let ops = nest.body.nodes().filter(|(_, node)| computes(&node.inst)).count();
                let kind = if nest.body.reduces() { "reduce" } else { "loop" };
                (format!("{kind} {}", show(&nest.extents)), points(&nest.extents) * ops as f64)
            }
            Work::Matmul(matmul) => {
                let mut dims = matmul.extents.clone();
                dims.insert(dims.len() - 1, matmul.depth.clone());
                let sides = matmul.rhs.len();
                let repeats = if sides > 1 { format!(" ({sides} sides)") } else { String::new() };
                (format!("matmul {}{repeats}", show(&dims)), 2.0 * points(&dims) * sides as f64)
            }
            Work::Attention(call) => {
                let dims = [&call.batch[..], &[call.queries.clone(), call.keys.clone()]].concat();
                let per_score = 2.0 * (size(&call.depth) + size(&call.width)) as f64;
                (format!("attention {}x{}", show(&dims), size(&call.depth)), points(&dims) * per_score)
            }
            Work::Call(call) => {
                let result = executable.buffers[call.result].ty.shape();
                (format!("{} {}", call.kind.mnemonic(), show(result)), 0.0)
            }
            Work::Branch(_) => unreachable!("only the steps within a branch are timed"),
        };
        let bytes = step.reaches.iter().enumerate().map(|(index, reach)| {
            let ty = &executable.buffers[reach.buffer].ty;
            let length = plan.extents.length(reach.buffer).unwrap_or(0);
            match step.packed_reach(index) {
                Some(packed) => packed.bytes(),
                None if ty.form() == Form::Scratch => 0,
                None => reach.elements(length, &plan.bindings) * ty.elem().bytes(),
            }
        });
        StepProfile {
            name,
            loc: step.loc.clone(),
            start,
            time,
            operations,
            bytes: bytes.sum::<usize>() as f64,
        }
    }
}
