//! What an attention adds to its scores, as far as that is known before any product.

use eggfuse_dialects::nn::{self, Attended, Attention};
use eggfuse_dialects::prim::{self, Binary, Prim};
use eggfuse_dialects::shapes::with_rank;
use eggfuse_ir::{Builder, Elem, Function, Operation, Result, Value, Values};
use rustc_hash::FxHashMap;

use super::tokens::Tokens;
use crate::constants::splat;
use crate::demand::origins::Origins;

/// How many ops of a score are looked into.
const MAX_VISITS: usize = 64;

/// For the result of each attention whose keys an input may hide: what its masks add to each score, in f32. Whatever
/// comes from activations, like the product itself, is taken to be small beside what hides a key.
pub(super) type Masks = FxHashMap<Value, Value>;

pub(super) fn spell_out(function: &mut Function, origins: &mut Origins) -> Result<Masks> {
    let attentions: Vec<Operation> =
        function.ops(Function::BODY).filter(|op| op.is(&nn::ATTENTION)).cloned().collect();
    let (mut masks, mut known) = (Masks::default(), FxHashMap::default());
    for op in attentions {
        let (attention, b) = (Attention::of(&op.attrs), &mut Builder::new(function));
        b.loc = op.loc.clone();
        let Attended { bias, keep, read, .. } = Attended::of(&op.operands, &attention);
        let key = (bias, keep, read, op.attrs.get("score").cloned());
        if !known.contains_key(&key) {
            let wide =
                op.operands.iter().map(|&x| b.cast(x, b.elem(x).widened())).collect::<Result<Values>>()?;
            let product = b.scalar(b.elem(wide[0]), 0.0)?;
            origins.set_heavy(product);
            let scores = attention.scores(b, product, &Attended::of(&wide, &attention))?;
            origins.update(b.function);
            known.insert(key.clone(), level(b, origins, scores, &mut { MAX_VISITS })?);
            origins.update(b.function);
        }
        let mask = known[&key];
        if origins.is_varying(mask) && b.shape(mask).last().is_some_and(|keys| *keys != 1) {
            masks.insert(op.result(), mask);
        }
    }
    Ok(masks)
}

/// `score` with 0 for each heavy term.
fn level(b: &mut Builder<'_>, origins: &Origins, score: Value, visits: &mut usize) -> Result<Value> {
    if !origins.is_heavy(score) {
        return b.cast(score, Elem::F32);
    }
    *visits = visits.saturating_sub(1);
    let Some(op) = b.function.producer(score).filter(|_| *visits > 0).cloned() else {
        return b.scalar(Elem::F32, 0.0);
    };
    let is_number = |x: &Value| splat(b.function, *x).is_some() && !origins.is_heavy(*x);
    let is_linear = match (Binary::of(op.kind), &op.operands[..]) {
        (Some(Binary::Add | Binary::Sub), _) => true,
        (Some(Binary::Mul), operands) => operands.iter().any(is_number),
        (Some(Binary::Div), operands) => is_number(&operands[1]),
        (_, &[x]) if op.is(&prim::BROADCAST) || (op.is(&prim::CAST) && b.elem(x).is_float()) => {
            return level(b, origins, x, visits);
        }
        (_, &[condition, x, y]) if op.is(&prim::SELECT) && !origins.is_heavy(condition) => {
            let [x, y] = [level(b, origins, x, visits)?, level(b, origins, y, visits)?];
            return b.select(condition, x, y);
        }
        _ => false,
    };
    if !is_linear {
        return b.scalar(Elem::F32, 0.0);
    }
    let operands = op.operands.iter().map(|&x| level(b, origins, x, visits)).collect::<Result<Values>>()?;
    b.op(op.kind, &operands, op.attrs)
}

/// `x`, which broadcasts to the scores of an attention of this `rank`, with one more axis for the sequences, just
/// before that of the queries. `keys` says on which leading axis they were.
pub(super) fn sequences_apart(b: &mut Builder<'_>, x: Value, rank: usize, keys: &Tokens) -> Result<Value> {
    let mut shape = with_rank(&b.shape(x), rank);
    let varying = keys.sequence.as_ref().filter(|sequence| shape[sequence.axis] != 1);
    let Some(sequence) = varying else {
        shape.insert(rank - 2, 1.into());
        return b.reshape(x, &shape);
    };
    shape[sequence.axis] = shape[sequence.axis].floor_div(&sequence.size);
    shape.insert(sequence.axis, sequence.size.clone());
    b.reshape(x, &shape).and_then(|split| b.move_axis(split, sequence.axis, rank - 2))
}
