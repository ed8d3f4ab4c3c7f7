//! RMSNorm and LayerNorm. The first is defined once; the second is the first of a centred value; and a weight
//! and a bias are absorbed afterwards.

use egg::Id;
use eggfuse_dialects::nn::{self, Affine, EPSILON};
use eggfuse_dialects::prim::{Binary, Reduction};
use eggfuse_dialects::shapes::broadcasts_to;
use eggfuse_ir::{AXES, Sizes, attrs};

use super::{PRODUCTS, Rule, SUMS, rule};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::Rounding;
use crate::fusion::numerics::{equal, shortened};
use crate::fusion::views::{Product, Sum};

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("centre", Rounding, "a x + b sum(x) = a (x - mean(x)) where b = -a / n", SUMS, centre),
    rule("variance-from-moments", Rounding, "mean(x²) - mean(x)² = mean((x - mean(x))²)", SUMS, variance_from_moments),
    rule("variance-from-covariance", Rounding, "mean((x - mean(x)) x) = mean((x - mean(x))²)", &[Reduction::Mean.kind(), Reduction::Sum.kind()], variance_from_covariance),
    rule("mean-of-padded-squares", Rounding, "mean(x² + epsilon) = mean(x²) + epsilon", &[Reduction::Mean.kind()], mean_of_padded_squares),
    rule("rms-norm", Rounding, "x / √(mean(x²) + epsilon) = rms_norm(x)", PRODUCTS, rms_norm),
    rule("layer-norm", Rounding, "rms_norm(x - mean(x)) = layer_norm(x)", &[&nn::RMS_NORM], layer_norm),
    rule("norm-weight", Rounding, "norm(x) weight = norm(x, weight)", PRODUCTS, norm_weight),
    rule("norm-unit-offset", Rounding, "norm(x) + norm(x) weight = norm(x, 1 + weight)", SUMS, norm_unit_offset),
    rule("norm-bias", Rounding, "layer_norm(x, weight) + bias = layer_norm(x, weight, bias)", SUMS, norm_bias),
];

/// `factor mean(x)` over `axes`, whether it is written as a mean or as a sum.
pub(super) struct Mean {
    factor: f64,
    pub x: Id,
    axes: Sizes,
}

impl Mean {
    pub(super) fn of(g: &Graph, class: Id) -> Option<Mean> {
        Mean::readings(g, class).next()
    }

    /// Each way in which `class` is a mean. One over several axes may take them one at a time.
    fn readings(g: &Graph, class: Id) -> impl Iterator<Item = Mean> {
        Mean::single_ops(g, class).map(|outer| {
            let (between, inner) = g.scaled(outer.x);
            let Some(mut inner) = Mean::single_ops(g, inner).next() else { return outer };
            inner.axes.extend(outer.axes);
            inner.axes.sort_unstable();
            inner.axes.dedup();
            Mean { factor: outer.factor * between * inner.factor, ..inner }
        })
    }

    fn single_ops(g: &Graph, class: Id) -> impl Iterator<Item = Mean> {
        let of_kind = move |op: Reduction| g.nodes(class).iter().filter(move |node| node.is(op.kind()));
        of_kind(Reduction::Mean).chain(of_kind(Reduction::Sum)).filter_map(|node| Mean::of_node(g, node))
    }

    fn of_node(g: &Graph, node: &Node) -> Option<Mean> {
        let (x, axes) = (node.operands[0], AXES.of(&node.attrs));
        let factor = if node.is(Reduction::Sum.kind()) { g.reduced_count(node)? } else { 1.0 };
        (factor > 0.0).then_some(Mean { factor, x, axes })
    }

    /// This as a mean of squares: the `x` of the result is what is squared.
    fn of_squares(g: &Graph, class: Id) -> Option<Mean> {
        Mean::readings(g, class).find_map(|mean| {
            let (factor, x) =
                Product::of(g, mean.x).as_square(g).filter(|&(_, x)| g.shape(x) == g.shape(mean.x))?;
            Some(Mean { factor: mean.factor * factor, x, axes: mean.axes })
        })
    }

    /// `Mean { factor, x }` such that `sum` is `factor (x - mean(x))`.
    fn centring(g: &Graph, sum: &Sum) -> Option<Mean> {
        let found = sum.find(g, |class, weight| Some((Mean::of(g, class)?, weight)));
        found.into_iter().find_map(|((mean, weight), rest)| {
            let (inner, base) = g.scaled(mean.x);
            [(1.0, mean.x), (inner, base)].into_iter().find_map(|(inner, x)| {
                let factor = -weight * mean.factor * inner;
                rest.cancel(g, x, factor)?.is_neutral().then(|| Mean { factor, x, axes: mean.axes.clone() })
            })
        })
    }

    /// `mean(x)`, without the factor.
    fn build(&self, g: &mut Graph, x: Id) -> Option<Id> {
        g.op(Reduction::Mean.kind(), &[x], attrs! { axes: &self.axes[..] })
    }

    /// `x - mean(x)`, without the factor.
    fn centred(&self, g: &mut Graph) -> Option<Id> {
        let mean = self.build(g, self.x)?;
        g.binary(Binary::Sub, self.x, mean)
    }
}

/// Puts every spelling of a centred value in one class.
fn centre(g: &mut Graph, node: &Node) -> Option<Id> {
    let mean = Mean::centring(g, &Sum::of_node(g, node)?)?;
    let centred = mean.centred(g)?;
    g.scale(centred, mean.factor)
}

fn variance_from_moments(g: &mut Graph, node: &Node) -> Option<Id> {
    let found = Sum::of_node(g, node)?.find(g, |class, weight| Some((Mean::of_squares(g, class)?, weight)));
    let (mean, factor, rest) = found.into_iter().find_map(|((squares, weight), rest)| {
        let (inner, base) = g.scaled(squares.x);
        let factor = weight * squares.factor;
        let cancels = |class, weight: f64| {
            let (outside, root) = Product::of(g, class).as_square(g)?;
            let (between, root) = g.scaled(root);
            let mean = Mean::of(g, root).filter(|mean| mean.axes == squares.axes)?;
            let (own, x) = g.scaled(mean.x);
            let total = weight * outside * (between * mean.factor * own / inner).powi(2);
            (g.same(x, base) && equal(node.ty.elem(), total, -factor)).then_some(())
        };
        let (_, rest) = rest.first(g, cancels)?;
        Some((squares, factor, rest))
    })?;
    let centred = mean.centred(g)?;
    let square = g.binary(Binary::Mul, centred, centred)?;
    let variance = mean.build(g, square)?;
    rest.with(g, variance, factor).build(g)
}

fn variance_from_covariance(g: &mut Graph, node: &Node) -> Option<Id> {
    let (product, axes) = (node.operands[0], AXES.of(&node.attrs));
    let centring = |class, power| {
        if power != 1.0 {
            return None;
        }
        let mean = Mean::centring(g, &Sum::of(g, class))?;
        (mean.axes == axes && g.shape(mean.x) == g.shape(product)).then_some(mean)
    };
    let found = Product::of(g, product).find(g, centring);
    let (mean, rest) = found.into_iter().find_map(|(mean, rest)| {
        let rest = rest.cancel(g, mean.x, 1.0).filter(|rest| rest.terms.is_empty())?;
        Some((mean, rest))
    })?;
    let centred = mean.centred(g)?;
    let square = g.binary(Binary::Mul, centred, centred)?;
    let square = g.scale(square, mean.factor * rest.constant)?;
    g.op(node.kind, &[square], node.attrs.clone())
}

fn mean_of_padded_squares(g: &mut Graph, node: &Node) -> Option<Id> {
    let is_square = |class| Product::of(g, class).as_square(g).map(|_| class);
    let (padding, weight, square) = Sum::of(g, node.operands[0]).affine(g, is_square)?;
    if padding == 0.0 || g.shape(square) != g.shape(node.operands[0]) {
        return None;
    }
    let mean = g.op(node.kind, &[square], node.attrs.clone()).and_then(|mean| g.scale(mean, weight))?;
    g.binary_scalar(Binary::Add, mean, padding)
}

fn rms_norm(g: &mut Graph, node: &Node) -> Option<Id> {
    let product = Product::of_node(g, node)?;
    let padded = |class| Sum::of(g, class).affine(g, |class| Mean::of_squares(g, class));
    let found =
        product.find(g, |class, power| if power == -0.5 { Some((class, padded(class)?)) } else { None });
    if found.is_empty() && g.egraph.are_explanations_enabled() {
        return explain_divisor(g, &product);
    }
    let &((root, _), _) = found.first()?;
    found.into_iter().find_map(|((class, (padding, weight, squares)), rest)| {
        let spread = weight * squares.factor;
        if spread <= 0.0 || padding < 0.0 || rest.terms.is_empty() {
            return None;
        }
        // Centring what is centred already changes nothing, so either may be the numerator.
        let is_alike = |mean: &Mean| mean.axes == squares.axes && g.rank(mean.x) == g.rank(squares.x);
        let centred = |x| Mean::centring(g, &Sum::of(g, x)).filter(is_alike);
        let once = centred(squares.x).filter(|outer| outer.factor == 1.0 && centred(outer.x).is_some());
        let op = if centred(squares.x).is_some() { &nn::LAYER_NORM } else { &nn::RMS_NORM };
        let numerators = [squares.x].into_iter().chain(once.map(|outer| outer.x));
        let Some((x, rest)) = numerators.into_iter().find_map(|x| Some((x, rest.cancel(g, x, 1.0)?))) else {
            return g.decline(root, op, "what is divided is not the value whose squares are averaged");
        };
        // What is squared may be the opposite of what is divided, as in (mean(x) - x)².
        let (x, rest) = match rest.constant < 0.0 && g.scaled(x).0 < 0.0 {
            true => (g.scale(x, -1.0)?, rest.joined_to(-1.0, 1.0)?),
            false => (x, rest),
        };
        let rest = rest.joined_to(spread, -0.5)?.tidied(g);
        // The squares may be those of a multiple of x.
        let (inner, base) = g.scaled(x);
        // A stored weight takes in any factor when the model is loaded.
        let is_weight = !rest.terms.is_empty() && rest.terms.iter().all(|&(x, _)| g.facts(x).is_constant);
        if !rest.has_unit_constant()
            && !is_weight
            && !equal(g.elem(x), spread, 1.0)
            && !equal(g.elem(x), spread * inner * inner, 1.0)
        {
            let reason = format!("the sum of squares is divided by {:.6} n, not by n", 1.0 / spread);
            return if class == root { g.decline(root, op, reason) } else { None };
        }
        let (x, inner) = if inner > 0.0 && !equal(g.elem(x), spread, 1.0) { (base, inner) } else { (x, 1.0) };
        let epsilon = shortened(g.elem(x), padding / (spread * inner * inner));
        let x = g.promote(x, node.ty.elem())?;
        let norm = g.op(&nn::RMS_NORM, &[x], attrs! { axes: &squares.axes[..], epsilon: epsilon })?;
        rest.times(g, norm)
    })
}

/// Notes divisors that are nearly a root mean square.
fn explain_divisor(g: &mut Graph, product: &Product) -> Option<Id> {
    let under_root = |class| {
        let roots = Product::of(g, class).find(g, |class, power| (power == 0.5).then_some(class));
        roots.into_iter().find(|&(root, _)| Mean::of_squares(g, g.scaled(root).1).is_some()).map(drop)
    };
    let reason = |class: Id, power: f64| {
        let clamped = g
            .as_op(class, Binary::Max.kind())
            .and_then(|max| max.operands.iter().find_map(|&x| under_root(x)));
        let reason = match power {
            -1.0 if clamped.is_some() => "the root is clamped from below, where a norm adds epsilon under it",
            -1.0 if Sum::of(g, class).affine(g, under_root)?.0 != 0.0 => {
                "epsilon is added outside the square root"
            }
            -0.5 if Sum::of(g, class).affine(g, |class| Mean::of(g, class)).is_some() => {
                "the mean is not of squares"
            }
            _ => return None,
        };
        Some((class, reason))
    };
    let ((class, reason), _) = product.first(g, reason)?;
    g.decline(class, &nn::RMS_NORM, reason)
}

fn layer_norm(g: &mut Graph, node: &Node) -> Option<Id> {
    let mean = Mean::centring(g, &Sum::of(g, node.operands[0]))?;
    if mean.axes != AXES.of(&node.attrs) || g.shape(mean.x) != node.ty.shape() {
        return None;
    }
    let x = g.promote(mean.x, node.ty.elem())?;
    let epsilon = shortened(g.elem(x), EPSILON.of(&node.attrs) / mean.factor.powi(2));
    let operands = [&[x], &node.operands[1..]].concat();
    let norm = g.op(&nn::LAYER_NORM, &operands, node.attrs.clone().with("epsilon", epsilon))?;
    g.scale(norm, mean.factor.signum())
}

/// The norm that computes `class` and has no bias. LayerNorm comes first, as it leaves less undone.
fn unbiased_norm(g: &Graph, class: Id) -> Option<Node> {
    let norms = g.nodes(class).iter().filter(|node| node.is(&nn::LAYER_NORM) || node.is(&nn::RMS_NORM));
    let norms = norms.map(|norm| without_idle_parameters(g, norm));
    let best = norms.max_by_key(|node| (node.is(&nn::LAYER_NORM), node.operands.len()));
    best.filter(|node| Affine::of(&node.operands).bias.is_none())
}

/// Exporters give a norm that has no parameters a weight of ones and a bias of zeros.
fn without_idle_parameters(g: &Graph, norm: &Node) -> Node {
    let mut norm = norm.clone();
    for (at, idle) in [(2, 0.0), (1, 1.0)] {
        if norm.operands.len() == at + 1 && g.number(norm.operands[at]) == Some(idle) {
            norm.operands.pop();
        }
    }
    norm
}

/// Whether the terms are parameters of `norm`, rather than activations such as a residual or a gate.
fn are_parameters(g: &Graph, terms: &[(Id, f64)], norm: &Node) -> bool {
    let shape = norm.ty.shape();
    terms
        .iter()
        .all(|&(x, _)| broadcasts_to(g.shape(x), shape) && (g.facts(x).is_constant || g.shape(x) != shape))
}

fn norm_weight(g: &mut Graph, node: &Node) -> Option<Id> {
    let found =
        Product::of_node(g, node)?.find(g, |class, power| unbiased_norm(g, class).filter(|_| power == 1.0));
    let (norm, weight) = found.into_iter().find(|(norm, weight)| are_parameters(g, &weight.terms, norm))?;
    let weight = match Affine::of(&norm.operands).weight {
        None if weight.terms.is_empty() => return None,
        None => weight.build(g)?,
        // Two weights merge only where that costs nothing in a run.
        Some(own)
            if weight.terms.iter().all(|&(x, _)| g.facts(x).is_constant) && g.facts(own).is_constant =>
        {
            weight.times(g, own)?
        }
        Some(_) => return None,
    };
    g.op(norm.kind, &[norm.operands[0], weight], norm.attrs.clone())
}

fn norm_unit_offset(g: &mut Graph, node: &Node) -> Option<Id> {
    let norm = |class, weight| unbiased_norm(g, class).filter(|_| weight == 1.0);
    let found = Sum::of_node(g, node)?.find(g, norm);
    let (weighted, rest) =
        found.into_iter().filter(|(plain, _)| plain.operands.len() == 1).find_map(|(plain, rest)| {
            let is_weighted = |other: &Node| {
                other.is(plain.kind)
                    && other.attrs == plain.attrs
                    && other.operands.len() == 2
                    && g.same(other.operands[0], plain.operands[0])
            };
            rest.first(g, |class, weight| norm(class, weight).filter(is_weighted))
        })?;
    let weight = g.binary_scalar(Binary::Add, weighted.operands[1], 1.0)?;
    let norm = g.op(weighted.kind, &[weighted.operands[0], weight], weighted.attrs.clone())?;
    rest.with(g, norm, 1.0).build(g)
}

fn norm_bias(g: &mut Graph, node: &Node) -> Option<Id> {
    let norm =
        |class, weight| unbiased_norm(g, class).filter(|norm| weight == 1.0 && norm.is(&nn::LAYER_NORM));
    let found = Sum::of_node(g, node)?.find(g, norm);
    let (norm, bias) = found
        .into_iter()
        .find(|(norm, bias)| !bias.terms.is_empty() && are_parameters(g, &bias.terms, norm))?;
    let weight = Affine::of(&norm.operands).weight.or_else(|| g.scalar(norm.ty.elem(), 1.0))?;
    let bias = bias.build(g)?;
    g.op(&nn::LAYER_NORM, &[norm.operands[0], weight, bias], norm.attrs.clone())
}
