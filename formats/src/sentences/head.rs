//! The ops from a backbone's output to a text's vector or score.

use eggfuse_dialects::prim::{Binary, Prim, Reduction};
use eggfuse_ir::{Builder, Dim, Elem, Function, Location, Result, Type, Value};

use super::recipe::{Pooling, Recipe, Step};
use crate::checkpoint::{ATTENTION_MASK, Layers, Shards, activate, last_token};

/// An input that a model has if its pooling leaves out the prompt: how many tokens that has.
pub const PROMPT_LENGTH: &str = "prompt_length";

/// An output of rank 2 has been pooled already.
pub(super) fn pool(function: &mut Function, recipe: &Recipe) -> Result<()> {
    let at = function
        .params
        .iter()
        .position(|param| &*param.name == ATTENTION_MASK)
        .expect("a backbone has a mask");
    let (mask, states) = (function.body().args[at], function.body().yields[0]);
    let b = &mut Builder { loc: Location::Node("pooling".into()), ..Builder::new(function) };
    let mut x = b.cast(states, Elem::F32)?;
    if b.rank(x) == 3 {
        if b.shape(x)[..2] != b.shape(mask)[..] {
            return Err(format!(
                "expected hidden states for each token of {}, found {}",
                b.ty(mask),
                b.ty(x)
            )
            .into());
        }
        let skipped =
            (!recipe.pools_prompt).then(|| b.function.add_param(PROMPT_LENGTH, Type::tensor(Elem::I64, [1])));
        let mask = b.cast(mask, Elem::I64)?;
        let parts = recipe.poolings.iter().map(|&pooling| pooled(b, x, mask, skipped, pooling));
        x = parts.collect::<Result<Vec<_>>>().and_then(|parts| b.concat(&parts, 1))?;
        x = recipe.steps.iter().try_fold(x, |x, step| follow(b, x, step))?;
    }
    function[Function::BODY].yields[0] = x;
    Ok(())
}

pub(super) fn score(function: &mut Function, recipe: &Recipe) -> Result<()> {
    let logits = function.body().yields[0];
    let b = &mut Builder { loc: Location::Node("score".into()), ..Builder::new(function) };
    if b.shape(logits)[1] != 1 {
        return Err(
            format!("expected a classifier with one label, found {} labels", b.shape(logits)[1]).into()
        );
    }
    let scores = b.cast(logits, Elem::F32).and_then(|logits| activate(b, logits, recipe.activation))?;
    function[Function::BODY].yields[0] = scores;
    Ok(())
}

/// `mask` has its padding on the right. The first `skipped` tokens do not count.
fn pooled(
    b: &mut Builder<'_>,
    x: Value,
    mask: Value,
    skipped: Option<Value>,
    pooling: Pooling,
) -> Result<Value> {
    let shape = b.shape(x);
    let (positions, mut counts) = (b.iota(&shape[1])?, b.cast(mask, Elem::Bool)?);
    if let Some(skipped) = skipped {
        counts = b
            .binary(Binary::Le, skipped, positions)
            .and_then(|is_text| b.binary(Binary::And, counts, is_text))?;
    }
    let counts = b.unsqueeze(counts, 2)?;
    let row = match (pooling, skipped) {
        (Pooling::Last, _) => return last_token(b, x, mask),
        (Pooling::First, None) => b.slice(x, 1, 0, 1)?,
        (Pooling::First, Some(skipped)) => {
            let last = b.dims(&[], &[&shape[1] - 1])?;
            b.binary(Binary::Min, skipped, last).and_then(|first| b.gather(x, first, 1))?
        }
        (Pooling::Max, _) => {
            let never = b.scalar(Elem::F32, f64::NEG_INFINITY)?;
            b.select(counts, x, never).and_then(|counted| b.reduce(Reduction::Max, counted, &[1]))?
        }
        (Pooling::Mean | Pooling::RootMean | Pooling::WeightedMean, _) => {
            let mut weights = b.cast(counts, Elem::F32)?;
            if pooling == Pooling::WeightedMean {
                let ranks =
                    b.binary_scalar(Binary::Add, positions, 1).and_then(|ranks| b.cast(ranks, Elem::F32))?;
                weights = b.unsqueeze(ranks, 1).and_then(|ranks| b.mul(weights, ranks))?;
            }
            let sum = b.mul(x, weights).and_then(|weighted| b.reduce(Reduction::Sum, weighted, &[1]))?;
            let total = b
                .reduce(Reduction::Sum, weights, &[1])
                .and_then(|total| b.binary_scalar(Binary::Max, total, 1e-9))?;
            let divisor = if pooling == Pooling::RootMean { b.sqrt(total)? } else { total };
            b.div(sum, divisor)?
        }
    };
    b.reshape(row, &[shape[0].clone(), shape[2].clone()])
}

fn follow(b: &mut Builder<'_>, x: Value, step: &Step) -> Result<Value> {
    let &Step::Dense { ref folder, sizes, has_bias, has_residual, activation } = step else {
        b.loc = Location::Node("normalize".into());
        let squares = b.mul(x, x).and_then(|squares| b.reduce(Reduction::Sum, squares, &[1]))?;
        let length = b.sqrt(squares).and_then(|length| b.binary_scalar(Binary::Max, length, 1e-12))?;
        return b.div(x, length);
    };
    if b.shape(x)[1] != Dim::from(sizes[1]) {
        let (folder, found) = (folder.display(), &b.shape(x)[1]);
        return Err(format!("{folder}: expected in_features to be {found}, found {}", sizes[1]).into());
    }
    let shards = Shards::open(folder)?;
    let mut layers = Layers::new(b.function, &shards);
    let y =
        layers.linear(x, "linear", sizes, has_bias).and_then(|y| activate(&mut layers.b, y, activation))?;
    if !has_residual {
        return Ok(y);
    }
    let residual = if sizes[0] == sizes[1] { x } else { layers.linear(x, "residual", sizes, false)? };
    layers.b.add(y, residual)
}
