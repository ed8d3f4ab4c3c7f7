//! Softmax. It is defined without the subtraction of the maximum, which a separate rule removes.

use egg::Id;
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_ir::{AXES, AXIS, Attrs, Dim, Shape, Sizes, attrs};

use super::{PRODUCTS, Rule, rule};
use crate::fusion::budgets::{CHAIN, Fuel};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::Rounding;
use crate::fusion::numerics::equal;
use crate::fusion::views::{Product, Sum};

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("softmax", Rounding, "exp(x) / sum(exp(x)) = softmax(x)", PRODUCTS, softmax),
    rule("softmax-from-log-sum-exp", Rounding, "exp(x - log(sum(exp(x)))) = softmax(x)", &[Unary::Exp.kind()], from_log_sum_exp),
    rule("softmax-deferred", Rounding, "(exp(x) @ v) / sum(exp(x)) = softmax(x) @ v", PRODUCTS, deferred),
    rule("softmax-shift", Rounding, "softmax(x - max(x)) = softmax(x)", &[&nn::SOFTMAX], shift),
];

/// `factor sum(exp(x))` over `axes`.
pub(super) struct Normalizer {
    class: Id,
    pub factor: f64,
    pub exp: Id,
    pub x: Id,
    pub axes: Sizes,
}

impl Normalizer {
    fn of(g: &Graph, class: Id) -> Option<Normalizer> {
        Normalizer::of_sum(g, class).or_else(|| Normalizer::of_guarded_sum(g, class))
    }

    /// Sees through a guard against dividing by zero, if the sum is at least 1 and the guard then does nothing.
    fn of_guarded_sum(g: &Graph, class: Id) -> Option<Normalizer> {
        g.nodes(class).iter().find_map(|guard| {
            let op = guard.binary().filter(|op| matches!(op, Binary::Max | Binary::Add))?;
            let (at, epsilon) = (0..2).find_map(|at| Some((at, g.number(guard.operands[at])?)))?;
            let is_idle =
                if op == Binary::Max { epsilon <= 1.0 } else { equal(guard.ty.elem(), 1.0 + epsilon, 1.0) };
            let sum = Normalizer::of_sum(g, guard.operands[1 - at])?;
            (is_idle && sum.is_at_least_one(g)).then_some(sum)
        })
    }

    /// With the maximum subtracted, one of the terms is `exp(0)`, or else NaN.
    fn is_at_least_one(&self, g: &Graph) -> bool {
        let is_shifted = |difference: &Node| {
            let maximum = g.as_op(difference.operands[1], Reduction::Max.kind());
            maximum.is_some_and(|maximum| {
                g.same(maximum.operands[0], difference.operands[0])
                    && AXES.of(&maximum.attrs).iter().all(|axis| self.axes.contains(axis))
            })
        };
        self.factor >= 1.0 && g.as_op(g.scaled(self.x).1, Binary::Sub.kind()).is_some_and(is_shifted)
    }

    pub(super) fn of_sum(g: &Graph, class: Id) -> Option<Normalizer> {
        let sum = g.as_op(class, Reduction::Sum.kind()).or_else(|| g.as_op(class, Reduction::Mean.kind()))?;
        let (summed, axes) = (sum.operands[0], AXES.of(&sum.attrs));
        let count = if sum.is(Reduction::Mean.kind()) { g.reduced_count(sum)? } else { 1.0 };
        let exp = |exp, power| Some((exp, g.source(exp, Unary::Exp.kind()).filter(|_| power == 1.0)?));
        let ((exp, x), rest) =
            Product::of(g, summed).find(g, exp).into_iter().find(|(_, rest)| rest.terms.is_empty())?;
        (g.shape(x) == g.shape(summed)).then_some(Normalizer {
            class,
            factor: rest.constant / count,
            exp,
            x,
            axes,
        })
    }

    /// Each normalizer that divides the product at `node`, with what is left of the product.
    fn dividing(g: &Graph, node: &Node) -> Vec<(Normalizer, Product)> {
        let normalizer = |class, power| if power == -1.0 { Normalizer::of(g, class) } else { None };
        Product::of_node(g, node).map_or(Vec::new(), |product| product.find(g, normalizer))
    }

    /// The softmax. Several axes become one, if they are neighbours.
    fn softmax(&self, g: &mut Graph) -> Option<Id> {
        let (first, last) = (*self.axes.first()?, *self.axes.last()?);
        let shape = Shape::from(g.shape(self.x));
        if (first..last).any(|axis| !self.axes.contains(&axis) && shape[axis] != 1) {
            return g.decline(self.class, &nn::SOFTMAX, "the sum is over axes that are not neighbours");
        }
        let merged =
            [&shape[..first], &[shape[first..=last].iter().product::<Dim>()], &shape[last + 1..]].concat();
        let x = g.reshape(self.x, &merged)?;
        let softmax = g.op(&nn::SOFTMAX, &[x], attrs! { axis: first })?;
        g.reshape(softmax, &shape)
    }
}

fn softmax(g: &mut Graph, node: &Node) -> Option<Id> {
    Normalizer::dividing(g, node).into_iter().find_map(|(sum, rest)| {
        let Some(rest) = rest.without(g, sum.exp, 1.0) else {
            let reason = "what is divided is not the exponential that is summed";
            return if rest.terms.is_empty() { None } else { g.decline(sum.class, &nn::SOFTMAX, reason) };
        };
        let softmax = sum.softmax(g)?;
        rest.joined_to(sum.factor, -1.0)?.times(g, softmax)
    })
}

fn from_log_sum_exp(g: &mut Graph, node: &Node) -> Option<Id> {
    let elem = node.ty.elem();
    let logarithm = |class, weight| {
        let (factor, sum) =
            g.scaled(g.source(class, Unary::Log.kind()).filter(|_| equal(elem, weight, -1.0))?);
        Normalizer::of(g, sum).filter(|sum| equal(elem, factor * sum.factor, 1.0))
    };
    let found = Sum::of(g, node.operands[0]).find(g, logarithm);
    let (sum, _) = found
        .into_iter()
        .find(|(sum, rest)| rest.cancel(g, sum.x, 1.0).is_some_and(|rest| rest.is_neutral()))?;
    sum.softmax(g)
}

fn deferred(g: &mut Graph, node: &Node) -> Option<Id> {
    Normalizer::dividing(g, node).into_iter().find_map(|(sum, rest)| {
        let weighted = |class, power| {
            let matmul = g
                .as_op(class, &prim::MATMUL)
                .filter(|_| power == 1.0 && sum.axes[..] == [g.rank(sum.x) - 1])?;
            let weights = Product::of(g, matmul.operands[0]).without(g, sum.exp, 1.0)?;
            (weights.is_neutral() && g.shape(matmul.operands[0]) == g.shape(sum.exp))
                .then_some(matmul.operands[1])
        };
        let (v, rest) = rest.first(g, weighted)?;
        let softmax = sum.softmax(g)?;
        let product = g.op(&prim::MATMUL, &[softmax, v], Attrs::default())?;
        rest.joined_to(sum.factor, -1.0)?.times(g, product)
    })
}

/// Only a maximum of the input itself is dropped. Any other shift may be a mask that swamps a whole row.
fn shift(g: &mut Graph, node: &Node) -> Option<Id> {
    let axis = AXIS.of(&node.attrs);
    let found = Sum::of(g, node.operands[0])
        .find(g, |class, weight| Some((maximum_of(g, class, axis, &mut CHAIN.fuel())?, weight)));
    let (_, rest) = found.into_iter().find(|&((x, weight), ref rest)| {
        // (x - max(x)) c does not overflow in a row that is all the lowest float, and x c may.
        let is_safe = -weight * g.scaled(x).0.abs() <= 1.0 + 1e-6;
        weight < 0.0 && is_safe && g.shape(x) == node.ty.shape() && rest.cancel(g, x, -weight).is_some()
    })?;
    let x = rest.build(g).and_then(|x| g.conform(x, &node.ty))?;
    g.op(&nn::SOFTMAX, &[x], node.attrs.clone())
}

/// What `class` is the maximum of along `axis`. Guards that put a number in place of an infinite one are skipped.
fn maximum_of(g: &Graph, class: Id, axis: usize, fuel: &mut Fuel) -> Option<Id> {
    fuel.spend(g)?;
    g.nodes(class).iter().find_map(|node| {
        let guarded = match &node.operands[..] {
            &[x] if node.is(Reduction::Max.kind()) => {
                return AXES.of(&node.attrs).contains(&axis).then_some(x);
            }
            [condition, branches @ ..]
                if node.is(&prim::SELECT) && g.shape(*condition) == node.ty.shape() =>
            {
                branches
            }
            both if matches!(node.binary(), Some(Binary::Max | Binary::Min)) => both,
            _ => return None,
        };
        let inner = guarded[1 - guarded.iter().position(|&x| g.number(x).is_some())?];
        maximum_of(g, inner, axis, fuel).filter(|_| g.shape(inner) == node.ty.shape())
    })
}
