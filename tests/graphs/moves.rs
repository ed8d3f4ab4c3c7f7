//! The plain ways to make a new value. Each keeps its operands within the domain of its op.

use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Slice, TopK, Unary};
use eggfuse_ir::{Attrs, Dim, Elem, Result, Shape, Value, attrs};
use rand::Rng;
use rand::seq::SliceRandom;

use super::expect::is_exact;
use super::generate::{Generator, Move};

pub(super) const MOVES: &[Move] = &[
    smooth,
    smooth,
    arithmetic,
    arithmetic,
    arithmetic,
    divide,
    exact_unary,
    logic,
    compare,
    select,
    cast,
    reduce,
    reduce,
    cumsum,
    matmul,
    matmul,
    einsum,
    reshape,
    reshape,
    transpose,
    transpose,
    broadcast,
    slice,
    slice,
    window,
    concat,
    update_slice,
    gather,
    scatter,
    top_k,
    positions,
];

/// `|x| + 1`.
fn positive(g: &mut Generator<'_>, x: Value) -> Result<Value> {
    let size = g.b.unary(Unary::Abs, x)?;
    g.b.binary_scalar(Binary::Add, size, 1.0)
}

/// A value that no rounding has touched, so that a step function of it is the same on every route.
fn exact(g: &mut Generator<'_>, x: Value) -> Result<Value> {
    if is_exact(g.b.function, x) { Ok(x) } else { Err("it is rounded".into()) }
}

fn smooth(g: &mut Generator<'_>) -> Result<Value> {
    use Unary::*;
    let (x, op) = (g.any_float()?, g.pick(&[Neg, Abs, Erf, Tanh, Sigmoid, Sin, Cos, Exp, Sqrt, Log, Log1p]));
    let x = match op {
        Exp => g.b.unary(Sin, x)?,
        Sqrt | Log | Log1p => positive(g, x)?,
        _ => x,
    };
    g.b.unary(op, x)
}

fn with_partner(g: &mut Generator<'_>, x: Value) -> Result<[Value; 2]> {
    let mut pair = [x, g.broadcasting(g.b.elem(x), &g.b.shape(x))?];
    pair.shuffle(&mut g.random);
    Ok(pair)
}

pub(super) fn arithmetic(g: &mut Generator<'_>) -> Result<Value> {
    use Binary::*;
    let (x, op) = (g.any()?, g.pick(&[Add, Add, Sub, Mul, Mul, Max, Min]));
    if g.chance(0.25) {
        let constant = g.pick(&[0.0, 1.0, -1.0, 0.5, 2.0, 3.0]);
        return g.b.binary_scalar(op, x, constant);
    }
    let [a, b] = with_partner(g, x)?;
    g.b.binary(op, a, b)
}

pub(super) fn divide(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any()?;
    let [a, b] = with_partner(g, x)?;
    if !g.b.elem(x).is_float() {
        let (divisor, op) = (g.b.binary_scalar(Binary::Max, b, 2)?, g.pick(&[Binary::Div, Binary::Rem]));
        return g.b.binary(op, a, divisor);
    }
    let (divisor, exponent) = (positive(g, b)?, g.pick(&[2.0, 3.0, 0.5, -0.5, -1.0, 1.3]));
    if g.chance(0.6) { g.b.div(a, divisor) } else { g.b.binary_scalar(Binary::Pow, divisor, exponent) }
}

fn exact_unary(g: &mut Generator<'_>) -> Result<Value> {
    use Unary::*;
    let (x, op) = (g.any()?, g.pick(&[Neg, Abs, Sign, Floor, Ceil, Round, Not, IsNan]));
    let x = exact(g, x)?;
    g.b.unary(op, x)
}

fn logic(g: &mut Generator<'_>) -> Result<Value> {
    let (x, op) = (g.value(|ty| !ty.elem().is_float())?, g.pick(&[Binary::And, Binary::Or, Binary::Xor]));
    let [a, b] = with_partner(g, x)?;
    g.b.binary(op, a, b)
}

fn compare(g: &mut Generator<'_>) -> Result<Value> {
    let (x, op) = (g.any()?, g.pick(&[Binary::Eq, Binary::Lt, Binary::Le]));
    let [a, b] = with_partner(g, x)?;
    let (a, b) = (exact(g, a)?, exact(g, b)?);
    g.b.binary(op, a, b)
}

pub(super) fn select(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any()?;
    let ([a, b], condition) = (with_partner(g, x)?, g.broadcasting(Elem::Bool, &g.b.shape(x))?);
    g.b.select(condition, a, b)
}

fn cast(g: &mut Generator<'_>) -> Result<Value> {
    let (mut x, to) = (g.any()?, g.elem());
    if g.b.elem(x).is_float() && !to.is_float() {
        // ONNX leaves the result undefined for a float that the integer type cannot hold.
        x = exact(g, x)?;
        x = g.b.binary_scalar(Binary::Min, x, 100.0)?;
        x = g.b.binary_scalar(Binary::Max, x, if to.is_unsigned() { 0.0 } else { -100.0 })?;
    }
    g.b.cast(x, to)
}

pub(super) fn reduce(g: &mut Generator<'_>) -> Result<Value> {
    use Reduction::*;
    let (mut x, op) = (g.any()?, g.pick(&[Sum, Sum, Mean, Max, Min, Prod]));
    let mut axes = vec![g.axis(x)?];
    axes.extend((0..g.b.rank(x)).filter(|axis| *axis != axes[0] && g.chance(0.2)).collect::<Vec<_>>());
    if op == Prod && g.b.elem(x).is_float() {
        x = g.b.unary(Unary::Cos, x)?;
    }
    g.b.reduce(op, x, &axes)
}

fn cumsum(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any()?;
    let axis = g.axis(x)?;
    g.b.op(&prim::CUMSUM, &[x], attrs! { axis: axis })
}

pub(super) fn matmul(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.rank() >= 2)?;
    let (shape, is_left, other) = (g.b.shape(x), g.chance(0.8), g.dim());
    let (batch, [rows, columns]) = shape.split_last_chunk().unwrap();
    let batch = if g.chance(0.4) { batch } else { &[] };
    let matrix = if is_left { [columns.clone(), other] } else { [other, rows.clone()] };
    let y = g.typed(g.b.elem(x), &[batch, &matrix].concat())?;
    if is_left { g.b.matmul(x, y) } else { g.b.matmul(y, x) }
}

pub(super) fn einsum(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any()?;
    let mut sizes = g.b.shape(x);
    let (mut operands, mut terms) = (vec![x], vec![Vec::from_iter(0..sizes.len())]);
    sizes.extend([g.dim(), g.dim()]);
    for _ in 0..g.random.random_range(0..3) {
        let term: Vec<_> =
            (0..g.random.random_range(0..4)).map(|_| g.random.random_range(0..sizes.len())).collect();
        operands
            .push(g.typed(g.b.elem(x), &term.iter().map(|&label| sizes[label].clone()).collect::<Shape>())?);
        terms.push(term);
    }
    let mut kept: Vec<_> =
        (0..sizes.len()).filter(|label| terms.concat().contains(label) && g.chance(0.6)).collect();
    kept.shuffle(&mut g.random);
    let spell =
        |term: &Vec<usize>| term.iter().map(|&label| char::from(b'a' + label as u8)).collect::<String>();
    let equation = format!("{}->{}", terms.iter().map(spell).collect::<Vec<_>>().join(","), spell(&kept));
    g.b.op(&prim::EINSUM, &operands, attrs! { equation: equation.as_str() })
}

pub(super) fn reshape(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any()?;
    let (mut shape, axis, factor) = (g.b.shape(x), g.axis(x)?, Dim::from(g.pick(&[1i64, 2, 3, 4])));
    if axis > 0 && g.chance(0.5) {
        let inner = shape.remove(axis);
        shape[axis - 1] = &shape[axis - 1] * inner;
    } else if shape.len() < 5 {
        shape[axis] = shape[axis].exact_div(&factor).ok_or("it does not divide")?;
        shape.insert(axis + usize::from(g.chance(0.5)), factor);
    }
    g.b.reshape(x, &shape)
}

pub(super) fn transpose(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.rank() >= 2)?;
    let mut perm = Vec::from_iter(0..g.b.rank(x));
    perm.shuffle(&mut g.random);
    g.b.transpose(x, &perm)
}

pub(super) fn broadcast(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.rank() < 5)?;
    let mut shape: Shape = g.b.shape(x).into_iter().map(|dim| if dim == 1 { g.dim() } else { dim }).collect();
    shape.insert_many(0, g.chance(0.5).then(|| g.dim()));
    g.b.broadcast(x, &shape)
}

pub(super) fn slice(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any()?;
    let axis = g.axis(x)?;
    let (length, two) = (g.b.shape(x)[axis].clone(), Dim::from(2));
    let half = length.floor_div(&two);
    let (start, size, step) = g.pick(&[
        (Dim::ZERO, half.clone(), 1),
        (half.clone(), &length - &half, 1),
        (Dim::ZERO, length.ceil_div(&two), 2),
        (Dim::ONE, half, 2),
        (&length - 1, length.clone(), -1),
        (Dim::ZERO, length.minimum(&two), 1),
    ]);
    g.b.strided_slice(x, &Slice { axis, start, size, step })
}

fn window(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.rank() < 5)?;
    let (axis, [size, step, dilation]) = (g.axis(x)?, [(); 3].map(|()| g.random.random_range(1..3usize)));
    g.b.shape(x)[axis].as_usize().filter(|length| *length > 2).ok_or("too short")?;
    g.b.op(&prim::WINDOW, &[x], attrs! { axis: axis, size: size, step: step, dilation: dilation })
}

fn concat(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any()?;
    let (axis, mut parts) = (g.axis(x)?, vec![x]);
    for _ in 0..g.random.random_range(1..3) {
        let ty = if g.chance(0.5) { g.b.ty(x) } else { g.b.ty(x).with_dim(axis, g.dim()) };
        parts.push(g.typed(ty.elem(), ty.shape())?);
    }
    parts.shuffle(&mut g.random);
    g.b.concat(&parts, axis)
}

fn update_slice(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.any()?;
    let axis = g.axis(x)?;
    let half = g.b.shape(x)[axis].floor_div(&2.into());
    let (update, start) =
        (g.typed(g.b.elem(x), g.b.ty(x).with_dim(axis, &half).shape())?, g.pick(&[Dim::ZERO, half]));
    g.b.op(&prim::UPDATE_SLICE, &[x, update], attrs! { axis: axis, start: start })
}

pub(super) fn gather(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.rank() < 4)?;
    let axis = g.axis(x)?;
    let length = g.b.shape(x)[axis].as_constant().filter(|length| *length > 0).ok_or("it may be empty")?;
    let (elem, shape) = (
        g.pick(&[Elem::I32, Elem::I64]),
        (0..g.random.random_range(0..3)).map(|_| g.dim()).collect::<Shape>(),
    );
    let indices = g.typed(elem, &shape)?;
    let in_range = g.b.binary_scalar(Binary::Rem, indices, length)?;
    g.b.gather(x, in_range, axis)
}

fn scatter(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.rank() > 0)?;
    let half = g.b.shape(x)[0].floor_div(&2.into());
    let (updates, places) = (g.typed(g.b.elem(x), g.b.ty(x).with_dim(0, &half).shape())?, g.b.iota(&half)?);
    let (op, combine) =
        (g.pick(&[Binary::Add, Binary::Mul]), g.pick(&[None, None, Some("add"), Some("max")]));
    let places = g.b.binary_scalar(op, places, if op == Binary::Add { 1 } else { 2 })?;
    g.b.op(&prim::SCATTER, &[x, places, updates], Attrs::default().with_optional("combine", combine))
}

fn top_k(g: &mut Generator<'_>) -> Result<Value> {
    let x = g.value(|ty| ty.rank() > 0)?;
    let k = g.b.shape(x).last().unwrap().minimum(&g.dim());
    let attrs = TopK { k, smallest: g.chance(0.5) }.attrs();
    let op = g.b.build(&prim::TOP_K, &[x], attrs, &[], &[])?;
    let wants_indices = is_exact(g.b.function, x) && g.chance(0.5);
    Ok(g.b.function[op].results[usize::from(wants_indices)])
}

fn positions(g: &mut Generator<'_>) -> Result<Value> {
    let (rows, columns, offset) = (g.dim(), g.dim(), g.dim());
    match g.random.random_range(0..3) {
        0 => g.b.iota(rows),
        1 => g.b.dims(&[2], &[rows, columns]),
        _ => g.b.lower_triangle(&rows, &columns, &offset),
    }
}
