//! Taking common factors out of terms, where that saves time: `x A + x B = x (A + B)`.

use super::labels::LabelTable;
use super::read::Expression;
use super::{Factor, Leaf, Term};
use crate::einsum::{Labels, Operand, Work, members, plan, set_of};
use crate::fusion::graph::Graph;

struct Factoring<'a> {
    g: &'a Graph,
    labels: &'a LabelTable,
    /// The typical size of each label.
    sizes: Vec<f64>,
}

/// Factors the terms, and gives the multiply-adds that they then take.
pub(super) fn factor(g: &Graph, expression: &mut Expression) -> f64 {
    let Expression { terms, labels, output, .. } = expression;
    let sizes = labels.sizes().iter().map(|size| g.scale.size(size)).collect();
    let factoring = Factoring { g, labels, sizes };
    factoring.factor(terms, set_of(output));
    terms.iter().map(|term| factoring.work(term, set_of(output)).multiply_adds).sum()
}

impl Factoring<'_> {
    /// Joins the two terms that gain most, until none do.
    fn factor(&self, terms: &mut Vec<Term>, kept: Labels) {
        let time = |term: &Term| self.work(term, kept).nanoseconds;
        loop {
            let pairs = (0..terms.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
            let joins = pairs.flat_map(|(first, second)| {
                let (a, b) = (&terms[first], &terms[second]);
                self.joins(a, b, kept).map(move |join| (time(a) + time(b) - time(&join), first, second, join))
            });
            let best = joins.filter(|(gain, ..)| *gain > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, first, second, mut joined)) = best else { return };
            if let Some(Factor::Sum(rests, inner)) = joined.factors.last_mut() {
                self.factor(rests, *inner);
            }
            terms.remove(second);
            terms[first] = joined;
        }
    }

    /// `a + b` as one term, for each leaf that they share.
    fn joins(&self, a: &Term, b: &Term, kept: Labels) -> impl Iterator<Item = Term> {
        let may_gain = [a, b].iter().all(|term| term.divisors.is_empty() && !term.is_constant(self.g));
        let pairs = (0..a.factors.len()).flat_map(|at| (0..b.factors.len()).map(move |other| (at, other)));
        pairs.filter(move |_| may_gain).filter_map(move |(at, other)| {
            let (Factor::Leaf(common), Factor::Leaf(twin)) = (&a.factors[at], &b.factors[other]) else {
                return None;
            };
            let renaming = self.renaming(twin, common, b.set(), kept)?;
            let rests = vec![a.without(at), b.without(other).renamed(&renaming)];
            let inner = (kept | a.factors[at].set()) & (rests[0].set() | rests[1].set());
            let factors = vec![a.factors[at].clone(), Factor::Sum(rests, inner)];
            Some(Term { coefficient: 1.0, factors, divisors: Vec::new() })
        })
    }

    /// The summed labels that have to change, in a term that has the labels `own`, for `from` to read as `to` does.
    fn renaming(&self, from: &Leaf, to: &Leaf, own: Labels, kept: Labels) -> Option<Vec<(usize, usize)>> {
        let mut axes = from.axes.iter().zip(&to.axes);
        if from.class != to.class
            || !axes.all(|(a, b)| a.picks == b.picks && a.labels.len() == b.labels.len())
        {
            return None;
        }
        let pairs: Vec<_> = from.labels().into_iter().zip(to.labels()).collect();
        let is_free = |&(old, new): &(usize, usize)| {
            set_of(&[old, new]) & kept == 0
                && set_of(&[new]) & own == 0
                && self.labels.size(old) == self.labels.size(new)
        };
        let is_one_to_one = pairs.iter().all(|a| pairs.iter().all(|b| (a.0 == b.0) == (a.1 == b.1)));
        (is_one_to_one && pairs.iter().all(|pair| pair.0 == pair.1 || is_free(pair))).then_some(pairs)
    }

    fn work(&self, term: &Term, kept: Labels) -> Work {
        let operand =
            |factor: &Factor| Operand { labels: factor.set(), is_constant: factor.is_constant(self.g) };
        let operands: Vec<Operand> = term.factors.iter().map(operand).collect();
        let mut work = plan(&operands, kept & term.set(), &self.sizes).work;
        for (factor, operand) in term.factors.iter().zip(operands) {
            if let Factor::Sum(terms, kept) = factor {
                work = terms.iter().fold(work, |work, term| work + self.work(term, *kept));
                work = work + Work::of(&[operand; 2], *kept, &self.sizes);
            }
        }
        work
    }
}

impl Term {
    fn without(&self, at: usize) -> Term {
        let factors = [&self.factors[..at], &self.factors[at + 1..]].concat();
        Term { coefficient: self.coefficient, factors, divisors: Vec::new() }
    }

    /// Each pair changes places, since a sum within may have its own use for the new label.
    fn renamed(mut self, renaming: &[(usize, usize)]) -> Term {
        let both_ways = renaming.iter().flat_map(|&(old, new)| [(old, new), (new, old)]);
        let new = |label: usize| both_ways.clone().find(|pair| pair.0 == label).map_or(label, |pair| pair.1);
        for factor in &mut self.factors {
            match factor {
                Factor::Leaf(leaf) => leaf
                    .axes
                    .iter_mut()
                    .flat_map(|axis| &mut axis.labels)
                    .for_each(|label| *label = new(*label)),
                Factor::Size(_) => {}
                Factor::Sum(terms, kept) => {
                    *terms = terms.drain(..).map(|term| term.renamed(renaming)).collect();
                    *kept = set_of(&members(*kept).map(new).collect::<Vec<_>>());
                }
            }
        }
        self
    }
}
