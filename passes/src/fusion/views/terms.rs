//! Sums and products as multisets of terms, whatever their order, bracketing and constant factors.

use std::collections::VecDeque;
use std::marker::PhantomData;

use egg::Id;
use eggfuse_dialects::prim;
use eggfuse_dialects::shapes::broadcast_alike;
use eggfuse_ir::{Elem, OpKind};
use smallvec::SmallVec;

use crate::fusion::budgets::{Budget, CHAIN, Fuel, VISITS};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::equal;

/// A float value taken apart. Terms broadcast, and may be a mix of f32 and 16-bit floats.
#[derive(Clone, PartialEq)]
pub(in crate::fusion) struct Terms<A> {
    pub constant: f64,
    pub terms: SmallVec<[(Id, f64); 4]>,
    /// The type of the whole.
    pub elem: Elem,
    reach: Option<Reach>,
    algebra: PhantomData<A>,
}

/// How far a search for a user's pattern goes. Unlike a built-in rule, it looks inside fused ops.
#[derive(Clone, Copy, PartialEq)]
struct Reach {
    /// The pattern's own terms, which the budget does not count.
    wanted: usize,
    /// The one op that it does not look inside.
    closed: Option<OpKind>,
}

/// What tells a sum from a product.
pub(in crate::fusion) trait Algebra: Clone {
    /// The constant of no terms.
    const NEUTRAL: f64;
    /// No op is taken apart if that would give more terms than this allows.
    const BUDGET: &Budget;

    /// `constant` with `number` joined to it, `weight` times; `None` if that would lose information.
    fn absorb(constant: f64, number: f64, weight: f64) -> Option<f64>;

    /// Adds the terms of `node`, which itself has `weight`.
    fn open(g: &Graph, node: &Node, weight: f64, terms: Terms<Self>) -> Option<Terms<Self>>;
}

impl<A: Algebra> Terms<A> {
    pub(in crate::fusion) fn empty(elem: Elem) -> Self {
        Terms { constant: A::NEUTRAL, terms: SmallVec::new(), elem, reach: None, algebra: PhantomData }
    }

    /// To be searched with this [`Reach`].
    pub(in crate::fusion) fn reaching(self, wanted: usize, closed: Option<OpKind>) -> Self {
        Terms { reach: Some(Reach { wanted, closed }), ..self }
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

    pub(in crate::fusion) fn merged(&self, g: &Graph, other: &Self) -> Option<Self> {
        let start = self.clone().joined_to(other.constant, 1.0)?;
        Some(other.terms.iter().fold(start, |all, &(class, weight)| all.with(g, class, weight)))
    }

    /// The terms of `class`, in each way that it has any.
    pub(in crate::fusion) fn openings(
        &self,
        g: &Graph,
        class: Id,
        weight: f64,
    ) -> impl Iterator<Item = Self> {
        let elem = self.elem;
        let is_closed = match self.reach {
            Some(reach) => reach.closed.is_some_and(|kind| g.as_op(class, kind).is_some()),
            None => g.facts(class).is_fused,
        };
        let nodes = if is_closed { &[] } else { g.nodes(class) };
        nodes.iter().filter_map(move |node| match g.is_transparent(node, elem) {
            true => Some(Self::empty(elem).with(g, node.operands[0], weight)),
            false => A::open(g, node, weight, Self::empty(elem)),
        })
    }

    /// Each term, and the others.
    pub(super) fn picks(&self) -> impl Iterator<Item = ((Id, f64), Self)> {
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

    /// The outermost term that passes `test`, and what is left without it.
    pub(in crate::fusion) fn first<T>(
        &self,
        g: &Graph,
        test: impl Fn(Id, f64) -> Option<T>,
    ) -> Option<(T, Self)> {
        self.find(g, test).into_iter().next()
    }

    /// As [`Terms::find`], for the terms that leave at most `max_others` others. Taking an op apart never
    /// makes them fewer, so a small bound ends the search early.
    pub(in crate::fusion) fn find_beside<T>(
        &self,
        g: &Graph,
        max_others: usize,
        test: impl Fn(Id, f64) -> Option<T>,
    ) -> Vec<(T, Self)> {
        let mut found = Vec::new();
        self.search(g, max_others, &mut |class, weight, others| {
            if let Some(result) = test(class, weight) {
                found.push((result, others));
            }
        });
        found
    }

    /// Shows `see` each term, its weight and the others. It is not generic, since every rule would get a copy.
    fn search(&self, g: &Graph, max_others: usize, see: &mut dyn FnMut(Id, f64, Self)) {
        let mut seen = SmallVec::<[(Id, f64, usize); 16]>::new();
        let mut queue: VecDeque<_> = self.picks().map(|(term, others)| (term, others, 0)).collect();
        while let Some(((class, weight), others, path)) = queue.pop_front()
            && g.allows(&VISITS, seen.len())
        {
            // The nodes of a class mostly lead to the same terms.
            let visit = (class, weight, others.terms.len());
            if others.terms.len() > max_others || seen.contains(&visit) {
                continue;
            }
            seen.push(visit);
            for inner in self.openings(g, class, weight) {
                let count = inner.terms.len() + others.terms.len();
                let beside = count.saturating_sub(self.reach.map_or(0, |reach| reach.wanted));
                if !g.allows(&CHAIN, path + 1) || !g.allows(A::BUDGET, beside) {
                    continue;
                }
                for (term, rest) in inner.picks() {
                    queue.extend(others.merged(g, &rest).map(|others| (term, others, path + 1)));
                }
            }
            see(class, weight, others);
        }
    }

    /// What is left without `class`, if it is there as a whole.
    pub(in crate::fusion) fn without(&self, g: &Graph, class: Id, weight: f64) -> Option<Self> {
        let covers = |own: f64| own / weight > 1.0 || equal(self.elem, own, weight);
        let (own, rest) = self.first(g, |term, own| (g.same(term, class) && covers(own)).then_some(own))?;
        Some(if equal(self.elem, own, weight) { rest } else { rest.with(g, class, own - weight) })
    }

    /// What is left without `class`, whose own terms may be scattered among the others.
    pub(in crate::fusion) fn cancel(&self, g: &Graph, class: Id, weight: f64) -> Option<Self> {
        self.cancel_within(g, class, weight, &mut CHAIN.fuel())
    }

    fn cancel_within(&self, g: &Graph, class: Id, weight: f64, fuel: &mut Fuel) -> Option<Self> {
        fuel.spend(g)?;
        self.without(g, class, weight).or_else(|| {
            self.openings(g, class, weight).find_map(|inner| {
                let start = self.clone().joined_to(inner.constant, -1.0)?;
                inner
                    .terms
                    .iter()
                    .try_fold(start, |rest, &(term, weight)| rest.cancel_within(g, term, weight, fuel))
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

impl Graph {
    /// Whether a value of type `whole` that is computed from `node` may take the node's operand in its place.
    /// Rounding to 16 bits is skipped only on the way to a result that is rounded so anyway.
    pub(in crate::fusion) fn is_transparent(&self, node: &Node, whole: Elem) -> bool {
        if node.is(&prim::RESHAPE) {
            return broadcast_alike(self.shape(node.operands[0]), node.ty.shape());
        }
        if !node.is(&prim::CAST) {
            return node.is(&prim::BROADCAST);
        }
        let (from, to) = (self.elem(node.operands[0]), node.ty.elem());
        (from.is_half() && to == Elem::F32) || (from == Elem::F32 && to.is_half() && whole.is_half())
    }
}
