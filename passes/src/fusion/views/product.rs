//! A class as a product of powers.

use egg::Id;
use eggfuse_dialects::prim::{Binary, Unary};

use super::terms::{Algebra, Terms};
use crate::fusion::budgets::{Budget, CHAIN, FACTORS};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::equal;
use crate::sort::sort_few;

/// `constant Π term^weight`.
pub(in crate::fusion) type Product = Terms<Multiplicative>;

#[derive(Clone, PartialEq)]
pub(in crate::fusion) struct Multiplicative;

impl Algebra for Multiplicative {
    const NEUTRAL: f64 = 1.0;
    const BUDGET: &Budget = &FACTORS;

    fn absorb(constant: f64, number: f64, power: f64) -> Option<f64> {
        Some(constant * number.powf(power)).filter(|product| product.is_normal())
    }

    fn open(g: &Graph, node: &Node, power: f64, product: Product) -> Option<Product> {
        // A root does not split over factors that may be negative, and √(x²) is not x.
        let is_whole = power.fract() == 0.0;
        let splits = |a, b| is_whole || [a, b].into_iter().any(|x| g.number(x).is_some_and(|n| n > 0.0));
        match (node.unary(), node.binary(), &node.operands[..]) {
            (Some(Unary::Neg), _, &[x]) => Some(product.joined_to(-1.0, power)?.with(g, x, power)),
            (Some(Unary::Abs), _, &[x]) if power % 2.0 == 0.0 => Some(product.with(g, x, power)),
            (Some(Unary::Sqrt), _, &[x]) => Some(product.with(g, x, power / 2.0)),
            (_, Some(Binary::Mul), &[a, b]) if splits(a, b) => {
                Some(product.with(g, a, power).with(g, b, power))
            }
            (_, Some(Binary::Div), &[a, b]) if splits(a, b) => {
                Some(product.with(g, a, power).with(g, b, -power))
            }
            (_, Some(Binary::Add), &[a, b]) if g.same(a, b) => {
                Some(product.joined_to(2.0, power)?.with(g, a, power))
            }
            (_, Some(Binary::Add), &[a, b]) if g.number(a) == Some(0.0) => Some(product.with(g, b, power)),
            (_, Some(Binary::Add), &[a, b]) if g.number(b) == Some(0.0) => Some(product.with(g, a, power)),
            (_, Some(Binary::Sub), &[a, b]) if g.number(a) == Some(0.0) => {
                Some(product.joined_to(-1.0, power)?.with(g, b, power))
            }
            (_, Some(Binary::Pow), &[x, exponent]) => {
                let exponent =
                    g.number(exponent).filter(|n| n.is_normal() && (is_whole || n % 2.0 != 0.0))?;
                Some(product.with(g, x, power * exponent))
            }
            _ => None,
        }
    }
}

impl Product {
    /// `(c, x)` if this is `c x`.
    pub(in crate::fusion) fn as_multiple(&self) -> Option<(f64, Id)> {
        match self.terms[..] {
            [(x, 1.0)] => Some((self.constant, x)),
            _ => None,
        }
    }

    /// `(c, x)` if this is `c x²`.
    pub(in crate::fusion) fn as_square(&self, g: &Graph) -> Option<(f64, Id)> {
        let signed =
            |x, power| g.source(x, Unary::Abs.kind()).is_none_or(|own| g.same(own, x)).then_some((x, power));
        self.find(g, signed).into_iter().find_map(|((x, power), rest)| {
            let rest = match power {
                2.0 => rest,
                1.0 if !rest.terms.is_empty() => rest.cancel(g, x, 1.0)?,
                _ => return None,
            };
            rest.terms.is_empty().then_some((rest.constant, x))
        })
    }

    /// With the power of its only factor taken inside, until the powers cancel as in `(√x)²`.
    pub(super) fn without_roots(mut self, g: &Graph) -> Option<Product> {
        let mut fuel = CHAIN.fuel();
        while fuel.spend(g).is_some() {
            let [(class, power)] = self.terms[..] else { return None };
            if power == 1.0 {
                return Some(self);
            }
            let inner = self.openings(g, class, power).next()?;
            self = inner.joined_to(self.constant, 1.0)?;
        }
        None
    }

    pub(in crate::fusion) fn has_unit_constant(&self) -> bool {
        equal(self.elem, self.constant, 1.0)
    }

    /// With factors taken apart, if constants inside them then cancel the one outside.
    pub(in crate::fusion) fn tidied(self, g: &Graph) -> Product {
        let mut opened = self.clone();
        let mut fuel = CHAIN.fuel();
        while fuel.spend(g).is_some() {
            if opened.has_unit_constant() {
                return opened;
            }
            let open = |((class, power), others): (_, Product)| {
                others.merged(g, &self.openings(g, class, power).next()?)
            };
            let Some(next) = opened.picks().find_map(open) else { break };
            opened = next;
        }
        self
    }

    pub(in crate::fusion) fn build(&self, g: &mut Graph) -> Option<Id> {
        let Product { constant, mut terms, .. } = self.clone().tidied(g);
        sort_few(&mut terms, |&(_, power)| power < 0.0);
        let mut product = None;
        for (class, power) in terms {
            let factor = match power.abs() {
                1.0 => class,
                0.5 => g.unary(Unary::Sqrt, class)?,
                2.0 => g.binary(Binary::Mul, class, class)?,
                exponent => g.binary_scalar(Binary::Pow, class, exponent)?,
            };
            product = Some(match product {
                None if power > 0.0 => factor,
                None => g.scalar(self.elem, 1.0).and_then(|one| g.binary(Binary::Div, one, factor))?,
                Some(product) => {
                    g.binary(if power > 0.0 { Binary::Mul } else { Binary::Div }, product, factor)?
                }
            });
        }
        match product {
            Some(product) => g.scale(product, constant),
            None => g.scalar(self.elem, constant),
        }
    }

    /// Builds `x` times this.
    pub(in crate::fusion) fn times(self, g: &mut Graph, x: Id) -> Option<Id> {
        self.tidied(g).with(g, x, 1.0).build(g)
    }
}

impl Graph {
    /// `(c, base)` such that `x` is `c base`, and `base` has the same type.
    pub(in crate::fusion) fn scaled(&self, x: Id) -> (f64, Id) {
        let (mut factor, mut base) = (1.0, x);
        let mut fuel = CHAIN.fuel();
        while fuel.spend(self).is_some() {
            let multiple = |node| Product::of_node(self, node)?.as_multiple();
            let mut multiples = self.nodes(base).iter().filter_map(multiple);
            match multiples.find(|&(_, inner)| self.ty(inner) == self.ty(x)) {
                Some((more, inner)) if !self.facts(base).is_fused => (factor, base) = (factor * more, inner),
                _ => break,
            }
        }
        (factor, base)
    }
}
