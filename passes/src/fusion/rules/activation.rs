//! Activations. Each is `x` times a gate: a sigmoid, or the normal distribution function, of a polynomial in `x`.

use std::f64::consts::SQRT_2;

use egg::Id;
use eggfuse_dialects::nn::{self, QUICK_GELU_SCALE, TANH_GELU_CUBIC, TANH_GELU_SCALE};
use eggfuse_dialects::prim::Unary;
use eggfuse_ir::{Attrs, Elem, OpKind, attrs};

use super::algebra::affine_in;
use super::{PRODUCTS, Rule, SUMS, rule};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::Rounding;
use crate::fusion::numerics::{equal, is_named};
use crate::fusion::views::{Cubic, Product, Sum};

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("gelu", Rounding, "x (1 + erf(x / √2)) / 2 = gelu(x)", PRODUCTS, gelu),
    rule("sigmoid-gate", Rounding, "x sigmoid(p(x)) = silu(x), quick_gelu(x) or gelu_tanh(x), by the polynomial p", PRODUCTS, logistic),
    rule("quick-gelu-from-silu", Rounding, "silu(1.702 x) / 1.702 = quick_gelu(x)", PRODUCTS, quick_gelu_from_silu),
    rule("activation-reflection", Rounding, "f(x) - x = f(-x) for each activation f", SUMS, reflection),
    rule("gated-unit", Rounding, "f(gate) up = swiglu(gate, up) or geglu(gate, up), by the activation f", PRODUCTS, gated_unit),
];

/// The gate of an activation, and the product that it was found in.
struct Gated {
    gate: Id,
    /// The gate's argument is `slope` times this.
    argument: Id,
    slope: f64,
    rest: Product,
}

fn gelu(g: &mut Graph, node: &Node) -> Option<Id> {
    let gate = |class, power| {
        if power == 1.0 { Some((class, affine_in(g, &Sum::of(g, class), Unary::Erf)?)) } else { None }
    };
    let found = Product::of_node(g, node)?.find(g, gate);
    found.into_iter().filter(|((_, (a, ..)), _)| *a != 0.0).find_map(|((gate, (a, b, argument)), rest)| {
        if !equal(node.ty.elem(), a.abs(), b.abs()) {
            return g.decline(
                gate,
                &nn::GELU,
                format!("the gate is {a:.6} + {b:.6} erf, and the two must be equal"),
            );
        }
        // erf is odd.
        let gated = Gated { gate, argument, slope: (b / a).signum(), rest: rest.joined_to(2.0 * a, 1.0)? };
        gated.activate(g, &nn::GELU, node.ty.elem())
    })
}

fn logistic(g: &mut Graph, node: &Node) -> Option<Id> {
    let gate = |class, power| Some((class, g.source(class, Unary::Sigmoid.kind()).filter(|_| power == 1.0)?));
    let found = Product::of_node(g, node)?.find(g, gate).into_iter();
    let gates: Vec<_> =
        found.map(|((gate, argument), rest)| Gated { gate, argument, slope: 1.0, rest }).collect();
    // One activation may be a multiple of another, so one that leaves no other factor goes first.
    let mut with_factors = None;
    for op in [&nn::GELU_TANH, &nn::QUICK_GELU, &nn::SILU] {
        match gates.iter().find_map(|gated| gated.activate(g, op, node.ty.elem())) {
            Some(whole) if g.as_op(whole, op).is_some() => return Some(whole),
            product => with_factors = with_factors.or(product),
        }
    }
    with_factors
}

/// The linear and the cubic coefficient of the argument of an activation's gate.
fn coefficients(op: OpKind) -> (f64, f64) {
    match op {
        _ if op == &nn::GELU => (1.0 / SQRT_2, 0.0),
        _ if op == &nn::GELU_TANH => (TANH_GELU_SCALE, TANH_GELU_SCALE * TANH_GELU_CUBIC),
        _ if op == &nn::QUICK_GELU => (QUICK_GELU_SCALE, 0.0),
        _ => (1.0, 0.0),
    }
}

impl Gated {
    /// The product with the gate and its `x` replaced by `op`.
    fn activate(&self, g: &mut Graph, op: OpKind, elem: Elem) -> Option<Id> {
        if self.rest.terms.is_empty() {
            return None;
        }
        let (linear, cubic) = coefficients(op);
        let readings = Cubic::readings(g, self.argument);
        // Quick GELU's near misses are SiLU's too, and one report is enough.
        let is_cubic = readings.iter().any(|(_, polynomial)| polynomial.0[3] != 0.0);
        let is_nearest = op == &nn::GELU || op == if is_cubic { &nn::GELU_TANH } else { &nn::SILU };
        let mut reason = "what multiplies the gate is not the gate's own input".to_owned();
        for (x, polynomial) in readings {
            let Cubic([0.0, found_linear, 0.0, found_cubic]) = polynomial.scaled(self.slope) else {
                continue;
            };
            let whole = self.rest.without(g, x, 1.0);
            let Some(rest) = whole.clone().or_else(|| self.rest.cancel(g, x, 1.0)) else { continue };
            // This is the activation of `scale x`. A 16-bit constant may have been widened with `x`.
            let precision = g.widened_from(x).map_or(g.elem(x), |narrow| g.elem(narrow));
            let is_close = |found, named| {
                if op == &nn::SILU { equal(elem, found, named) } else { is_named(precision, found, named) }
            };
            let scale = if is_close(found_linear, linear) { 1.0 } else { found_linear / linear };
            if !is_close(found_cubic, cubic * scale.powi(3)) {
                reason = format!(
                    "the cubic coefficient is {:.6}, not {:.6}",
                    found_cubic / found_linear,
                    cubic / linear
                );
                continue;
            }
            let Some(mut rest) = rest.joined_to(scale, -1.0).map(|rest| rest.tidied(g)) else { continue };
            if scale != 1.0 && is_close(rest.constant, 1.0) {
                rest.constant = 1.0;
            }
            // With factors both inside and outside, x sigmoid(2x) would pass for a SiLU, at no gain.
            if rest.has_unit_constant() || (scale == 1.0 && whole.is_some()) {
                let x = g.promote(x, elem).and_then(|x| rescaled(g, x, scale))?;
                let activated = g.op(op, &[x], Attrs::default())?;
                return rest.times(g, activated);
            }
            reason = format!("the gate's input is scaled by {found_linear:.6}, not {linear:.6}");
        }
        if is_nearest { g.decline(self.gate, op, reason) } else { None }
    }
}

/// `scale x`, where `scale` is as inexact as the irrational that it came from.
fn rescaled(g: &mut Graph, x: Id, scale: f64) -> Option<Id> {
    let (factor, base) = g.scaled(x);
    if scale != 1.0 && is_named(g.elem(x), scale * factor, 1.0) { Some(base) } else { g.scale(x, scale) }
}

fn quick_gelu_from_silu(g: &mut Graph, node: &Node) -> Option<Id> {
    let silu = |class, power| {
        let (factor, x) = g.scaled(g.source(class, &nn::SILU).filter(|_| power == 1.0)?);
        is_named(g.elem(x), factor, QUICK_GELU_SCALE).then_some((factor, x))
    };
    let ((factor, x), rest) = Product::of_node(g, node)?.first(g, silu)?;
    let mut rest = rest.joined_to(factor, 1.0)?.tidied(g);
    if !is_named(g.elem(x), rest.constant, 1.0) {
        return None;
    }
    rest.constant = 1.0;
    let activated = g.op(&nn::QUICK_GELU, &[x], Attrs::default())?;
    rest.times(g, activated)
}

fn reflection(g: &mut Graph, node: &Node) -> Option<Id> {
    let activation = |class, weight| {
        let mut activations = [&nn::GELU, &nn::GELU_TANH, &nn::QUICK_GELU, &nn::SILU].into_iter();
        activations.find_map(|op| Some((op, g.source(class, op)?, weight)))
    };
    let ((op, x, weight), rest) = Sum::of_node(g, node)?.first(g, activation)?;
    // Where the sum has other terms, x is a residual rather than a part of the activation.
    rest.cancel(g, x, -weight).filter(Sum::is_neutral)?;
    let reflected = g.scale(x, -1.0).and_then(|x| g.op(op, &[x], Attrs::default()))?;
    g.scale(reflected, weight)
}

/// Each activation, the gated unit that it makes, and its name there.
const GATED_UNITS: [(OpKind, OpKind, Option<&str>); 4] = [
    (&nn::SILU, &nn::SWIGLU, None),
    (&nn::GELU, &nn::GEGLU, Some("erf")),
    (&nn::GELU_TANH, &nn::GEGLU, Some("tanh")),
    (&nn::QUICK_GELU, &nn::GEGLU, Some("quick")),
];

/// An activation times a second projection. A mask or a gain is not one, and stays a plain product.
fn gated_unit(g: &mut Graph, node: &Node) -> Option<Id> {
    let activation = |class, power| {
        let unit = |&(kind, op, name): &(OpKind, _, _)| Some((g.source(class, kind)?, op, name));
        GATED_UNITS.iter().find_map(unit).filter(|_| power == 1.0)
    };
    let found = Product::of_node(g, node)?.find(g, activation);
    let ((gate, op, name), up) = found.into_iter().find(|&((gate, ..), ref up)| {
        let is_projection =
            |&(x, power): &(Id, f64)| power > 0.0 && g.shape(x) == g.shape(gate) && !g.facts(x).is_constant;
        up.terms.iter().any(is_projection)
    })?;
    // A constant stays outside, where a later factor can still cancel it.
    let mut up = up.tidied(g);
    let factor = std::mem::replace(&mut up.constant, 1.0);
    let up = up.build(g)?;
    let unit = g.op(op, &[gate, up], attrs! {}.with_optional("activation", name))?;
    g.scale(unit, factor)
}
