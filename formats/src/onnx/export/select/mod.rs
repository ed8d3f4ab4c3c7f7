//! Choosing an operator for each op. What is left afterwards is [`NODE`]s, and `prim` ops that are one node each.

mod activation;
mod attention;
mod declared;
mod empty;
mod mask;
mod norm;
mod primitives;
mod quantized;
mod rope;
mod tables;

use std::collections::HashSet;

use eggfuse_dialects::declared::Declared;
use eggfuse_dialects::prim::{self, Prim};
use eggfuse_dialects::{nn, quant};
use eggfuse_ir::{
    Attrs, Builder, Diagnostic, Dim, Elem, Function, OpDef, OpKind, Operation, Result, Rewritten, Type,
    Value, Values,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::Report;
use super::assumptions::is_guessed;
use super::fixed::Fixed;
use super::opset::Opsets;
use crate::heads::SWAP_HEADS;

pub(super) use declared::function_body;
pub(super) use empty::Empty;

/// An ONNX node with one output. `op_type` is its operator, with a domain before it unless that is ONNX's own. Its
/// first `gap` operands are followed by two inputs that are left out. The other attributes are the node's.
pub(super) static NODE: OpDef = OpDef { name: "onnx.node", ..OpDef::DEFAULT };

/// Why a fused op is not written as a fused operator.
enum Declined {
    Because(String),
    Failed(Diagnostic),
}

impl From<Diagnostic> for Declined {
    fn from(error: Diagnostic) -> Declined {
        Declined::Failed(error)
    }
}

impl From<String> for Declined {
    fn from(reason: String) -> Declined {
        Declined::Because(reason)
    }
}

fn decline<T>(reason: &str) -> Result<T, Declined> {
    Err(Declined::Because(reason.into()))
}

struct Selector<'s, 'f> {
    b: &'s mut Builder<'f>,
    fixed: &'s Fixed<'s>,
    uses: &'s FxHashMap<Value, usize>,
    opsets: &'s mut Opsets,
    for_onnx_runtime: bool,
    empty: Empty,
}

impl<'f> Prim<'f> for Selector<'_, 'f> {
    fn builder(&mut self) -> &mut Builder<'f> {
        self.b
    }
}

pub(super) fn select(
    function: &mut Function,
    fixed: &Fixed<'_>,
    opsets: &mut Opsets,
    for_onnx_runtime: bool,
    empty: Empty,
) -> Result<Report> {
    let uses = function.use_counts();
    let mut report = Report::default();
    let norms = function.all_ops().filter(|op| op.is(&nn::LAYER_NORM) || op.is(&nn::RMS_NORM));
    let normalised: HashSet<Value> = norms.map(|op| op.operands[0]).collect();
    function.sweep(|b, op| {
        let mut selector = Selector { b, fixed, uses: &uses, opsets, for_onnx_runtime, empty };
        if for_onnx_runtime
            && op.results.iter().any(|result| normalised.contains(result))
            && let Some(sum) = selector.residual(op)
        {
            return Ok(Some(sum).into());
        }
        let selected = match Declared::of(op.kind) {
            Some(declared) => selector.admit_function(declared, op).map(|()| None),
            None if op.kind.dialect() == nn::DIALECT.name => selector.fused(op).map(Some),
            None if op.kind.dialect() == quant::DIALECT.name => {
                return Ok(Some(selector.quantized(op)?).into());
            }
            None => return selector.primitive(op).map(Rewritten::from),
        };
        let result = match selected {
            Ok(result) => {
                *report.fused.entry(op.kind.short_name()).or_default() += 1;
                result
            }
            Err(Declined::Because(reason)) => {
                *report.expanded.entry((op.kind.short_name(), reason)).or_default() += 1;
                Some(selector.expansion(op)?)
            }
            Err(Declined::Failed(error)) => return Err(error),
        };
        Ok(result.into())
    })?;
    function.remove_dead_ops();
    Ok(report)
}

/// Drops what no output depends on. Standard operators have no effects, even where they are opaque. But a
/// guessed shape may have been used without its value, and is still to be checked.
pub(super) fn remove_unused(function: &mut Function) {
    let mut used: HashSet<Value> = function.body().yields.iter().copied().collect();
    let mut live = function.body().ops.clone();
    live.reverse();
    live.retain(|&id| {
        let op = &function[id];
        let may_have_effects =
            op.is(&prim::BIND) || op.is(&prim::OPAQUE) && !op.attrs.str("domain").is_empty();
        let is_live =
            may_have_effects || is_guessed(op) || op.results.iter().any(|result| used.contains(result));
        if is_live {
            used.extend(function.uses_within(op));
        }
        is_live
    });
    live.reverse();
    function[Function::BODY].ops = live;
    function.remove_dead_ops();
}

impl Selector<'_, '_> {
    fn fused(&mut self, op: &Operation) -> Result<Value, Declined> {
        let elem = self.b.elem(op.result());
        if elem == Elem::F64 && !op.is(&nn::SOFTMAX) {
            return decline("the operator's constants are f32, and the values are f64");
        }
        // ONNX Runtime has next to no kernels for bf16, and the op is computed in f32 in any case.
        let widen = |&x: &Value| if self.b.elem(x) == Elem::Bf16 { self.cast(x, Elem::F32) } else { Ok(x) };
        let op =
            Operation { operands: op.operands.iter().map(widen).collect::<Result<Values>>()?, ..op.clone() };
        let result = match op.kind {
            kind if kind == &nn::ATTENTION => self.attention(&op)?,
            kind if kind == &nn::POINTWISE_ATTENTION => return decline("Attention always has a softmax"),
            kind if kind == &nn::ROPE => self.rope(&op)?,
            kind if kind == &nn::SOFTMAX => self.softmax(op.operands[0], op.attrs.index("axis"))?,
            kind if kind == &nn::LAYER_NORM => self.norm("LayerNormalization", &op)?,
            kind if kind == &nn::RMS_NORM => self.norm("RMSNormalization", &op)?,
            _ => self.activation(&op)?,
        };
        Ok(self.cast(result, elem)?)
    }

    /// The primitives in it are selected like any others.
    fn expansion(&mut self, op: &Operation) -> Result<Value> {
        let Selector { fixed, uses, for_onnx_runtime, empty, .. } = *self;
        let mut nested = |b: &mut Builder<'_>, op: &Operation| {
            let mut selector = Selector { b, fixed, uses, opsets: self.opsets, for_onnx_runtime, empty };
            let is_last_axis_softmax =
                op.is(&nn::SOFTMAX) && op.attrs.axes()[0] + 1 == selector.b.rank(op.result());
            Ok(Rewritten::from(if is_last_axis_softmax {
                Some(norm::last_axis_softmax(selector.b, op.operands[0])?)
            } else if op.kind.is_composite() {
                Some(selector.expansion(op)?)
            } else {
                selector.primitive(op)?
            }))
        };
        match self.b.expand_with(op, &mut nested)? {
            Rewritten::With(results) if results.len() == 1 => Ok(results[0]),
            _ => Err(self.b.error(format!("{} has no ONNX form", op.kind.name))),
        }
    }

    /// A node whose result has the type of its first operand.
    fn node(&mut self, op_type: &str, operands: &[Value], attrs: Attrs) -> Value {
        let ty = self.b.ty(operands[0]);
        node(self.b, op_type, operands, attrs, ty)
    }

    /// The op of this kind that computes `value`.
    fn producer(&self, kind: OpKind, value: Value) -> Option<Operation> {
        self.b.function.producer(value).filter(|op| op.is(kind)).cloned()
    }

    /// The same, if nothing else needs that value.
    fn sole_producer(&self, kind: OpKind, value: Value) -> Option<Operation> {
        self.producer(kind, value)
            .filter(|_| self.uses.get(&value) == Some(&1) && !self.fixed.contains(value))
    }

    /// A reshape, of what `x` was reshaped from if it was.
    fn regrouped(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        self.reshape(self.producer(&prim::RESHAPE, x).map_or(x, |earlier| earlier.operands[0]), shape)
    }

    /// `x` with leading axes of size 1, up to `rank`.
    fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        let mut shape = self.b.shape(x);
        shape.insert_many(0, vec![Dim::ONE; rank - shape.len()]);
        self.regrouped(x, &shape)
    }

    /// `[batch, length, heads, width]`, if `x` is that with its heads moved ahead, and their number is fixed.
    fn tokens_first(&self, x: Value) -> Option<Value> {
        let op =
            self.producer(&prim::TRANSPOSE, x).filter(|op| op.attrs.indices("perm")[..] == SWAP_HEADS)?;
        self.has_fixed_heads(op.operands[0]).then(|| op.operands[0])
    }

    fn has_fixed_heads(&self, x: Value) -> bool {
        self.b.shape(x)[2..].iter().all(|size| size.as_constant() > Some(0))
    }

    /// `[batch, length, heads, width]` as `[batch, length, heads * width]`.
    fn join_heads(&mut self, x: Value) -> Result<Value> {
        let shape = self.b.shape(x);
        self.regrouped(x, &[shape[0].clone(), shape[1].clone(), &shape[2] * &shape[3]])
    }
}

/// Appends a [`NODE`] whose result has the type `ty`.
fn node(b: &mut Builder<'_>, op_type: &str, operands: &[Value], attrs: Attrs, ty: Type) -> Value {
    let op = Operation {
        kind: &NODE,
        operands: operands.into(),
        results: Values::new(),
        attrs: attrs.with("op_type", op_type),
        regions: smallvec![],
        loc: b.loc.clone(),
    };
    let op = b.function.append(b.region, op, smallvec![ty]);
    b.function[op].result()
}
