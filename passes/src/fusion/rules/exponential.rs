//! Other ways to write an exponential, and what exponentials spell.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Unary};

use super::algebra::affine_in;
use super::masks::Masked;
use super::{PRODUCTS, QUOTIENTS, Rule, rule};
use crate::fusion::budgets::FACTORS;
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::Rounding;
use crate::fusion::numerics::equal;
use crate::fusion::views::{Product, Range, Sum};

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("exp-product", Rounding, "exp(x)^a exp(y)^b = exp(a x + b y), for any number of factors", QUOTIENTS, product),
    rule("exp-of-log", Rounding, "exp(c log(x)) = x^c", &[Unary::Exp.kind()], of_log),
    rule("exp-from-power", Rounding, "c^x = exp(x log(c)) for a constant c > 1", &[Binary::Pow.kind()], from_power),
    rule("exp-times-mask", Rounding, "exp(x) mask = select(mask, exp(x), 0) = exp(select(mask, x, -inf))", &[Binary::Mul.kind(), &prim::SELECT], masked),
    rule("tanh-from-exp", Rounding, "(exp(x) - exp(y)) / (exp(x) + exp(y)) = tanh((x - y) / 2), where exp(y) may be 1", PRODUCTS, tanh),
];

/// There may be no other factor, since one may be what keeps the product from overflowing.
fn product(g: &mut Graph, node: &Node) -> Option<Id> {
    let (mut rest, mut factors) = (Product::of_node(g, node)?, Vec::new());
    while !rest.terms.is_empty() && g.allows(&FACTORS, factors.len() + 1) {
        let (factor, others) =
            rest.first(g, |class, power| Some((g.source(class, Unary::Exp.kind())?, power)))?;
        factors.push(factor);
        rest = others;
    }
    if !rest.is_neutral() || matches!(factors[..], [] | [(_, 1.0)]) {
        return None;
    }
    let zero = g.scalar(node.ty.elem(), 0.0)?;
    let mut exponent = Sum::of(g, zero);
    for (x, power) in factors {
        let x = g.promote(x, node.ty.elem())?;
        exponent = exponent.with(g, x, power);
    }
    exponent.build(g).and_then(|exponent| g.unary(Unary::Exp, exponent))
}

fn of_log(g: &mut Graph, node: &Node) -> Option<Id> {
    let (offset, power, x) = affine_in(g, &Sum::of(g, node.operands[0]), Unary::Log)?;
    // A negative number has whole powers, but no logarithm.
    if offset != 0.0 || (power.fract() == 0.0 && !Range::NotNegative.holds(g, x)) {
        return None;
    }
    let x = g.promote(x, node.ty.elem())?;
    if power == 1.0 { Some(x) } else { g.binary_scalar(Binary::Pow, x, power) }
}

fn from_power(g: &mut Graph, node: &Node) -> Option<Id> {
    let base = g.number(node.operands[0]).filter(|&base| base > 1.0 && base.is_finite())?;
    let exponent = g.scale(node.operands[1], base.ln())?;
    g.unary(Unary::Exp, exponent)
}

fn masked(g: &mut Graph, node: &Node) -> Option<Id> {
    let (mask, x) = Masked::of(g, node, |class| g.source(class, Unary::Exp.kind()))?;
    mask.fill(g, x, f64::NEG_INFINITY).and_then(|masked| g.unary(Unary::Exp, masked))
}

/// `weight (exp(x) + ratio exp(y))`.
struct TwoExponentials {
    weight: f64,
    ratio: f64,
    x: Id,
    /// `None` for 0.
    y: Option<Id>,
}

impl TwoExponentials {
    fn readings(g: &Graph, class: Id) -> impl Iterator<Item = TwoExponentials> {
        let exp = |class, weight| Some((weight, g.source(class, Unary::Exp.kind())?));
        Sum::of(g, class).find_beside(g, 1, exp).into_iter().filter_map(move |((weight, x), rest)| {
            let (other, y) = match affine_in(g, &rest, Unary::Exp) {
                Some((0.0, other, y)) => (other, Some(g.find(y))),
                _ => rest.terms.is_empty().then_some((rest.constant, None))?,
            };
            Some(TwoExponentials { weight, ratio: other / weight, x: g.find(x), y })
        })
    }
}

fn tanh(g: &mut Graph, node: &Node) -> Option<Id> {
    let has_ratio = |both: &TwoExponentials, ratio| equal(node.ty.elem(), both.ratio, ratio);
    let denominator = |class, power| {
        (power == -1.0).then(|| TwoExponentials::readings(g, class).find(|sum| has_ratio(sum, 1.0)))?
    };
    let (sum, rest) = Product::of_node(g, node)?.first(g, denominator)?;
    let is_difference = |own: &TwoExponentials| has_ratio(own, -1.0) && (own.x, own.y) == (sum.x, sum.y);
    let numerator =
        |class, power| (power == 1.0).then(|| TwoExponentials::readings(g, class).find(is_difference))?;
    let (difference, rest) = rest.first(g, numerator)?;
    let half = match (g.scaled(sum.x), sum.y.map(|y| (y, g.scaled(y)))) {
        (_, None) => g.scale(sum.x, 0.5)?,
        ((a, x), Some((_, (b, other)))) if g.same(x, other) => g.scale(x, (a - b) / 2.0)?,
        (_, Some((y, _))) => g.binary(Binary::Sub, sum.x, y).and_then(|gap| g.scale(gap, 0.5))?,
    };
    let tanh = g.unary(Unary::Tanh, half)?;
    rest.joined_to(difference.weight / sum.weight, 1.0)?.times(g, tanh)
}
