//! What one step did, and how long it took.

use std::time::{Duration, Instant};

use eggfuse_dialects::loops::{Inst, Work};
use eggfuse_ir::{Dim, Form, Location};
use eggfuse_kernels::NumberType;

use crate::memory::{Extents, Frame};
use crate::step::{Fitted, Step};

pub struct StepProfile {
    /// The kind of step and its sizes: `matmul 128x384x1536`.
    pub name: String,
    pub loc: Location,
    pub start: Instant,
    pub time: Duration,
    /// Two for each multiply-add of a kernel, and one for each scalar op of a nest.
    pub operations: f64,
    /// What it multiplies in, if it is a product on native code.
    pub number_type: Option<NumberType>,
    /// Each element that the step reads or writes, counted once.
    pub bytes: f64,
}

impl StepProfile {
    /// For a step that began at `start` and has just ended.
    pub(crate) fn new(
        step: &Step,
        fitted: &Fitted,
        frame: &Frame<'_>,
        extents: &Extents,
        start: Instant,
    ) -> StepProfile {
        let time = start.elapsed();
        let size = |dim: &Dim| frame.bindings.size(dim).unwrap_or(0);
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
            Work::Kernel(call) => {
                let parts = call.parts();
                let computations = parts.iter().map(|part| part.computations(frame.buffers));
                let computations: Vec<_> =
                    computations.flat_map(|all| all.expect("the program is verified")).collect();
                let (first, count) = (&computations[0], computations.len());
                let dims = call.shape(call.def.sizes);
                let mut sizes = show(if dims.is_empty() { first.results[0].1.shape() } else { &dims });
                if call.has_several_widths() {
                    sizes.extend(call.widths()[1..].iter().map(|width| format!("+{}", size(width))));
                }
                let repeats = if count > 1 { format!(" ({count} sides)") } else { String::new() };
                let multiply_adds =
                    computations.iter().map(|each| size(&each.instance().workload().multiply_adds) as f64);
                (format!("{} {sizes}{repeats}", first.kind.mnemonic()), 2.0 * multiply_adds.sum::<f64>())
            }
            _ => unreachable!("only steps that compute are timed"),
        };
        let bytes = step.touches.iter().zip(&step.packed).map(|(touch, packed)| {
            let ty = &frame.buffers[touch.buffer].ty;
            let length = extents.length(touch.buffer).unwrap_or(0);
            match packed {
                Some(packed) => packed.bytes(),
                None if ty.form() == Form::Scratch => 0,
                None => touch.elements(length, frame.bindings) * ty.elem().bytes(),
            }
        });
        StepProfile {
            name,
            loc: step.loc.clone(),
            start,
            time,
            operations,
            number_type: fitted.number_type(frame.machine),
            bytes: bytes.sum::<usize>() as f64,
        }
    }
}
