//! An attention as a call of its kernel: grouped heads become strides, and masks a score body.

use eggfuse_dialects::loops::kernels::{ATTENTION, PACKED_ATTENTION, POINTWISE_ATTENTION, SCORED_ATTENTION};
use eggfuse_dialects::loops::{Body, Inst, MAX_BATCH_RANK, MAX_BODY_NODES, Node, NodeId};
use eggfuse_dialects::nn::{self, Attended, Attention, packed};
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::{Dim, Elem, Function, OpKind, Operation, Result, Shape, Type, Value};
use rustc_hash::FxHashMap;

use super::Converter;
use super::kernels::kernel_call;
use super::operand::Operand;

pub(super) fn is_attention(kind: OpKind) -> bool {
    nn::ATTENTIONS.contains(&kind) || kind == &nn::PACKED_ATTENTION
}

/// Whether the kernel can compute this attention. Grouped heads take one more batch axis, and so do sequences.
pub(super) fn suits_kernel(function: &Function, op: &Operation) -> bool {
    let result = function.ty(op.result());
    let fits = |scoring: Function| scoring.all_ops().count() + op.operands.len() <= MAX_BODY_NODES;
    result.elem().widened() == Elem::F32
        && result.rank() - 2 + usize::from(op.is(&nn::PACKED_ATTENTION)) < MAX_BATCH_RANK
        && scoring(function, op).is_ok_and(fits)
}

/// [`Attention::scoring`], in primitives.
fn scoring(function: &Function, op: &Operation) -> Result<Function> {
    let mut scoring =
        Attention::of(&op.attrs).scoring(&function.types(&without_presence(op, &op.operands).0))?;
    scoring.sweep(|b, op| b.expand(op, &|_, _| false))?;
    scoring.remove_dead_ops();
    Ok(scoring)
}

/// What stands for the operands of an ordinary attention, and for those that only a packed one has.
fn without_presence<T: Clone>(op: &Operation, operands: &[T]) -> (Vec<T>, Vec<T>) {
    let mut operands = operands.to_vec();
    let presence =
        operands.drain(if op.is(&nn::PACKED_ATTENTION) { packed::PRESENCE } else { 0..0 }).collect();
    (operands, presence)
}

impl Converter<'_> {
    pub(super) fn attention(&mut self, op: &Operation, inputs: &[Operand], ty: &Type) -> Result<Operand> {
        let (batch, rank, attention) = (&ty.shape()[..ty.rank() - 2], ty.rank(), Attention::of(&op.attrs));
        let result = self.kernel_result(op, &ty.with_elem(Elem::F32));
        let (inputs, presence) = without_presence(op, inputs);
        let Attended { q, k, v, sink, .. } = Attended::of(&inputs, &attention);
        let scores: Shape = match &presence[..] {
            [queries, keys] => {
                batch.iter().chain(queries.shape()).chain(&keys.shape()[1..]).cloned().collect()
            }
            _ => ty.with_dim(rank - 1, &k.shape()[rank - 2]).shape().into(),
        };
        let groups = Groups::of(batch, &k);
        let mut views = vec![groups.spread(&result)];
        views.extend([q, k, v].iter().map(|x| groups.spread(&self.dense_rows(x))));
        views.extend(presence.iter().map(|flags| self.dense_rows(flags)));
        let column = [&scores[..scores.len() - 1], &[Dim::ONE]].concat();
        views.extend(sink.map(|sink| groups.spread(&self.dense_rows(&sink.broadcast(&column)))));
        let def = match op.kind {
            kind if kind == &nn::POINTWISE_ATTENTION => &POINTWISE_ATTENTION,
            kind if kind == &nn::PACKED_ATTENTION => &PACKED_ATTENTION,
            _ if inputs.len() > 3 || attention.score.is_some() => &SCORED_ATTENTION,
            _ => &ATTENTION,
        };
        let mut call = kernel_call(def, Attention { score: None, ..attention }.attrs(), &views);
        if def.has_score() {
            let at_each_score = |x: &Operand| groups.spread(&x.broadcast(&scores));
            let more: Vec<Operand> = inputs[3..].iter().map(at_each_score).collect();
            call.score = Some(score_body(&scoring(self.function, op)?, &more)?);
        }
        self.push_kernel(call);
        Ok(self.narrowed(result, ty))
    }
}

/// `more` are the operands after `v`.
fn score_body(scoring: &Function, more: &[Operand]) -> Result<Body> {
    let (mut body, params) = (Body::default(), &scoring.body().args);
    let mut nodes =
        FxHashMap::<Value, NodeId>::from_iter([(params[0], body.push(Elem::F32, Inst::Accumulator(0)))]);
    nodes.extend(params[3..].iter().zip(more).map(|(&param, x)| (param, x.load(&mut body))));
    for op in scoring.all_ops() {
        let (x, ty) = (|at: usize| nodes[&op.operands[at]], scoring.ty(op.result()));
        let node = match (Unary::of(op.kind), Binary::of(op.kind)) {
            (Some(unary), _) => body.push(ty.elem(), Inst::Unary(unary, x(0))),
            (_, Some(binary)) => super::nests::binary(&mut body, binary, [x(0), x(1)], ty.elem()),
            _ if op.is(&prim::SELECT) => body.push(ty.elem(), Inst::Select(x(0), x(1), x(2))),
            _ => body.add(Node::constant(ty.elem(), prim::constant_value(&op.attrs, ty)?.get(0))),
        };
        nodes.insert(op.result(), node);
    }
    body.result = Some(nodes[&scoring.body().yields[0]]);
    Ok(body.rebuild(|body, node| Some(body.add(node))).expect("every node is placed"))
}

/// An attention's batch axes, with the heads split in two where query heads share a key head.
struct Groups {
    batch: Shape,
    key_heads: Option<Dim>,
}

impl Groups {
    fn of(batch: &[Dim], k: &Operand) -> Groups {
        let unsplit = Groups { batch: batch.into(), key_heads: None };
        let Some((heads, outer)) = batch.split_last() else { return unsplit };
        let key_heads = &k.shape()[outer.len()];
        if *key_heads == 1 || key_heads == heads {
            return unsplit;
        }
        let Some(group) = heads.exact_div(key_heads) else { return unsplit };
        let batch = outer.iter().cloned().chain([key_heads.clone(), group]).collect();
        Groups { batch, key_heads: Some(key_heads.clone()) }
    }

    /// `x` over all of the batch axes.
    fn spread(&self, x: &Operand) -> Operand {
        let Some(key_heads) = &self.key_heads else {
            return x.broadcast(&[&self.batch[..], &x.shape()[self.batch.len()..]].concat());
        };
        let axis = self.batch.len() - 2;
        let mut access = x.access.clone();
        if x.shape()[axis] == *key_heads {
            access.strides.insert(axis + 1, Dim::ZERO);
        } else {
            access.strides.insert(axis, &x.access.strides[axis] * &self.batch[axis + 1]);
        }
        x.through(access, &[&self.batch[..], &x.shape()[axis + 1..]].concat())
    }
}
