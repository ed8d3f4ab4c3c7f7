//! `RotaryEmbedding`, as ONNX and as ONNX Runtime define it.

use eggfuse_dialects::nn;
use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{Attrs, Diagnostic, Dim, Result, Value};

use super::{Node, Operator, op};

pub(super) const OPERATORS: &[Operator] = &[op("RotaryEmbedding", |n| {
    let [x, cos, sin] = n.inputs()?;
    rotate(n, x, [cos, sin], n.optional(3))
})];

/// The inputs come in another order, and a single position is that of the first token.
pub(super) fn contrib_rotary(n: &mut Node) -> Result<Value> {
    let [x, mut positions, cos, sin] = n.inputs()?;
    if n.flag("is_packed_batching", false)? || n.float("scale")?.is_some_and(|scale| scale != 1.0) {
        return Err(Diagnostic::unsupported("unsupported: packed batches, or a scale other than 1"));
    }
    if let [.., length, _] = &n.shape(x)[..]
        && n.rank(positions) < 2
    {
        let first = n.regrouped(positions, &[Dim::ONE, Dim::ONE])?;
        let steps = n.iota(length)?;
        positions = n.add(first, steps)?;
    }
    rotate(n, x, [cos, sin], Some(positions))
}

/// `x` is `[batch, heads, length, width]` or `[batch, length, heads * width]`. The tables have an entry for each pair.
fn rotate(n: &mut Node, x: Value, tables: [Value; 2], positions: Option<Value>) -> Result<Value> {
    let shape = n.shape(x);
    let is_interleaved = n.flag("interleaved", false)?;
    let pairs = n.shape(tables[0]).pop().ok_or("expected tables of rank 2 or 3, found a scalar")?;
    let (split, head_axis) = match (&shape[..], n.int("num_heads")?.unwrap_or(0)) {
        ([_, _, _, _], _) => (x, 1),
        ([batch, length, hidden], heads) => {
            let width = if heads == 0 { &pairs * 2 } else { hidden.floor_div(&heads.into()) };
            (n.regrouped(x, &[batch.clone(), length.clone(), hidden.floor_div(&width), width])?, 2)
        }
        _ => return Err(format!("expected an input of rank 3 or 4, found {}", n.ty(x)).into()),
    };
    let rotated = match n.int("rotary_embedding_dim")?.unwrap_or(0) {
        0 => n.shape(split)[3].clone(),
        width => width.into(),
    };
    let width = n.shape(split)[3].clone();
    if !rotated.is_at_most(&width) {
        n.fixed(&width)?;
    }
    let rotated = n.expect_equal("twice the tables' width", &(&pairs * 2), &rotated)?;
    let result = rotated_heads(n, (split, head_axis), tables, positions, (&rotated, is_interleaved))?;
    n.reshape(result, &shape)
}

/// `split` has its heads on `head_axis`, and the first `rotated` elements of each are turned.
pub(super) fn rotated_heads(
    n: &mut Node,
    (split, head_axis): (Value, usize),
    mut tables: [Value; 2],
    positions: Option<Value>,
    (rotated, is_interleaved): (&Dim, bool),
) -> Result<Value> {
    // `nn.rope` wants an entry for each element, so each pair's is doubled along a new axis.
    let pair_axis = if is_interleaved { 3 } else { 2 };
    for table in &mut tables {
        let rows = positions.map_or(Ok(*table), |positions| n.gather(*table, positions, 0))?;
        let [batch, length, _] = n.shape_of("the tables' rows", rows)?;
        let spaced = n.unsqueeze(rows, pair_axis)?;
        let doubled = n.broadcast(spaced, n.ty(spaced).with_dim(pair_axis, 2).shape())?;
        let full = n.regrouped(doubled, &[batch, length, rotated.clone()])?;
        let full = n.unsqueeze(full, head_axis)?;
        *table = n.fitted(full, n.ty(split).with_dim(3, rotated).shape())?;
    }
    let attrs = Attrs::default().with_flag("interleaved", is_interleaved);
    n.op(&nn::ROPE, &[split, tables[0], tables[1]], attrs)
}
