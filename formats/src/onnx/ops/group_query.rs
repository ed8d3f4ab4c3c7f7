//! ONNX Runtime's `GroupQueryAttention`, in which each row of the batch has its own place in the cache.

use eggfuse_dialects::nn::ZeroRows;
use eggfuse_dialects::prim::{self, Binary, Prim};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Value, attrs};

use super::Node;
use super::attention::{Heads, join_heads, split_heads};
use super::rotary::rotated_heads;
use super::slicing::{padded, split_into};

pub(super) fn group_query_attention(n: &mut Node) -> Result<Vec<Value>> {
    if n.flag("sliding_window_cache", false)? || n.int("qk_output")?.unwrap_or(0) != 0 {
        return Err(Diagnostic::unsupported("unsupported: `sliding_window_cache` or `qk_output`"));
    }
    let [mut q, mut k, v] = projections(n)?;
    let [batch, _, queries, _] = n.shape_of("the queries", q)?;
    n.expect_equal("the number of new keys", &n.shape(k)[2], &queries)?;
    // As `[batch, 1]`. A first prompt may be padded, and then has fewer valid keys than queries.
    let last = n.regrouped(n.input(5)?, &[batch, Dim::ONE]).and_then(|last| n.cast(last, Elem::I64))?;
    let (valid, new) = (n.binary_scalar(Binary::Add, last, 1)?, n.dim(Elem::I64, &queries)?);
    let past = n.sub(valid, new).and_then(|past| n.binary_scalar(Binary::Max, past, 0))?;
    let places = n.iota(&queries).and_then(|steps| n.add(past, steps))?;

    let (is_interleaved, tables) = (n.flag("rotary_interleaved", false)?, [n.optional(7), n.optional(8)]);
    let given_positions = n.optional(9);
    if n.flag("do_rotary", false)? {
        let [Some(cos), Some(sin)] = tables else {
            return Err("expected both tables for `do_rotary`".into());
        };
        let [_, pairs] = n.shape_of("the cosines", cos)?;
        let positions = given_positions.unwrap_or(places);
        for x in [&mut q, &mut k] {
            *x = rotated_heads(n, (*x, 1), [cos, sin], Some(positions), (&(&pairs * 2), is_interleaved))?;
        }
    }
    let total = n.dim_of(n.input(6)?)?;
    let present = [cached(n, n.optional(3), k, past, &total)?, cached(n, n.optional(4), v, past, &total)?];

    let [keys, values] = present.map(|cache| n.slice(cache, 2, 0, &total));
    let mut heads = Heads::new(n, [q, keys?, values?], [None; 2])?;
    limit_positions(n, &mut heads, places, valid)?;
    if let Some(bias) = n.optional(10) {
        heads.add_bias(n, bias)?;
    }
    heads.cap = n.float("softcap")?.unwrap_or(0.0).max(0.0);
    heads.sink = match (n.optional(11), n.int("smooth_softmax")? == Some(1)) {
        (Some(sinks), _) => Some(n.regrouped(sinks, &[heads.scores[1].clone(), Dim::ONE, Dim::ONE])?),
        (None, is_smooth) => is_smooth.then(|| n.scalar_like(q, 0.0)).transpose()?,
    };
    let scale = heads.contrib_scale(n)?;
    let result = heads.attend(n, scale, Some(ZeroRows::Masked))?;
    Ok(vec![join_heads(n, result)?, present[0], present[1]])
}

/// The queries, keys and values, each with its heads apart.
fn projections(n: &mut Node) -> Result<[Value; 3]> {
    let (query, shared) = (n.input(0)?, n.required_int("kv_num_heads")?);
    let counts = [n.required_int("num_heads")?, shared, shared];
    let joined = match (n.optional(1), n.optional(2)) {
        (Some(key), Some(value)) => vec![query, key, value],
        (None, None) => {
            let [_, _, packed] = n.shape_of("the packed input", query)?;
            let width = packed.floor_div(&counts.iter().map(|&count| Dim::from(count)).sum());
            split_into(n, query, 2, &counts.map(|count| &width * count))?
        }
        _ => return Err("expected both keys and values, or neither".into()),
    };
    let [q, k, v] = [0, 1, 2].map(|at| split_heads(n, joined[at], counts[at]));
    Ok([q?, k?, v?])
}

/// The cache with `new` written after each row's `past` tokens, and zeros from there on. It keeps its length, unless
/// that is less than `total`.
fn cached(n: &mut Node, cache: Option<Value>, new: Value, past: Value, total: &Dim) -> Result<Value> {
    let [batch, heads, added, width] = n.shape_of("the new keys or values", new)?;
    let held =
        cache.map_or(Ok(Dim::ZERO), |cache| n.shape_of("the cache", cache).map(|[_, _, held, _]| held))?;
    let shape = |length: &Dim| [batch.clone(), heads.clone(), length.clone(), width.clone()];
    let cache = cache.map(|cache| n.expect_shape("the cache's shape", cache, &shape(&held))).transpose()?;
    let (length, zero) = (held.maximum(total), n.scalar_like(new, 0.0)?);
    n.expect_at_most("the number of new tokens", &added, total)?;
    let room = held.minimum(&(total - &added)) + 1;
    let past =
        n.op(&prim::CHECK_INDEX, &[past], attrs! { size: room }).and_then(|past| n.unsqueeze(past, 2))?;

    // Each row of the result is one of these: those of the cache, the new ones, and one of zeros.
    let new = padded(n, new, 2, [&Dim::ZERO, &Dim::ONE], zero)?;
    let sources = n.concat(&Vec::from_iter(cache.into_iter().chain([new])), 2)?;
    let (place, count) = (n.iota(&length)?, &held + &added + 1);
    let [first_new, zeros] = [&held, &(&held + &added)].map(|index| n.dim(Elem::I64, index));
    let later = n.sub(place, past).and_then(|steps| n.add(steps, first_new?))?;
    let (is_old, later) = (n.binary(Binary::Lt, place, past)?, n.binary(Binary::Min, later, zeros?)?);
    let row = n.select(is_old, place, later)?;
    let matrices =
        n.iota(&batch * &heads).and_then(|all| n.reshape(all, &[batch.clone(), heads.clone(), Dim::ONE]))?;
    let first = n.dim(Elem::I64, &count).and_then(|count| n.mul(matrices, count))?;
    let (rows, index) = (n.reshape(sources, &[&batch * &heads * count, width.clone()])?, n.add(first, row)?);
    n.gather(rows, index, 0)
}

/// Hides the keys that causality, the window or the count of `valid` keys rules out.
fn limit_positions(n: &mut Node, heads: &mut Heads, places: Value, valid: Value) -> Result<()> {
    let [batch, _, queries, _] = heads.scores.clone();
    let (key, valid) = (n.coordinate(&heads.scores, 3)?, heads.per_batch(n, valid)?);
    let place = n.reshape(places, &[batch, Dim::ONE, queries, Dim::ONE])?;
    let mut conditions = Vec::new();
    if n.flag("causal", true)? {
        conditions.push(n.binary(Binary::Le, key, place)?);
    }
    if let Some(window) = n.int("local_window_size")?.filter(|&window| window >= 0) {
        let before = n.binary_scalar(Binary::Sub, place, window)?;
        conditions.push(n.binary(Binary::Lt, before, key)?);
    }
    let is_valid = n.binary(Binary::Lt, key, valid)?;
    let visible = conditions.into_iter().try_fold(is_valid, |all, own| n.binary(Binary::And, all, own))?;
    heads.mask(n, visible, f64::NEG_INFINITY)
}
