//! ONNX Runtime's `Attention` and `MultiHeadAttention`.

use eggfuse_dialects::prim::{Binary, Prim};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Value};

use super::Node;
use super::attention::{Heads, join_heads, split_heads};
use super::reduce::without_axes;
use super::slicing::split_into;

/// Attention with its input projections.
pub(super) fn projected_attention(n: &mut Node) -> Result<Vec<Value>> {
    let [x, weight] = n.inputs()?;
    n.shape_of::<2>("the weights", weight)?;
    let projected = n.matmul(x, weight).and_then(|product| n.biased(product, n.optional(2)))?;
    attend_to_projections(n, projected, [3, 4, 5].map(|index| n.optional(index)))
}

/// `projected` holds the queries, keys and values side by side. `past` holds the keys and the values in one tensor.
pub(super) fn attend_to_projections(
    n: &mut Node,
    projected: Value,
    [mask, past, bias]: [Option<Value>; 3],
) -> Result<Vec<Value>> {
    if n.flag("do_rotary", false)? || n.flag("past_present_share_buffer", false)? {
        return Err(Diagnostic::unsupported("unsupported: `do_rotary` or `past_present_share_buffer`"));
    }
    let [_, _, columns] = n.shape_of("the projected input", projected)?;
    let widths = match n.ints("qkv_hidden_sizes")? {
        Some(&[q, k, v]) => [q, k, v].map(Dim::from),
        Some(other) => return Err(format!("expected three `qkv_hidden_sizes`, found {other:?}").into()),
        None => [(); 3].map(|()| columns.floor_div(&3.into())),
    };
    let parts = split_into(n, projected, n.rank(projected) - 1, &widths)?;
    let [q, k, v] = [0, 1, 2].map(|index| split_heads(n, parts[index], n.required_int("num_heads")?));
    let cache = past.map(|past| unstacked(n, past, 0, 2)).transpose()?;
    let cache = [0, 1].map(|index| cache.as_ref().map(|halves| halves[index]));
    let mut heads = Heads::new(n, [q?, k?, v?], cache)?;
    let mut results = vec![attend(n, &mut heads, mask, bias)?];
    if n.wants(1) {
        let halves = [n.unsqueeze(heads.k, 0)?, n.unsqueeze(heads.v, 0)?];
        results.push(n.concat(&halves, 0)?);
    }
    Ok(results)
}

pub(super) fn multi_head_attention(n: &mut Node) -> Result<Vec<Value>> {
    let query = n.input(0)?;
    let count = n.required_int("num_heads")?;
    let mut inputs = match (n.optional(1), n.optional(2)) {
        (Some(key), Some(value)) => vec![query, key, value],
        (Some(packed), None) => [vec![query], unpacked(n, packed, 2)?].concat(),
        (None, _) => unpacked(n, query, 3)?,
    };
    // Keys and values of rank 4 come from a cache, where their bias was added already.
    let widths: Vec<Dim> = inputs
        .iter()
        .map(|&x| match &n.shape(x)[..] {
            [_, heads, _, width] => heads * width,
            shape => shape.last().cloned().unwrap_or(Dim::ONE),
        })
        .collect();
    let biases = n.optional(3).map(|bias| {
        let bias = n.expect_shape("the bias's shape", bias, &[widths.iter().sum()])?;
        split_into(n, bias, 0, &widths)
    });
    let biases = biases.transpose()?;
    for (index, x) in inputs.iter_mut().enumerate() {
        if n.rank(*x) != 4 {
            let biased = n.biased(*x, biases.as_ref().map(|biases| biases[index]))?;
            *x = split_heads(n, biased, count)?;
        }
    }
    let mut heads = Heads::new(n, [inputs[0], inputs[1], inputs[2]], [n.optional(6), n.optional(7)])?;
    Ok(vec![attend(n, &mut heads, n.optional(4), n.optional(5))?, heads.k, heads.v])
}

/// The `count` tensors that are stacked along `axis`.
fn unstacked(n: &mut Node, x: Value, axis: usize, count: usize) -> Result<Vec<Value>> {
    let shape = without_axes(&n.shape_of::<5>("a stack of queries, keys or values", x)?, &[axis]);
    split_into(n, x, axis, &vec![Dim::ONE; count])?.into_iter().map(|part| n.reshape(part, &shape)).collect()
}

/// `[batch, length, heads, count, width]` as `count` tensors whose heads are joined.
fn unpacked(n: &mut Node, x: Value, count: usize) -> Result<Vec<Value>> {
    let [batch, length, heads, _, width] = n.shape_of("a packed input", x)?;
    let shape = [batch, length, heads * width];
    unstacked(n, x, 3, count)?.into_iter().map(|part| n.reshape(part, &shape)).collect()
}

fn attend(n: &mut Node, heads: &mut Heads, mask: Option<Value>, bias: Option<Value>) -> Result<Value> {
    let penalty = n.float("mask_filter_value")?.unwrap_or(-10000.0);
    if let Some(mask) = mask {
        let visible = visible_keys(n, heads, mask)?;
        heads.mask(n, visible, penalty)?;
    }
    if let Some(bias) = bias {
        heads.add_bias(n, bias)?;
    }
    if n.flag("unidirectional", false)? {
        n.expect_equal("the number of new keys", &(&heads.scores[3] - &heads.past), &heads.scores[2])?;
        heads.causal = Some(heads.past.clone());
    }
    let scale = heads.contrib_scale(n)?;
    heads.attend(n, scale, None).and_then(|result| join_heads(n, result))
}

/// A mask is positive at the visible keys. As a vector it holds where each row ends, and perhaps where each starts.
fn visible_keys(n: &mut Node, heads: &Heads, mask: Value) -> Result<Value> {
    let batch = &heads.scores[0];
    let key = n.coordinate(&heads.scores, 3)?;
    let shape = match &n.shape(mask)[..] {
        [length] if *length == batch * 2 => {
            let ends = n.slice(mask, 0, 0, batch)?;
            let starts = n.slice(mask, 0, batch, batch)?;
            let ends = heads.per_batch(n, ends)?;
            let starts = heads.per_batch(n, starts)?;
            let has_started = n.binary(Binary::Le, starts, key)?;
            let has_not_ended = n.binary(Binary::Lt, key, ends)?;
            return n.binary(Binary::And, has_started, has_not_ended);
        }
        [_] => return heads.per_batch(n, mask).and_then(|ends| n.binary(Binary::Lt, key, ends)),
        [batch, keys] => [batch.clone(), Dim::ONE, Dim::ONE, keys.clone()],
        [batch, queries, keys] => [batch.clone(), Dim::ONE, queries.clone(), keys.clone()],
        _ => {
            return Err(Diagnostic::unsupported(format!(
                "unsupported mask {}: expected a rank from 1 to 3",
                n.ty(mask)
            )));
        }
    };
    let mask = n.reshape(mask, &shape)?;
    let zero = n.scalar(Elem::I32, 0)?;
    n.binary(Binary::Lt, zero, mask)
}
