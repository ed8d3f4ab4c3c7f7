//! A seeded generator of other spellings. It applies schoolbook identities at random, and knows nothing of the rules.

use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Builder, Function, Operation, Result, Trait, Value};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

const ROUNDS: usize = 3;
/// The share of ops that a round rewrites.
const RATE: f64 = 0.3;

/// `function` in primitives, spelled as `seed` decides.
pub(crate) fn respell(function: &Function, seed: u64) -> Function {
    let (mut function, mut rng) = (function.clone(), SmallRng::seed_from_u64(seed));
    function.sweep(|b, op| b.expand(op, &|_, _| false)).unwrap();
    for _ in 0..ROUNDS {
        let rewrite = |b: &mut Builder<'_>, op: &Operation| {
            let applies = b.elem(op.result()).is_float() && rng.random_bool(RATE);
            Ok(if applies { other_spellings(b, op)?.choose(&mut rng).copied() } else { None }.into())
        };
        function.sweep(rewrite).unwrap();
        function.remove_dead_ops();
    }
    function
}

/// Values that equal the result of `op`.
fn other_spellings(b: &mut Builder<'_>, op: &Operation) -> Result<Vec<Value>> {
    match (&op.operands[..], Unary::of(op.kind), Binary::of(op.kind), Reduction::of(op.kind)) {
        (&[x], Some(unary), ..) => of_unary(b, unary, x),
        (&[x, y], _, Some(binary), _) => of_binary(b, binary, x, y),
        (&[x], .., Some(reduction)) => of_reduction(b, reduction, x, &op.attrs.indices("axes")),
        (&[x, y], ..) if op.is(&prim::MATMUL) => of_matmul(b, x, y),
        (&[condition, x, y], ..) if op.is(&prim::SELECT) => {
            let opposite = b.not(condition)?;
            Ok(vec![b.select(opposite, y, x)?])
        }
        _ => Ok(Vec::new()),
    }
}

/// `offset + factor x`.
fn affine(b: &mut Builder<'_>, offset: f64, factor: f64, x: Value) -> Result<Value> {
    let scaled = times(b, factor, x)?;
    b.binary_scalar(Binary::Add, scaled, offset)
}

fn times(b: &mut Builder<'_>, factor: f64, x: Value) -> Result<Value> {
    b.binary_scalar(Binary::Mul, x, factor)
}

fn reciprocal(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    let one = b.scalar(b.elem(x), 1.0)?;
    b.div(one, x)
}

fn transposed(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2)
}

fn of_unary(b: &mut Builder<'_>, op: Unary, x: Value) -> Result<Vec<Value>> {
    // f(x) = f(flat x), reshaped
    let flat = b.reshape(x, &[b.ty(x).element_count()])?;
    let mut spellings = vec![b.unary(op, flat).and_then(|y| b.reshape(y, &b.shape(x)))?];
    let (negated, half, double) = (b.neg(x)?, times(b, 0.5, x)?, times(b, 2.0, x)?);
    spellings.extend(match op {
        Unary::Neg => vec![times(b, -1.0, x)?, b.scalar(b.elem(x), 0.0).and_then(|zero| b.sub(zero, x))?],
        Unary::Sqrt => vec![
            b.binary_scalar(Binary::Pow, x, 0.5)?,
            b.binary_scalar(Binary::Pow, x, -0.5).and_then(|inverse| reciprocal(b, inverse))?,
        ],
        Unary::Erf => vec![b.unary(op, negated).and_then(|y| b.neg(y))?],
        Unary::Tanh => vec![
            b.unary(op, negated).and_then(|y| b.neg(y))?,
            b.unary(Unary::Sigmoid, double).and_then(|y| affine(b, -1.0, 2.0, y))?,
        ],
        Unary::Sigmoid => vec![
            b.unary(Unary::Tanh, half).and_then(|y| affine(b, 0.5, 0.5, y))?,
            b.unary(op, negated).and_then(|y| affine(b, 1.0, -1.0, y))?,
            b.exp(negated).and_then(|y| affine(b, 1.0, 1.0, y)).and_then(|y| reciprocal(b, y))?,
        ],
        _ => Vec::new(),
    });
    Ok(spellings)
}

fn of_binary(b: &mut Builder<'_>, op: Binary, x: Value, y: Value) -> Result<Vec<Value>> {
    let inner =
        b.function.producer(x).and_then(|inner| Some((Binary::of(inner.kind)?, inner.operands.clone())));
    let (negated, inverse) = (b.neg(y)?, reciprocal(b, y)?);
    let mut spellings = match op {
        Binary::Add => vec![b.add(y, x)?, b.sub(x, negated)?],
        Binary::Sub => vec![b.add(x, negated)?, b.sub(y, x).and_then(|z| b.neg(z))?],
        Binary::Mul if x == y => vec![b.binary_scalar(Binary::Pow, x, 2.0)?],
        Binary::Mul if b.rank(y) == 0 => vec![b.mul(y, x)?, b.div(x, inverse)?],
        Binary::Mul => {
            vec![b.mul(y, x)?, times(b, 4.0, x).and_then(|z| b.mul(z, y)).and_then(|z| times(b, 0.25, z))?]
        }
        Binary::Div => {
            vec![b.mul(x, inverse)?, b.binary_scalar(Binary::Pow, y, -1.0).and_then(|z| b.mul(z, x))?]
        }
        _ => Vec::new(),
    };
    match (inner, op) {
        // (p ∘ q) ∘ y = (p ∘ y) ∘ q, and = p ∘ (q ∘ y) where ∘ is associative
        (Some((first @ (Binary::Mul | Binary::Div), both)), Binary::Mul | Binary::Div)
        | (Some((first @ (Binary::Add | Binary::Sub), both)), Binary::Add | Binary::Sub) => {
            spellings.push(b.binary(op, both[0], y).and_then(|z| b.binary(first, z, both[1]))?);
            if first.kind().has(Trait::Commutative) {
                spellings.push(b.binary(op, both[1], y).and_then(|z| b.binary(first, both[0], z))?);
            }
        }
        // (p ± q) y = p y ± q y. A square is left alone, since expanding a variance makes it cancel.
        (Some((first @ (Binary::Add | Binary::Sub), both)), Binary::Mul | Binary::Div) if x != y => {
            let products = (b.binary(op, both[0], y)?, b.binary(op, both[1], y)?);
            spellings.push(b.binary(first, products.0, products.1)?);
        }
        _ => {}
    }
    Ok(spellings)
}

fn of_reduction(b: &mut Builder<'_>, op: Reduction, x: Value, axes: &[usize]) -> Result<Vec<Value>> {
    let count = axes.iter().map(|&axis| b.shape(x)[axis].as_usize().unwrap()).product::<usize>() as f64;
    let share = times(b, 1.0 / count, x)?;
    Ok(match op {
        Reduction::Mean => vec![
            b.reduce(Reduction::Sum, x, axes).and_then(|sum| b.binary_scalar(Binary::Div, sum, count))?,
            b.reduce(Reduction::Sum, share, axes)?,
        ],
        Reduction::Sum => vec![b.reduce(Reduction::Mean, x, axes).and_then(|mean| times(b, count, mean))?],
        _ => Vec::new(),
    })
}

fn of_matmul(b: &mut Builder<'_>, x: Value, y: Value) -> Result<Vec<Value>> {
    let (x_transposed, y_transposed, x_doubled, y_halved) =
        (transposed(b, x)?, transposed(b, y)?, times(b, 2.0, x)?, times(b, 0.5, y)?);
    Ok(vec![
        b.matmul(y_transposed, x_transposed).and_then(|z| transposed(b, z))?,
        b.matmul(x_doubled, y).and_then(|z| times(b, 0.5, z))?,
        b.matmul(x, y_halved).and_then(|z| times(b, 2.0, z))?,
    ])
}
