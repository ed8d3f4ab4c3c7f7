//! Spellings that only users' patterns need: what a fused op means, so that a pattern can match a part of it or more
//! than it, and a clamp with its bounds the other way round.

use egg::Id;
use eggfuse_dialects::prim::Binary;
use eggfuse_dialects::{nn, quant};
use eggfuse_ir::{Function, OpKind, Value};
use rustc_hash::FxHashMap;

use crate::fusion::graph::{Graph, Node, Op, Operands};

/// A softmax expands to the softmax of something else, without end. The parts of attention and RoPE are layouts
/// that no pattern would spell alike, and so are those of a product with blocks.
pub(in crate::fusion) fn is_expanded(kind: OpKind) -> bool {
    let is_open = kind.is_composite()
        && ![
            &nn::SOFTMAX,
            &nn::ATTENTION,
            &nn::POINTWISE_ATTENTION,
            &nn::ROPE,
            &quant::WEIGHT_MATMUL,
            &quant::DECODE,
            &quant::BLOCK_MATMUL,
        ]
        .contains(&kind);
    is_open || matches!(Binary::of(kind), Some(Binary::Min | Binary::Max))
}

pub(in crate::fusion) fn expand(g: &mut Graph, node: &Node) -> Option<Id> {
    match node.binary() {
        Some(Binary::Min) => swapped_clamp(g, node, [Binary::Min, Binary::Max]),
        Some(_) => swapped_clamp(g, node, [Binary::Max, Binary::Min]),
        None => meaning(g, node),
    }
}

fn swapped_clamp(g: &mut Graph, node: &Node, [outer, inner]: [Binary; 2]) -> Option<Id> {
    let (clamped, last) = g.beside_number(node)?;
    let (x, first) = g.beside_number(g.as_op(clamped, inner.kind())?)?;
    let is_ordered = if outer == Binary::Min { first < last } else { last < first };
    let x = g.binary_scalar(outer, is_ordered.then_some(x)?, last)?;
    g.binary_scalar(inner, x, first)
}

fn meaning(g: &mut Graph, node: &Node) -> Option<Id> {
    // One that was found has its spelling beside it already. And its body may have another instance of it inside.
    if node.kind.is_declared()
        && g.nodes(g.egraph.lookup(node.clone())?).iter().any(|own| !own.kind.is_declared())
    {
        return None;
    }
    let types = Vec::from_iter(node.operands.iter().map(|&x| g.ty(x).clone()));
    let function = node.kind.expansion(&types, &node.attrs).ok()?;
    function.all_ops().all(|op| op.results.len() == 1 && op.regions.is_empty()).then_some(())?;
    let mut classes: FxHashMap<Value, Id> =
        function.body().args.iter().copied().zip(node.operands.iter().copied()).collect();
    for op in function.ops(Function::BODY) {
        let operands: Operands = op.operands.iter().map(|x| classes[x]).collect();
        let own = Op { kind: op.kind, attrs: op.attrs.clone(), ty: function.ty(op.result()).clone() };
        classes.insert(op.result(), g.insert(Node::new(own, &operands)));
    }
    Some(classes[&function.body().yields[0]])
}
