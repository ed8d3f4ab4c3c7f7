//! Small identities that introduce no fused op, but bring a spelling nearer to the definition of one.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, PERM, Reduction, Unary};
use eggfuse_dialects::shapes::{broadcast_alike, inverse_permutation};
use eggfuse_ir::{Elem, Relayout, Trait, attrs};

use super::norm::Mean;
use super::{PRODUCTS, QUOTIENTS, Rule, SUMS, rule};
use crate::fusion::budgets::{Fuel, RELAID};
use crate::fusion::graph::{Graph, Node, Operands};
use crate::fusion::known::matrix;
use crate::fusion::numerics::Numerics::{Approximate, Rounding};
use crate::fusion::numerics::equal;
use crate::fusion::views::{Product, Sum};

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("sigmoid-from-tanh", Rounding, "1 ± tanh(x) = 2 sigmoid(±2x)", SUMS, sigmoid_from_tanh),
    rule("sigmoid-from-exp", Rounding, "1 / (1 + exp(x)) = sigmoid(-x), and exp(x) times that = sigmoid(x)", QUOTIENTS, sigmoid_from_exp),
    rule("sigmoid-from-softplus", Rounding, "exp(-log(1 + exp(x))) = sigmoid(-x), also in the form that cannot overflow", &[Unary::Exp.kind()], sigmoid_from_softplus),
    rule("sigmoid-complement", Rounding, "1 - sigmoid(x) = sigmoid(-x)", SUMS, sigmoid_complement),
    rule("mean-from-sum", Rounding, "sum(x) / n = mean(x) for a symbolic n", PRODUCTS, mean_from_sum),
    rule("sum-from-matmul", Rounding, "x @ c = c sum(x) for a matrix that holds one number c", &[&prim::MATMUL], sum_from_matmul),
    rule("squares-from-matmul", Rounding, "x @ xᵀ = sum(x²) for a row x", &[&prim::MATMUL], squares_from_matmul),
    rule("common-factor", Rounding, "a c + b c = (a + b) c, where a + b is part of an activation or a norm", SUMS, common_factor),
    rule("layout-round-trip", Rounding, "undo(f(layout(x))) = f(x) for a reshape or a transpose", &[&prim::RESHAPE, &prim::TRANSPOSE], layout_round_trip),
    rule("narrow", Rounding, "narrow(f(widen(x))) = f(x) for a fused op f on 16-bit floats", &[&prim::CAST], narrow),
    rule("epsilon-under-root", Approximate, "√x + e ≈ max(√x, e) ≈ √(x + e²) for e <= 1e-5", &[Binary::Add.kind(), Binary::Max.kind()], epsilon_under_root),
];

/// `(a, b, x)` if `sum` is `a + b op(x)`.
pub(super) fn affine_in(g: &Graph, sum: &Sum, op: Unary) -> Option<(f64, f64, Id)> {
    sum.affine(g, |class| g.source(class, op.kind()))
}

/// `factor sigmoid(slope x)`.
fn sigmoid(g: &mut Graph, factor: f64, slope: f64, x: Id) -> Option<Id> {
    let logit = g.scale(x, slope)?;
    let sigmoid = g.unary(Unary::Sigmoid, logit)?;
    g.scale(sigmoid, factor)
}

fn sigmoid_from_tanh(g: &mut Graph, node: &Node) -> Option<Id> {
    let (a, b, x) = affine_in(g, &Sum::of_node(g, node)?, Unary::Tanh)?;
    if !equal(node.ty.elem(), a.abs(), b.abs()) {
        return None;
    }
    sigmoid(g, 2.0 * a, 2.0 * (b / a).signum(), x)
}

fn sigmoid_from_exp(g: &mut Graph, node: &Node) -> Option<Id> {
    let denominator = |class, power| {
        if power != -1.0 {
            return None;
        }
        let (a, b, x) = affine_in(g, &Sum::of(g, class), Unary::Exp)?;
        equal(node.ty.elem(), a, b).then_some((a, x))
    };
    let ((a, x), rest) = Product::of_node(g, node)?.first(g, denominator)?;
    let numerator =
        |class, power| g.source(class, Unary::Exp.kind()).filter(|&own| power == 1.0 && g.same(own, x));
    let (slope, rest) = rest.first(g, numerator).map_or((-1.0, rest), |(_, rest)| (1.0, rest));
    let sigmoid = sigmoid(g, 1.0, slope, x)?;
    rest.joined_to(a, -1.0)?.times(g, sigmoid)
}

fn sigmoid_from_softplus(g: &mut Graph, node: &Node) -> Option<Id> {
    let exponent = |class| match g.source(class, Unary::Log1p.kind()) {
        Some(exp) => g.source(exp, Unary::Exp.kind()),
        None => {
            let (a, b, x) = affine_in(g, &Sum::of(g, g.source(class, Unary::Log.kind())?), Unary::Exp)?;
            (a == 1.0 && b == 1.0).then_some(x)
        }
    };
    let (mut x, rest) =
        Sum::of(g, node.operands[0]).first(g, |class, weight| exponent(class).filter(|_| weight == -1.0))?;
    if !rest.is_neutral() {
        // max(x, 0) + log(1 + exp(-|x|))
        let (factor, magnitude) = g.scaled(x);
        x = g.source(magnitude, Unary::Abs.kind()).filter(|_| factor == -1.0)?;
        let ramp = |class, weight| {
            let [a, b] = g.as_op(class, Binary::Max.kind())?.operands[..] else { return None };
            let is_ramp = |own, zero| g.same(own, x) && g.number(zero) == Some(0.0);
            (weight == -1.0 && (is_ramp(a, b) || is_ramp(b, a))).then_some(())
        };
        rest.first(g, ramp).filter(|(_, rest)| rest.is_neutral())?;
    }
    sigmoid(g, 1.0, -1.0, x)
}

fn sigmoid_complement(g: &mut Graph, node: &Node) -> Option<Id> {
    match affine_in(g, &Sum::of_node(g, node)?, Unary::Sigmoid)? {
        (a, b, x) if equal(node.ty.elem(), a, -b) => sigmoid(g, a, -1.0, x),
        // The ones have cancelled, as in 1 + (2 sigmoid(x) - 1).
        (0.0, b, x) => sigmoid(g, b, 1.0, x),
        _ => None,
    }
}

fn mean_from_sum(g: &mut Graph, node: &Node) -> Option<Id> {
    let count = |class, power| {
        let size = g.source(class, &prim::CAST).filter(|_| power == -1.0)?;
        let size = g.as_op(g.source(size, &prim::RESHAPE).unwrap_or(size), &prim::DIM)?;
        prim::dim_values(&size.attrs).pop().filter(|_| size.ty.element_count() == 1)
    };
    let (count, rest) = Product::of_node(g, node)?.first(g, count)?;
    let sum = |class, power| {
        let sum = g.as_op(class, Reduction::Sum.kind()).filter(|_| power == 1.0)?;
        (g.reduced_size(sum) == count).then(|| sum.clone())
    };
    let (sum, rest) = rest.first(g, sum)?;
    let mean = g.op(Reduction::Mean.kind(), &sum.operands, sum.attrs.clone())?;
    rest.times(g, mean)
}

fn sum_from_matmul(g: &mut Graph, node: &Node) -> Option<Id> {
    let (at, number) = (0..2).find_map(|at| Some((at, g.number(node.operands[at])?)))?;
    if !number.is_normal() {
        return None;
    }
    // As in the matmul, 16-bit floats are rounded once.
    let x = g.cast(node.operands[1 - at], node.ty.elem().widened())?;
    let axis = g.rank(x) - if at == 0 { 2 } else { 1 };
    let count = g.shape(x)[axis].as_usize().filter(|&count| count > 0)?;
    let mean = g.op(Reduction::Mean.kind(), &[x], attrs! { axes: &[axis][..] })?;
    // 1 / n is only as exact as the type that holds it.
    let factor = number * count as f64;
    g.scale(mean, if equal(node.ty.elem(), factor, 1.0) { 1.0 } else { factor })
}

fn squares_from_matmul(g: &mut Graph, node: &Node) -> Option<Id> {
    let (row, column) = (node.operands[0], node.operands[1]);
    if matrix(&node.ty).iter().any(|&size| *size != 1) {
        return None;
    }
    g.transpose_matrices(column).filter(|&transposed| g.same(transposed, row))?;
    let x = g.cast(row, node.ty.elem().widened())?;
    let squares = g.binary(Binary::Mul, x, x)?;
    g.op(Reduction::Sum.kind(), &[squares], attrs! { axes: &[node.ty.rank() - 1][..] })
}

/// Factoring changes what overflows, so it is kept to the sums that fused ops are defined by.
fn common_factor(g: &mut Graph, node: &Node) -> Option<Id> {
    let is_bounded =
        |class| [Unary::Erf, Unary::Tanh, Unary::Sigmoid].iter().find_map(|op| g.source(class, op.kind()));
    let is_gate = |class| Sum::of(g, class).affine(g, is_bounded).is_some();
    let is_anchor = |class| is_gate(class) || Mean::of(g, class).is_some();
    let anchored = |term, weight| {
        let product = Product::of(g, term).joined_to(weight, 1.0)?;
        let factors = product.find(g, |class, power| (power == 1.0).then_some(class));
        factors.into_iter().find(|(factor, common)| !common.terms.is_empty() && is_anchor(*factor))
    };
    let (anchor, common, partner, rest) =
        Sum::of_node(g, node)?.find(g, anchored).into_iter().find_map(|((anchor, common), others)| {
            let partner = |term, weight| {
                let partner = Product::of(g, term).joined_to(weight, 1.0)?.cancel_all(g, &common)?;
                let expected =
                    Mean::of(g, anchor).map_or(Some(partner.clone()), |mean| partner.cancel(g, mean.x, 1.0));
                expected?.terms.is_empty().then_some(partner)
            };
            let (partner, rest) = others.first(g, partner)?;
            Some((anchor, common, partner, rest))
        })?;
    // With the partner positive, the sum reads as 1 + erf(x) or x - mean(x).
    let sign = partner.constant.signum();
    let partner = partner.joined_to(sign, 1.0)?.build(g)?;
    let sum = g.binary(if sign > 0.0 { Binary::Add } else { Binary::Sub }, partner, anchor)?;
    let product = common.joined_to(sign, 1.0)?.times(g, sum)?;
    rest.with(g, product, 1.0).build(g)
}

fn layout_round_trip(g: &mut Graph, node: &Node) -> Option<Id> {
    laid_out(g, node.operands[0], &g.relayout(node), &mut RELAID.fuel())
}

/// `layout` applied to `class`, if moving it down through the ops that compute `class` cancels it everywhere.
fn laid_out(g: &mut Graph, class: Id, layout: &Relayout, fuel: &mut Fuel) -> Option<Id> {
    let perm = match layout {
        Relayout::Transpose(perm) if perm.len() == g.rank(class) => Some(perm),
        Relayout::Reshape { from, .. } if from[..] == *g.shape(class) => None,
        _ => return None,
    };
    let ty = layout.apply(g.ty(class));
    let undoes = |inner: &&Node| match perm {
        Some(perm) if inner.is(&prim::TRANSPOSE) => PERM.of(&inner.attrs)[..] == inverse_permutation(perm),
        // A transpose that moves no element has become a reshape.
        Some(perm) => {
            inner.is(&prim::RESHAPE) && perm.iter().filter(|&&axis| g.shape(class)[axis] != 1).is_sorted()
        }
        None => inner.is(&prim::RESHAPE),
    };
    if let Some(inner) = g.nodes(class).iter().filter(undoes).find(|inner| *g.ty(inner.operands[0]) == ty) {
        return Some(inner.operands[0]);
    }
    // A reshape that only adds or drops leading ones hides nothing from a view.
    if let Some(x) =
        g.reshaped_from(class).filter(|&x| perm.is_none() && broadcast_alike(g.shape(x), ty.shape()))
    {
        return g.reshape(x, ty.shape());
    }
    if g.facts(class).is_fused {
        return None;
    }
    fuel.spend(g)?;
    let is_reduction = |node: &&Node| node.has(Trait::Reduction);
    // A reduction that drops its axis has a reshape on it, which is part of the one that moves.
    let beneath = if perm.is_none() { g.nodes(g.reshaped_from(class).unwrap_or(class)) } else { &[] };
    let own =
        g.nodes(class).iter().find(|node| node.is_elementwise() || (perm.is_some() && is_reduction(node)));
    let moved =
        [beneath.iter().find(is_reduction).cloned(), own.cloned()].iter().flatten().find_map(|node| {
            g.moved_under(
                layout,
                node,
                |g, x, own| if g.rank(x) == 0 { Some(x) } else { laid_out(g, x, own, fuel) },
            )
        })?;
    Some(g.insert(moved))
}

/// An op on 16-bit floats computes in f32. That has room for what f64 does with f16, as in TorchScript's LayerNorm.
fn narrow(g: &mut Graph, node: &Node) -> Option<Id> {
    let (elem, wide) = (node.ty.elem(), g.elem(node.operands[0]));
    if !matches!((elem, wide), (Elem::F16 | Elem::Bf16, Elem::F32) | (Elem::F16, Elem::F64)) {
        return None;
    }
    let narrowed = |fused: &Node| {
        let operand = |&x: &Id| match g.elem(x).is_float() {
            true => g.source(x, &prim::CAST).filter(|&narrow| g.elem(narrow) == elem),
            false => Some(x),
        };
        let mut numbers = fused.attrs.iter().filter_map(|(_, attr)| attr.as_float());
        let fits = wide == Elem::F32 || numbers.all(|number| number == 0.0 || (number as f32).is_normal());
        Some((
            fused.clone(),
            fused.operands.iter().map(operand).collect::<Option<Operands>>().filter(|_| fits)?,
        ))
    };
    let (fused, operands) =
        g.nodes(node.operands[0]).iter().rev().filter(|node| node.is_fused()).find_map(narrowed)?;
    g.op(fused.kind, &operands, fused.attrs.clone())
}

fn epsilon_under_root(g: &mut Graph, node: &Node) -> Option<Id> {
    /// 1e-5, and what it rounds to as an f32.
    const MAX_EPSILON: f64 = 1.0001e-5;
    let (root, epsilon) = g.beside_number(node)?;
    let (factor, root) = g.scaled(root);
    let x = g
        .source(root, Unary::Sqrt.kind())
        .filter(|_| factor > 0.0 && epsilon > 0.0 && epsilon <= MAX_EPSILON)?;
    let padded = g.binary_scalar(Binary::Add, x, (epsilon / factor).powi(2))?;
    let root = g.unary(Unary::Sqrt, padded)?;
    g.scale(root, factor)
}
