//! Small identities that introduce no fused op, but bring a spelling nearer to the definition of one.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_ir::{Attrs, Dim, OpKind, Type};

use super::norm::Mean;
use super::{PRODUCTS, Rule, SUMS, rule};
use crate::fusion::graph::{Graph, Node, Operands};
use crate::fusion::numerics::Numerics::{Approximate, Exact, Rounding};
use crate::fusion::numerics::equal;
use crate::fusion::views::{Product, Sum};

const QUOTIENTS: &[OpKind] = &[Binary::Mul.kind(), Binary::Div.kind(), Binary::Pow.kind()];

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("sigmoid-from-tanh", Rounding, "1 ± tanh(x) = 2 sigmoid(±2x)", SUMS, sigmoid_from_tanh),
    rule("sigmoid-from-exp", Rounding, "1 / (1 + exp(x)) = sigmoid(-x), and exp(x) times that = sigmoid(x)", QUOTIENTS, sigmoid_from_exp),
    rule("sigmoid-complement", Rounding, "1 - sigmoid(x) = sigmoid(-x)", SUMS, sigmoid_complement),
    rule("exp-from-power", Rounding, "c^x = exp(x log(c)) for a constant c > 1", &[Binary::Pow.kind()], exp_from_power),
    rule("mean-from-sum", Rounding, "sum(x) / n = mean(x) for a symbolic n", PRODUCTS, mean_from_sum),
    rule("common-factor", Rounding, "a c + b c = (a + b) c, where a + b is part of an activation or a norm", SUMS, common_factor),
    rule("reshape-round-trip", Exact, "reshape(f(reshape(x))) = f(x) for an elementwise f", &[&prim::RESHAPE], reshape_round_trip),
    rule("narrow", Exact, "narrow(f(widen(x))) = f(x) for a fused op f on 16-bit floats", &[&prim::CAST], narrow),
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
    equal(node.ty.elem(), a.abs(), b.abs()).then(|| sigmoid(g, 2.0 * a, 2.0 * (b / a).signum(), x))?
}

fn sigmoid_from_exp(g: &mut Graph, node: &Node) -> Option<Id> {
    let denominator = |class, power| {
        let (a, b, x) = (power == -1.0).then(|| affine_in(g, &Sum::of(g, class), Unary::Exp))??;
        equal(node.ty.elem(), a, b).then_some((a, x))
    };
    let ((a, x), rest) = Product::of_node(g, node)?.find(g, denominator).into_iter().next()?;
    let numerator =
        |class, power| g.source(class, Unary::Exp.kind()).filter(|&own| power == 1.0 && g.same(own, x));
    let (slope, rest) =
        rest.find(g, numerator).into_iter().next().map_or((-1.0, rest), |(_, rest)| (1.0, rest));
    let sigmoid = sigmoid(g, 1.0, slope, x)?;
    rest.joined_to(a, -1.0)?.times(g, sigmoid)
}

fn sigmoid_complement(g: &mut Graph, node: &Node) -> Option<Id> {
    match affine_in(g, &Sum::of_node(g, node)?, Unary::Sigmoid)? {
        (a, b, x) if equal(node.ty.elem(), a, -b) => sigmoid(g, a, -1.0, x),
        // The ones have cancelled, as in 1 + (2 sigmoid(x) - 1).
        (0.0, b, x) => sigmoid(g, b, 1.0, x),
        _ => None,
    }
}

fn exp_from_power(g: &mut Graph, node: &Node) -> Option<Id> {
    let base = g.number(node.operands[0]).filter(|&base| base > 1.0 && base.is_finite())?;
    let exponent = g.scale(node.operands[1], base.ln())?;
    g.unary(Unary::Exp, exponent)
}

fn mean_from_sum(g: &mut Graph, node: &Node) -> Option<Id> {
    let count = |class, power| {
        let size = g.source(class, &prim::CAST).filter(|_| power == -1.0)?;
        let size = g.as_op(g.source(size, &prim::RESHAPE).unwrap_or(size), &prim::DIM)?;
        prim::dim_values(&size.attrs).into_iter().reduce(|_, _| Dim::ZERO)
    };
    let (count, rest) = Product::of_node(g, node)?.find(g, count).into_iter().next()?;
    let sum = |class, power| {
        let sum = g.as_op(class, Reduction::Sum.kind()).filter(|_| power == 1.0)?;
        let sizes = sum.attrs.indices("axes").into_iter().map(|axis| &g.shape(sum.operands[0])[axis]);
        (sizes.product::<Dim>() == count).then(|| sum.clone())
    };
    let (sum, rest) = rest.find(g, sum).into_iter().next()?;
    let mean = g.op(Reduction::Mean.kind(), &sum.operands, sum.attrs.clone())?;
    rest.times(g, mean)
}

/// Factoring changes what overflows, so it is kept to the sums that fused ops are defined by.
fn common_factor(g: &mut Graph, node: &Node) -> Option<Id> {
    let is_gate = |class| {
        [Unary::Erf, Unary::Tanh, Unary::Sigmoid].iter().any(|op| g.as_op(class, op.kind()).is_some())
    };
    let is_anchor =
        |class, power| (power == 1.0 && (is_gate(class) || Mean::of(g, class).is_some())).then_some(class);
    let anchored = |term, weight| {
        let product = Product::of(g, term).joined_to(weight, 1.0)?;
        product.find(g, is_anchor).into_iter().find(|(_, common)| !common.terms.is_empty())
    };
    let (anchor, common, partner, rest) =
        Sum::of_node(g, node)?.find(g, anchored).into_iter().find_map(|((anchor, common), others)| {
            let partner = |term, weight| {
                let partner = Product::of(g, term).joined_to(weight, 1.0)?.cancel_all(g, &common)?;
                let expected =
                    Mean::of(g, anchor).map_or(Some(partner.clone()), |mean| partner.cancel(g, mean.x, 1.0));
                expected?.terms.is_empty().then_some(partner)
            };
            let (partner, rest) = others.find(g, partner).into_iter().next()?;
            Some((anchor, common, partner, rest))
        })?;
    // With the partner positive, the sum reads as 1 + erf(x) or x - mean(x).
    let sign = partner.constant.signum();
    let partner = partner.joined_to(sign, 1.0)?.build(g)?;
    let sum = g.binary(if sign > 0.0 { Binary::Add } else { Binary::Sub }, partner, anchor)?;
    let product = common.joined_to(sign, 1.0)?.times(g, sum)?;
    rest.with(g, product, 1.0).build(g)
}

fn reshape_round_trip(g: &mut Graph, node: &Node) -> Option<Id> {
    const MAX_OPS: usize = 12;
    let x = node.operands[0];
    g.nodes(x).iter().any(Node::is_elementwise).then(|| before_reshape(g, x, &node.ty, &mut { MAX_OPS }))?
}

/// `class` in the shape of `ty`, if it is computed elementwise from reshapes of values that have that shape.
fn before_reshape(g: &mut Graph, class: Id, ty: &Type, budget: &mut usize) -> Option<Id> {
    if let Some(source) = g.source(class, &prim::RESHAPE) {
        return (g.shape(source) == ty.shape()).then_some(source);
    }
    *budget = budget.checked_sub(1)?;
    let node = g.nodes(class).iter().find(|node| node.is_elementwise())?.clone();
    let operand = |&x: &Id| match g.rank(x) {
        0 => Some(x),
        _ => (g.shape(x) == node.ty.shape()).then(|| before_reshape(g, x, ty, budget))?,
    };
    let operands = node.operands.iter().map(operand).collect::<Option<Operands>>()?;
    let moved = g.node(node.kind, &operands, Attrs::default(), &[ty.with_elem(node.ty.elem())])?;
    (moved.ty.shape() == ty.shape()).then(|| g.insert(moved))
}

fn narrow(g: &mut Graph, node: &Node) -> Option<Id> {
    let narrowed = |fused: &Node| {
        let operand = |&x: &Id| match g.elem(x).is_float() {
            true => g.widened_from(x).filter(|&narrow| g.elem(narrow) == node.ty.elem()),
            false => Some(x),
        };
        Some((fused.clone(), fused.operands.iter().map(operand).collect::<Option<Operands>>()?))
    };
    let (fused, operands) =
        g.nodes(node.operands[0]).iter().rev().filter(|node| node.is_fused()).find_map(narrowed)?;
    g.op(fused.kind, &operands, fused.attrs.clone())
}

fn epsilon_under_root(g: &mut Graph, node: &Node) -> Option<Id> {
    let [a, b] = [node.operands[0], node.operands[1]];
    let (root, epsilon) = g.number(b).map(|epsilon| (a, epsilon)).or_else(|| Some((b, g.number(a)?)))?;
    let (factor, root) = g.scaled(root);
    let x = g
        .source(root, Unary::Sqrt.kind())
        .filter(|_| factor > 0.0 && epsilon > 0.0 && epsilon <= 1.0001e-5)?;
    let padded = g.binary_scalar(Binary::Add, x, (epsilon / factor).powi(2))?;
    let root = g.unary(Unary::Sqrt, padded)?;
    g.scale(root, factor)
}
