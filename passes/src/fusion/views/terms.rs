//! Sums and products as multisets of terms, whatever their order, bracketing and constant factors.

use std::collections::VecDeque;
use std::marker::PhantomData;

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::Elem;
use smallvec::SmallVec;

use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::equal;

/// How many terms one search looks at.
const MAX_VISITS: usize = 64;
/// How many ops it takes apart on the way to one term.
const MAX_PATH: usize = 12;
/// How many ops a chain of constant factors, or a term being cancelled, may have.
const MAX_DEPTH: usize = 8;

/// `constant + Σ weight term`.
pub(in crate::fusion) type Sum = Terms<Additive>;
/// `constant Π term^weight`.
pub(in crate::fusion) type Product = Terms<Multiplicative>;

/// A float value taken apart. Terms broadcast, and may be a mix of f32 and 16-bit floats.
#[derive(Clone)]
pub(in crate::fusion) struct Terms<A> {
    pub constant: f64,
    pub terms: SmallVec<[(Id, f64); 4]>,
    /// The type of the whole.
    elem: Elem,
    algebra: PhantomData<A>,
}

pub(in crate::fusion) trait Algebra: Clone {
    const NEUTRAL: f64;
    const MAX_TERMS: usize;

    /// `constant` with `number` joined to it, `weight` times; `None` if that would lose information.
    fn absorb(constant: f64, number: f64, weight: f64) -> Option<f64>;

    /// Adds the terms of `node`, which itself has `weight`.
    fn open(g: &Graph, node: &Node, weight: f64, terms: Terms<Self>) -> Option<Terms<Self>>;
}

#[derive(Clone)]
pub(in crate::fusion) struct Additive;

#[derive(Clone)]
pub(in crate::fusion) struct Multiplicative;

impl Algebra for Additive {
    const NEUTRAL: f64 = 0.0;
    const MAX_TERMS: usize = 4;

    fn absorb(constant: f64, number: f64, weight: f64) -> Option<f64> {
        Some(constant + number * weight).filter(|sum| sum.is_finite())
    }

    fn open(g: &Graph, node: &Node, weight: f64, sum: Sum) -> Option<Sum> {
        match (node.binary(), &node.operands[..]) {
            (Some(Binary::Add), &[a, b]) => Some(sum.with(g, a, weight).with(g, b, weight)),
            (Some(Binary::Sub), &[a, b]) => Some(sum.with(g, a, weight).with(g, b, -weight)),
            _ => {
                let (factor, x) = Product::of_node(g, node)?.without_roots(g)?.as_multiple()?;
                Some(sum.with(g, x, weight * factor))
            }
        }
    }
}

impl Algebra for Multiplicative {
    const NEUTRAL: f64 = 1.0;
    const MAX_TERMS: usize = 7;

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

impl<A: Algebra> Terms<A> {
    fn empty(elem: Elem) -> Self {
        Terms { constant: A::NEUTRAL, terms: SmallVec::new(), elem, algebra: PhantomData }
    }

    /// The class as its own only term.
    pub(in crate::fusion) fn of(g: &Graph, class: Id) -> Self {
        Self::empty(g.elem(class)).with(g, class, 1.0)
    }

    /// The node's operands as terms.
    pub(in crate::fusion) fn of_node(g: &Graph, node: &Node) -> Option<Self> {
        A::open(g, node, 1.0, Self::empty(node.ty.elem()))
    }

    /// With one more term. Opposite terms do not cancel: `x / x` and `x - x` may be NaN.
    pub(in crate::fusion) fn with(mut self, g: &Graph, class: Id, weight: f64) -> Self {
        let class = g.find(class);
        if let Some(constant) = g.number(class).and_then(|number| A::absorb(self.constant, number, weight)) {
            self.constant = constant;
        } else if let Some(term) = self.terms.iter_mut().find(|term| term.0 == class && term.1 * weight > 0.0)
        {
            term.1 += weight;
        } else {
            self.terms.push((class, weight));
        }
        self
    }

    /// With `number` joined to the constant, `weight` times.
    pub(in crate::fusion) fn joined_to(mut self, number: f64, weight: f64) -> Option<Self> {
        self.constant = A::absorb(self.constant, number, weight)?;
        Some(self)
    }

    fn merged(&self, g: &Graph, other: &Self) -> Option<Self> {
        let start = self.clone().joined_to(other.constant, 1.0)?;
        Some(other.terms.iter().fold(start, |all, &(class, weight)| all.with(g, class, weight)))
    }

    /// The terms of `class`, in each way that it has any.
    fn openings(&self, g: &Graph, class: Id, weight: f64) -> impl Iterator<Item = Self> {
        let (elem, nodes) = (self.elem, if g.facts(class).is_fused { &[] } else { g.nodes(class) });
        nodes.iter().filter_map(move |node| match g.is_transparent(node, elem) {
            true => Some(Self::empty(elem).with(g, node.operands[0], weight)),
            false => A::open(g, node, weight, Self::empty(elem)),
        })
    }

    /// Each term, and the others.
    fn picks(&self) -> impl Iterator<Item = ((Id, f64), Self)> {
        (0..self.terms.len()).map(|index| {
            let mut others = self.clone();
            (others.terms.remove(index), others)
        })
    }

    /// The terms that pass `test`, outermost first, each with what is left without it. Only the ops on the way
    /// to a term are taken apart.
    pub(in crate::fusion) fn find<T>(
        &self,
        g: &Graph,
        test: impl Fn(Id, f64) -> Option<T>,
    ) -> Vec<(T, Self)> {
        self.find_beside(g, usize::MAX, test)
    }

    /// The same, for the terms that leave at most `max_others` others. Taking an op apart never makes them fewer,
    /// so a small bound ends the search early.
    pub(in crate::fusion) fn find_beside<T>(
        &self,
        g: &Graph,
        max_others: usize,
        test: impl Fn(Id, f64) -> Option<T>,
    ) -> Vec<(T, Self)> {
        let mut found = Vec::new();
        let mut seen = SmallVec::<[(Id, f64, usize); 16]>::new();
        let mut queue: VecDeque<_> = self.picks().map(|(term, others)| (term, others, 0)).collect();
        while let Some(((class, weight), others, path)) = queue.pop_front()
            && seen.len() < MAX_VISITS
        {
            // The nodes of a class mostly lead to the same terms.
            let visit = (class, weight, others.terms.len());
            if others.terms.len() > max_others || seen.contains(&visit) {
                continue;
            }
            seen.push(visit);
            for inner in self.openings(g, class, weight) {
                if path == MAX_PATH || inner.terms.len() + others.terms.len() > A::MAX_TERMS {
                    continue;
                }
                for (term, rest) in inner.picks() {
                    queue.extend(others.merged(g, &rest).map(|others| (term, others, path + 1)));
                }
            }
            found.extend(test(class, weight).map(|result| (result, others)));
        }
        found
    }

    /// What is left without `class`, if it is there as a whole.
    pub(in crate::fusion) fn without(&self, g: &Graph, class: Id, weight: f64) -> Option<Self> {
        let covers = |own: f64| own / weight > 1.0 || equal(self.elem, own, weight);
        let found = self.find(g, |term, own| (g.same(term, class) && covers(own)).then_some(own));
        let (own, rest) = found.into_iter().next()?;
        Some(if equal(self.elem, own, weight) { rest } else { rest.with(g, class, own - weight) })
    }

    /// What is left without `class`, whose own terms may be scattered among the others.
    pub(in crate::fusion) fn cancel(&self, g: &Graph, class: Id, weight: f64) -> Option<Self> {
        self.cancel_within(g, class, weight, &mut (2 * MAX_DEPTH))
    }

    fn cancel_within(&self, g: &Graph, class: Id, weight: f64, budget: &mut usize) -> Option<Self> {
        *budget = budget.checked_sub(1)?;
        self.without(g, class, weight).or_else(|| {
            self.openings(g, class, weight).find_map(|inner| {
                let start = self.clone().joined_to(inner.constant, -1.0)?;
                inner
                    .terms
                    .iter()
                    .try_fold(start, |rest, &(term, weight)| rest.cancel_within(g, term, weight, budget))
            })
        })
    }

    /// What is left without all of `other`.
    pub(in crate::fusion) fn cancel_all(&self, g: &Graph, other: &Self) -> Option<Self> {
        let start = self.clone().joined_to(other.constant, -1.0)?;
        other.terms.iter().try_fold(start, |rest, &(term, weight)| rest.cancel(g, term, weight))
    }

    pub(in crate::fusion) fn is_neutral(&self) -> bool {
        self.terms.is_empty() && equal(self.elem, self.constant, A::NEUTRAL)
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

    /// With the power of its only factor taken inside, until the powers cancel as in `(√x)²`.
    fn without_roots(mut self, g: &Graph) -> Option<Product> {
        for _ in 0..MAX_DEPTH {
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
        for _ in 0..2 * MAX_DEPTH {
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
        terms.sort_by_key(|&(_, power)| power < 0.0);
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

impl Sum {
    pub(in crate::fusion) fn build(&self, g: &mut Graph) -> Option<Id> {
        let mut terms = self.terms.clone();
        terms.sort_by_key(|&(_, weight)| weight < 0.0);
        let mut sum = None;
        for (class, weight) in terms {
            sum = Some(match sum {
                None => g.scale(class, weight)?,
                Some(sum) => {
                    let term = g.scale(class, weight.abs())?;
                    g.binary(if weight > 0.0 { Binary::Add } else { Binary::Sub }, sum, term)?
                }
            });
        }
        match sum {
            Some(sum) if self.constant == 0.0 => Some(sum),
            Some(sum) => g.binary_scalar(Binary::Add, sum, self.constant),
            None => g.scalar(self.elem, self.constant),
        }
    }

    /// The first `(a, b, test(x))` for which this is `a + b x`.
    pub(in crate::fusion) fn affine<T>(
        &self,
        g: &Graph,
        test: impl Fn(Id) -> Option<T>,
    ) -> Option<(f64, f64, T)> {
        let found = self.find_beside(g, 0, |class, weight| Some((weight, test(class)?)));
        let ((slope, result), rest) = found.into_iter().next()?;
        Some((rest.constant, slope, result))
    }
}

impl Graph {
    /// Whether a value of type `whole` that is computed from `node` may take the node's operand in its place.
    /// Rounding to 16 bits is skipped only on the way to a result that is rounded so anyway.
    pub(in crate::fusion) fn is_transparent(&self, node: &Node, whole: Elem) -> bool {
        if !node.is(&prim::CAST) {
            return node.is(&prim::BROADCAST);
        }
        let (from, to) = (self.elem(node.operands[0]), node.ty.elem());
        (from.is_half() && to == Elem::F32) || (from == Elem::F32 && to.is_half() && whole.is_half())
    }

    /// `(c, base)` such that `x` is `c base`, and `base` has the same type.
    pub(in crate::fusion) fn scaled(&self, x: Id) -> (f64, Id) {
        let (mut factor, mut base) = (1.0, x);
        for _ in 0..MAX_DEPTH {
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
