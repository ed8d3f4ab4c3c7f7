//! Linear algebra, as one view.
//!
//! Rules for associativity and distributivity would fill the e-graph with every order of every chain. Instead a
//! node is [`read`] as a sum of einsums, in which bracketing, layout and the place of a sum, a scale or a slice do
//! not show. That is [`factor`]ed and ordered by the einsum planner, and only the outcome is [`write`]n back, for
//! extraction to weigh against the source.

mod factor;
mod labels;
mod read;
mod write;

use egg::Id;
use eggfuse_dialects::prim::Binary;
use eggfuse_ir::Dim;
use smallvec::SmallVec;

use super::budgets::NESTED_SUMS;
use super::graph::{Graph, Node};
use crate::einsum::{Labels, set_of};

/// Through which node a class is read.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reading {
    Source(Id),
    /// The best form that is known, so that a long chain shortens link by link.
    Rearranged(Id),
    /// Constants that have been merged stay so.
    Whole,
}

impl Reading {
    /// That of two classes which turn out to be one.
    pub(super) fn merged(self, other: Reading) -> Reading {
        match (self, other) {
            (Reading::Source(a), Reading::Source(b)) => Reading::Source(a.min(b)),
            (Reading::Rearranged(a), Reading::Rearranged(b)) => Reading::Rearranged(a.max(b)),
            (Reading::Whole, kept) | (kept, Reading::Whole) => kept,
            (Reading::Source(_), better) | (better, Reading::Source(_)) => better,
        }
    }
}

/// The labels that one axis runs over, outermost first. An axis of size 1 has none.
#[derive(Clone, Debug, Default, PartialEq)]
struct Axis {
    labels: SmallVec<[usize; 2]>,
    /// The slices and gathers that leave these indices of the axis, last first.
    picks: Vec<Node>,
}

/// A class that is not looked into.
#[derive(Clone, Debug)]
struct Leaf {
    class: Id,
    axes: Vec<Axis>,
}

#[derive(Clone, Debug)]
enum Factor {
    Leaf(Leaf),
    /// A size as a number: what is left of a sum over something that is repeated.
    Size(Dim),
    /// Terms that have been added up, over the labels that are kept of them.
    Sum(Vec<Term>, Labels),
}

/// `coefficient Σ Π factors / Π divisors`, summed over each label that whatever holds the term does not keep.
#[derive(Clone, Debug)]
struct Term {
    coefficient: f64,
    factors: Vec<Factor>,
    /// They run over no label that is summed.
    divisors: Vec<Leaf>,
}

impl Leaf {
    fn labels(&self) -> Vec<usize> {
        self.axes.iter().flat_map(|axis| axis.labels.iter().copied()).collect()
    }

    fn is_constant(&self, g: &Graph) -> bool {
        let is_fixed = |pick: &Node| {
            pick.operands[1..].iter().all(|&x| g.is_fixed(x)) && !g.instance(pick).is_symbolic()
        };
        g.is_fixed(self.class) && self.axes.iter().flat_map(|axis| &axis.picks).all(is_fixed)
    }
}

impl Factor {
    fn set(&self) -> Labels {
        match self {
            Factor::Leaf(leaf) => set_of(&leaf.labels()),
            Factor::Size(_) => 0,
            Factor::Sum(_, kept) => *kept,
        }
    }

    fn is_constant(&self, g: &Graph) -> bool {
        match self {
            Factor::Leaf(leaf) => leaf.is_constant(g),
            Factor::Size(_) => false,
            Factor::Sum(terms, _) => terms.iter().all(|term| term.is_constant(g)),
        }
    }
}

impl Term {
    fn is_constant(&self, g: &Graph) -> bool {
        self.factors.iter().all(|factor| factor.is_constant(g))
    }

    fn set(&self) -> Labels {
        self.factors.iter().fold(0, |set, factor| set | factor.set())
    }
}

/// `node` with fewer multiply-adds, if it is part of an expression that can do with fewer.
pub(super) fn rearranged(g: &mut Graph, node: &Node) -> Option<Id> {
    // A constant term shares no product with the rest, which has been rearranged by itself.
    let is_bias = matches!(node.binary(), Some(Binary::Add | Binary::Sub))
        && node.operands.iter().any(|&x| g.is_fixed(x));
    if is_bias || g.runs_at_load(node) {
        return None;
    }
    // Multiplying a sum out may open the way to a saving, or bury one, so each depth is tried.
    let (mut best, mut most_saved) = (None, 0.0);
    let (mut depth, mut has_more_sums) = (0, true);
    while std::mem::take(&mut has_more_sums) && g.allows(&NESTED_SUMS, depth) {
        let expression = read::expression(g, node, depth, &mut has_more_sums);
        depth += 1;
        let Some(mut expression) = expression else { continue };
        let saved = expression.multiply_adds - factor::factor(g, &mut expression);
        // Large counts are rounded.
        if saved > most_saved + 1e-9 * expression.multiply_adds {
            (best, most_saved) = (Some(expression), saved);
        }
    }
    write::write(g, &best?, node)
}
