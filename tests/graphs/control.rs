//! Loops, branches, and sizes that a run finds.

use eggfuse_dialects::prim::{self, Binary, Prim, Turns};
use eggfuse_ir::{Attrs, Dim, Elem, Function, RegionId, Result, Type, Value};
use rand::Rng;

use super::generate::{Generator, LARGEST_SYMBOL, Move};

pub(super) const CONTROL: &[Move] = &[repeat, repeat, branch, chosen_rows, chosen_rows];

/// A region of any few moves, which yields what `finish` makes of its arguments.
fn region(
    g: &mut Generator<'_>,
    arguments: &[Type],
    finish: impl FnOnce(&mut Generator<'_>, &[Value]) -> Result<Vec<Value>>,
) -> Result<RegionId> {
    let region = g.b.region(arguments, |_, _| Ok(Vec::new()))?;
    let (outer, known) = (std::mem::replace(&mut g.b.region, region), g.values.len());
    let arguments = g.b.function[region].args.clone();
    g.values.extend(&arguments);
    (0..g.random.random_range(0..4)).for_each(|_| g.step(Generator::any_move));
    let yields = finish(g, &arguments);
    g.b.region = outer;
    g.values.truncate(known);
    g.b.function[region].yields = yields?;
    Ok(region)
}

fn repeat(g: &mut Generator<'_>) -> Result<Value> {
    let (x, conditional) = (g.any()?, g.chance(0.25));
    let mut states = vec![x, g.typed(g.b.elem(x), &g.b.shape(x))?];
    if conditional {
        states.insert(0, g.typed(Elem::Bool, &[])?);
    }
    let types = [&[Type::tensor(Elem::I64, [Dim::ONE; 0])], &g.b.function.types(&states)[..]].concat();
    let body = region(g, &types, |g, arguments| {
        let &[turn, .., first, second] = arguments else { unreachable!("there are two states") };
        let (row, op) = (*g.values.last().unwrap(), g.pick(&[Binary::Add, Binary::Sub, Binary::Max]));
        let next = g.typed(g.b.elem(x), &g.b.shape(x)).and_then(|change| g.b.binary(op, first, change))?;
        // A state that takes another's value must not see it overwritten.
        let [first, second] = g.pick(&[[next, second], [next, first], [second, next], [second, first]]);
        Ok(match conditional {
            true => vec![g.b.binary_scalar(Binary::Lt, turn, 1)?, first, second],
            false => vec![first, second, row],
        })
    })?;
    let count = g.dim().minimum(&3.into());
    let op = g.b.build(&prim::LOOP, &states, Turns { count, conditional }.attrs(), &[body], &[])?;
    let results = g.b.function[op].results.clone();
    Some(g.pick(&results)).filter(|&result| g.b.rank(result) <= 5).ok_or("too many axes".into())
}

fn branch(g: &mut Generator<'_>) -> Result<Value> {
    let (x, condition) = (g.any()?, g.typed(Elem::Bool, &[])?);
    let ty = g.b.ty(x);
    let mut arm = || region(g, &[], |g, _| Ok(vec![g.typed(ty.elem(), ty.shape())?]));
    let arms = [arm()?, arm()?];
    let op = g.b.build(&prim::IF, &[condition], Attrs::default(), &arms, &[ty])?;
    Ok(g.b.function[op].result())
}

/// Those that a mask picks along an axis.
fn chosen_rows(g: &mut Generator<'_>) -> Result<Value> {
    if g.b.region != Function::BODY {
        return Err("only the body binds".into());
    }
    let x = g.any()?;
    let axis = g.axis(x)?;
    let flags = g.typed(Elem::Bool, &g.b.shape(x)[axis..=axis])?;
    let count = g.b.count(flags).and_then(|count| g.b.binary_scalar(Binary::Min, count, LARGEST_SYMBOL))?;
    let places = g.b.bind(count, "k").and_then(|count| g.b.nonzero(flags, &count))?;
    g.b.gather(x, places, axis)
}
