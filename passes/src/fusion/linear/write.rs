//! Building an expression, each of its einsums in the cheapest order.

use egg::Id;
use eggfuse_dialects::prim::{Binary, Prim};
use eggfuse_ir::{Builder, Dim, Elem, Result, Shape, Value};

use super::read::Expression;
use super::{Factor, Leaf, Reading, Term};
use crate::einsum::{self, Labelled, members, set_of};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::splice::Splice;
use crate::sort::sort_few;

struct Writer<'a, 'g> {
    splice: &'a mut Splice<'g>,
    sizes: Vec<Dim>,
    /// 16-bit floats are rounded once, at the end.
    elem: Elem,
}

/// The class of `expression`, which was read from `node`.
pub(super) fn write(g: &mut Graph, expression: &Expression, node: &Node) -> Option<Id> {
    let Expression { terms, labels, output, count, .. } = expression;
    let known = g.egraph.nodes().len();
    let class = Splice::new(g).finish(|splice| {
        let mut writer = Writer { splice, sizes: labels.sizes(), elem: node.ty.elem().widened() };
        let mut sum = writer.sum(terms, output)?;
        let mut b = writer.splice.builder();
        if let Some(count) = count {
            let count = size(&mut b, count, writer.elem)?;
            sum = b.div(sum, count)?;
        }
        b.reshape(sum, node.ty.shape())
    })?;
    let class = g.conform(class, &node.ty)?;
    for id in (known..g.egraph.nodes().len()).map(Id::from) {
        let facts = &mut g.egraph[id].data;
        facts.reading = if facts.is_constant { Reading::Whole } else { Reading::Rearranged(id) };
    }
    let reading = &mut g.egraph[class].data.reading;
    if let Reading::Source(first) = *reading {
        *reading = Reading::Rearranged(first);
    }
    Some(class)
}

fn size(b: &mut Builder<'_>, size: &Dim, elem: Elem) -> Result<Value> {
    match size.as_constant() {
        Some(size) => b.scalar(elem, size),
        None => b.dims(&[], std::slice::from_ref(size)).and_then(|size| b.cast(size, elem)),
    }
}

impl Writer<'_, '_> {
    fn shape(&self, labels: &[usize]) -> Shape {
        labels.iter().map(|&label| self.sizes[label].clone()).collect()
    }

    /// The sum of `terms`, with an axis for each of `kept`.
    fn sum(&mut self, terms: &[Term], kept: &[usize]) -> Result<Value> {
        // The largest term comes first, so that the others can be added in its epilogue.
        let mut terms: Vec<&Term> = terms.iter().collect();
        sort_few(&mut terms, |term| (set_of(kept) & !term.set()).count_ones());
        // Constants are added up by themselves, at load.
        let mut sums = [None; 2];
        for term in terms {
            let (value, sum) =
                (self.term(term, kept)?, &mut sums[usize::from(term.is_constant(self.splice.g))]);
            *sum = Some(sum.map_or(Ok(value), |sum| self.splice.builder().add(sum, value))?);
        }
        let sum = match sums {
            [Some(varying), Some(constant)] => self.splice.builder().add(varying, constant)?,
            [varying, constant] => varying.or(constant).expect("a sum has a term"),
        };
        let shape = self.shape(kept);
        self.splice.builder().broadcast(sum, &shape)
    }

    fn term(&mut self, term: &Term, kept: &[usize]) -> Result<Value> {
        let mut factors = Vec::new();
        for factor in &term.factors {
            factors.push((self.factor(factor)?, factor.is_constant(self.splice.g)));
        }
        let divisors = term.divisors.iter().map(|leaf| self.leaf(leaf)).collect::<Result<Vec<_>>>()?;
        let (scale, b) = (self.splice.g.scale.clone(), &mut self.splice.builder());
        if factors.is_empty() {
            factors.push((Labelled { value: b.scalar(self.elem, 1.0)?, labels: Vec::new() }, true));
        }
        let output: Vec<usize> =
            kept.iter().copied().filter(|&label| set_of(&[label]) & term.set() != 0).collect();
        let value = einsum::contract(b, factors, &output, &self.sizes, &scale)?;
        let mut value = Labelled { value, labels: output }.arranged(b, kept)?;
        if term.coefficient != 1.0 {
            value = b.binary_scalar(Binary::Mul, value, term.coefficient)?;
        }
        for divisor in divisors {
            let divisor = divisor.diagonal(b)?.arranged(b, kept)?;
            value = b.div(value, divisor)?;
        }
        // These have been taken out of sums too.
        let summed = members(term.set() & !set_of(kept)).filter(|_| !term.divisors.is_empty());
        let repeats = term.factors.iter().filter_map(|factor| match factor {
            Factor::Size(count) => Some(count),
            _ => None,
        });
        let sizes: Vec<&Dim> = summed.map(|label| &self.sizes[label]).chain(repeats).collect();
        einsum::zero_if_empty(b, value, &sizes)
    }

    fn factor(&mut self, factor: &Factor) -> Result<Labelled> {
        match factor {
            Factor::Leaf(leaf) => self.leaf(leaf),
            Factor::Size(count) => Ok(Labelled {
                value: size(&mut self.splice.builder(), count, self.elem)?,
                labels: Vec::new(),
            }),
            Factor::Sum(terms, kept) => {
                // In the layout of the first term, which is then read as it lies.
                let mut labels: Vec<usize> = members(*kept).collect();
                let own = terms[0].factors.iter().flat_map(|factor| match factor {
                    Factor::Leaf(leaf) => leaf.labels(),
                    _ => Vec::new(),
                });
                let order: Vec<usize> = own.collect();
                sort_few(&mut labels, |label| order.iter().position(|other| other == label));
                Ok(Labelled { value: self.sum(terms, &labels)?, labels })
            }
        }
    }

    fn leaf(&mut self, leaf: &Leaf) -> Result<Labelled> {
        let mut value = self.splice.value(leaf.class);
        for (axis, picks) in leaf.axes.iter().map(|axis| &axis.picks).enumerate() {
            for pick in picks.iter().rev() {
                let indices = pick.operands.get(1).map(|&indices| self.splice.value(indices));
                let mut b = self.splice.builder();
                let list = indices
                    .map(|indices| b.reshape(indices, &[b.ty(indices).element_count()]))
                    .transpose()?;
                let operands: Vec<Value> = [value].into_iter().chain(list).collect();
                value = b.op(pick.kind, &operands, pick.attrs.clone().with("axis", axis))?;
            }
        }
        let labels = leaf.labels();
        let (shape, mut b) = (self.shape(&labels), self.splice.builder());
        let value = b.cast(value, self.elem).and_then(|value| b.reshape(value, &shape))?;
        Ok(Labelled { value, labels })
    }
}
