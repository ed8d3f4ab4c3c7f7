//! A class as a weighted sum.

use egg::Id;
use eggfuse_dialects::prim::Binary;

use super::Product;
use super::terms::{Algebra, Terms};
use crate::fusion::budgets::{Budget, TERMS};
use crate::fusion::graph::{Graph, Node};
use crate::sort::sort_few;

/// `constant + Σ weight term`.
pub(in crate::fusion) type Sum = Terms<Additive>;

#[derive(Clone, PartialEq)]
pub(in crate::fusion) struct Additive;

impl Algebra for Additive {
    const NEUTRAL: f64 = 0.0;
    const BUDGET: &Budget = &TERMS;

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

impl Sum {
    pub(in crate::fusion) fn build(&self, g: &mut Graph) -> Option<Id> {
        let mut terms = self.terms.clone();
        sort_few(&mut terms, |&(_, weight)| weight < 0.0);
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
