//! Padding that a caller does not want, although it is part of an output.

use eggfuse_dialects::prim::{Binary, Prim};
use eggfuse_ir::{Builder, Dim, Elem, Function, Result, Shape, Value};
use rustc_hash::FxHashSet;

use super::Survey;
use super::live::Live;
use super::readers::{Reader, Rows, Search};
use super::tokens::{Space, Tokens, Variation};

/// Makes each output 0 at the tokens that the attentions' masks hide from every query, so that nothing depends on
/// those. Says whether any output has such tokens.
pub fn zero_padding(function: &mut Function) -> Result<bool> {
    let Survey { function: mut zeroed, origins, masks } = Survey::of(function)?;
    let (outputs, mut has_padding) = (function.body().yields.clone(), false);
    for space in Space::candidates(function) {
        let search = Search { function: &zeroed, space: &space, origins: &origins, masks: &masks };
        let mut attentions: Vec<(Value, Reader)> = Vec::new();
        for op in function
            .ops(Function::BODY)
            .filter(|op| op.results.iter().any(|result| masks.contains_key(result)))
        {
            let shape = function.ty(op.result()).shape();
            let queries = space.along(&shape[..shape.len() - 1], shape.len() - 2);
            attentions.extend(search.reader(op, queries.as_ref()).map(|reader| (op.result(), reader)));
        }
        let known = token_values(function, &attentions);
        let is_free =
            |at: &usize| function.outputs[*at].tied.is_none() && function.ty(outputs[*at]).is_tensor();
        let find = |at: usize| {
            let is_real =
                |tokens: &Tokens| !rows_behind(function, [(outputs[at], tokens.clone())]).is_disjoint(&known);
            Some((at, space.within(function.ty(outputs[at]).shape()).find(is_real)?))
        };
        let padded: Vec<_> = (0..outputs.len()).filter(is_free).filter_map(find).collect();
        let b = &mut Builder::new(&mut zeroed);
        let visible = visible(b, &space, &attentions)?;
        for (at, tokens) in padded {
            let output = b.function.body().yields[at];
            let (flags, zero) =
                (flags_for(b, visible, &tokens, &b.shape(output))?, b.scalar(b.elem(output), 0)?);
            b.function[Function::BODY].yields[at] = b.select(flags, output, zero)?;
            has_padding = true;
        }
    }
    zeroed.remove_dead_ops();
    *function = zeroed;
    Ok(has_padding)
}

/// The values that certainly have a row for each token: what the attentions read and give.
fn token_values(function: &Function, attentions: &[(Value, Reader)]) -> FxHashSet<(Value, Tokens)> {
    let mut seeds = Vec::new();
    for (result, reader) in attentions {
        let op = function.producer(*result).expect("a reader is an op");
        for (at, tokens) in &reader.operands {
            seeds.push((op.operands[*at], tokens.clone()));
            seeds.extend((*at == 0).then(|| (*result, tokens.clone())));
        }
    }
    rows_behind(function, seeds)
}

/// These values, and those from which they are computed token by token.
fn rows_behind(
    function: &Function,
    values: impl IntoIterator<Item = (Value, Tokens)>,
) -> FxHashSet<(Value, Tokens)> {
    let (mut pending, mut found) = (Vec::from_iter(values), FxHashSet::default());
    while let Some((value, tokens)) = pending.pop() {
        let Some(op) = function.producer(value).filter(|_| !found.contains(&(value, tokens.clone()))) else {
            found.insert((value, tokens));
            continue;
        };
        for (&operand, variation) in op.operands.iter().zip(tokens.through(function, op).unwrap_or_default())
        {
            if let Variation::ByToken(own) = variation {
                pending.push((operand, own));
            }
        }
        found.insert((value, tokens));
    }
    found
}

fn visible(b: &mut Builder<'_>, space: &Space, attentions: &[(Value, Reader)]) -> Result<Value> {
    let mut visible = b.scalar(Elem::Bool, false).and_then(|none| b.broadcast(none, &space.shape()))?;
    let mut seen: Vec<&Rows> = Vec::new();
    for (result, Reader { rows, .. }) in attentions {
        if !seen.contains(&rows) {
            let rank = b.rank(*result);
            visible =
                Live { b, space }.read(rows, rank).and_then(|flags| b.binary(Binary::Or, visible, flags))?;
            seen.push(rows);
        }
    }
    Ok(visible)
}

/// `flags: [sequences, length]` in a shape that broadcasts to `shape`.
fn flags_for(b: &mut Builder<'_>, flags: Value, tokens: &Tokens, shape: &[Dim]) -> Result<Value> {
    let is_token_axis =
        |axis| tokens.position.axis == axis || tokens.sequence.iter().any(|own| own.axis == axis);
    let own: Shape = (0..shape.len())
        .map(|axis| if is_token_axis(axis) { shape[axis].clone() } else { Dim::ONE })
        .collect();
    tokens.spread(b, flags, &own)
}
