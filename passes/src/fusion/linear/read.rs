//! Reading a node as a sum of einsums, through the indexing maps of the ops beneath it.

use std::collections::BTreeMap;

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_ir::{AXIS, Dim, Elem, Read, Trait};

use super::labels::LabelTable;
use super::{Axis, Factor, Leaf, Reading, Term};
use crate::einsum::{Labels, set_of};
use crate::fusion::budgets::{CHAIN, CHAINED, EINSUMS, Fuel, VISITS};
use crate::fusion::graph::{Graph, Node};

pub(super) struct Expression {
    pub terms: Vec<Term>,
    pub labels: LabelTable,
    /// The labels of the result, in its order.
    pub output: Vec<usize>,
    /// What the sum of the terms is divided by, if it is a mean.
    pub count: Option<Dim>,
    /// Those of the ops that were read.
    pub multiply_adds: f64,
}

/// A term that is still being read.
#[derive(Clone)]
struct Monomial {
    term: Term,
    summed: Vec<usize>,
    /// The classes on the way to its factors that sum products, and the multiply-adds of each.
    opened: Vec<(Id, f64)>,
}

struct Reader<'g> {
    g: &'g Graph,
    elem: Elem,
    labels: LabelTable,
    visits: Fuel,
    has_more_sums: bool,
}

/// How much further one path may be followed.
#[derive(Clone, Copy)]
struct Reach {
    ops: Fuel,
    /// `None` where no depth would allow one.
    sums: Option<usize>,
    /// Whether the op before was an addition in a rearranged sum. All of those count as one.
    is_in_rearranged_sum: bool,
    factors: usize,
}

/// `node`, with sums multiplied out up to `depth` within one another. Also says whether a greater depth would
/// read further.
pub(super) fn expression(
    g: &Graph,
    node: &Node,
    depth: usize,
    has_more_sums: &mut bool,
) -> Option<Expression> {
    let (elem, labels, visits) = (node.ty.elem(), LabelTable::default(), VISITS.fuel());
    let mut reader = Reader { g, elem, labels, visits, has_more_sums: false };
    let axes =
        node.ty.shape().iter().map(|size| reader.labels.axis(size, false)).collect::<Option<Vec<_>>>()?;
    let is_sum = matches!(node.binary(), Some(Binary::Add | Binary::Sub));
    let reach = Reach {
        ops: CHAIN.fuel(),
        sums: Some(depth + usize::from(is_sum)),
        is_in_rearranged_sum: false,
        factors: 1,
    };
    // The mean of nothing is NaN, so the division must come last.
    let count = node.is(Reduction::Mean.kind()).then(|| g.reduced_size(node));
    let monomials = reader.node(node, &axes, reach);
    *has_more_sums = reader.has_more_sums;

    let (monomials, labels) = (monomials?, reader.labels);
    let opened: BTreeMap<Id, f64> = monomials.iter().flat_map(|monomial| monomial.opened.clone()).collect();
    Some(Expression {
        multiply_adds: multiply_adds(g, node) + opened.values().sum::<f64>(),
        terms: monomials.into_iter().map(|monomial| monomial.finish(&labels)).collect(),
        output: axes.iter().flat_map(|axis| labels.finest(&axis.labels)).collect(),
        labels,
        count,
    })
}

/// The points of a contraction, a sum or an outer product. Other elementwise work rides along with a neighbour.
fn multiply_adds(g: &Graph, node: &Node) -> f64 {
    let is_outer = node.is(Binary::Mul.kind())
        && node.operands.iter().all(|&x| g.ty(x).element_count() != node.ty.element_count());
    match is_outer || node.has(Trait::Contraction) || node.has(Trait::Reduction) {
        true if !g.runs_at_load(node) => g.scale.size(&g.instance(node).points()),
        _ => 0.0,
    }
}

impl Reader<'_> {
    /// The class taken apart, or else as a leaf.
    fn class(&mut self, class: Id, axes: Vec<Axis>, mut reach: Reach) -> Vec<Monomial> {
        let (g, class) = (self.g, self.g.find(class));
        let has_picks = axes.iter().any(|axis| !axis.picks.is_empty());
        if let Some(number) = g.number(class).filter(|&number| is_coefficient(number) && !has_picks) {
            return vec![Monomial::number(number)];
        }
        let node = match g.facts(class).reading {
            Reading::Source(id) | Reading::Rearranged(id) if !g.facts(class).is_fused => {
                Some(g.egraph.id_to_node(id))
            }
            _ => None,
        };
        let node = node.filter(|node| {
            !node.operands.is_empty() && reach.ops.spend(g).and(self.visits.spend(g)).is_some()
        });
        let is_rearranged_sum = matches!(g.facts(class).reading, Reading::Rearranged(_))
            && node.is_some_and(|node| node.is(Binary::Add.kind()));
        if std::mem::replace(&mut reach.is_in_rearranged_sum, is_rearranged_sum) && is_rearranged_sum {
            reach.sums = reach.sums.map(|sums| sums + 1);
        }
        let Some((node, mut monomials)) =
            node.and_then(|node| Some((node, self.inner_node(node, &axes, reach)?)))
        else {
            let mut leaf = Monomial::number(1.0);
            leaf.term.factors.push(Factor::Leaf(Leaf { class, axes }));
            return vec![leaf];
        };
        let work = multiply_adds(g, node);
        if work > 0.0 || node.has(Trait::Contraction) {
            // What a sum alone can save has been offered at that sum.
            let work = if node.has(Trait::Reduction) { 0.0 } else { work };
            monomials.iter_mut().for_each(|monomial| monomial.opened.push((class, work)));
        }
        monomials
    }

    fn inner_node(&mut self, node: &Node, axes: &[Axis], reach: Reach) -> Option<Vec<Monomial>> {
        if !node.is(Reduction::Mean.kind()) {
            return self.node(node, axes, reach);
        }
        let count = self.g.reduced_size(node).as_usize().filter(|&count| count > 0)?;
        product(self.g, &self.node(node, axes, reach)?, &[Monomial::number(1.0 / count as f64)])
    }

    /// A mean is read as a sum.
    fn node(&mut self, node: &Node, axes: &[Axis], reach: Reach) -> Option<Vec<Monomial>> {
        let g = self.g;
        let is_product = node.has(Trait::Contraction)
            || matches!(Reduction::of(node.kind), Some(Reduction::Sum | Reduction::Mean))
            || node.is(Binary::Mul.kind())
            || node.is(&prim::TRANSPOSE)
            || g.is_transparent(node, self.elem);
        match (node.unary(), node.binary()) {
            _ if is_product => self.product(node, axes, reach, 1.0),
            (Some(Unary::Neg), _) => self.product(node, axes, reach, -1.0),
            (_, Some(Binary::Add)) => self.sum(node, axes, reach, 1.0),
            (_, Some(Binary::Sub)) => self.sum(node, axes, reach, -1.0),
            (_, Some(Binary::Div)) => self.quotient(node, axes, reach),
            _ if node.is(&prim::SLICE) || node.is(&prim::GATHER) => self.pick(node, axes, reach),
            _ if node.is(&prim::RESHAPE) => {
                let x = node.operands[0];
                let axes = self.labels.before_reshape(g.shape(x), node.ty.shape(), axes)?;
                Some(self.class(x, axes, reach))
            }
            _ => None,
        }
    }

    /// The axes of each operand, and the labels that `node` sums over.
    fn operand_axes(&mut self, node: &Node, axes: &[Axis]) -> Option<(Vec<Vec<Axis>>, Vec<usize>)> {
        let op = self.g.instance(node);
        let (mut operands, mut reduced) =
            (vec![Vec::new(); op.operands.len()], BTreeMap::<usize, Axis>::new());
        let mut is_followed = vec![false; axes.len()];
        for (operand, own, read) in op.indexing().reads() {
            let size = &op.operands[operand].shape()[own];
            operands[operand].push(match *read {
                Read::Follows(axis) if *size == op.shape()[axis] => {
                    is_followed[axis] = true;
                    axes[axis].clone()
                }
                _ if *size == 1 => Axis::default(),
                Read::Reduced(number) => match reduced.get(&number) {
                    Some(axis) => axis.clone(),
                    None => reduced.entry(number).or_insert(self.labels.axis(size, true)?).clone(),
                },
                _ => return None,
            });
        }
        // A pick may have to fail in the run, so it must reach some operand.
        let keeps_picks =
            axes.iter().zip(is_followed).all(|(axis, followed)| followed || axis.picks.is_empty());
        keeps_picks.then(|| (operands, reduced.into_values().flat_map(|axis| axis.labels).collect()))
    }

    fn product(&mut self, node: &Node, axes: &[Axis], reach: Reach, sign: f64) -> Option<Vec<Monomial>> {
        let mut factors = reach.factors + node.operands.len() - 1;
        if !self.g.allows(&CHAINED, factors) {
            return None;
        }
        let (operands, summed) = self.operand_axes(node, axes)?;
        let mut all = vec![Monomial { summed, ..Monomial::number(sign) }];
        for (&x, axes) in node.operands.iter().zip(operands) {
            // Both sides of a product multiplied out would cancel where neither does.
            let sums = reach.sums.filter(|_| all.len() == 1);
            let own = self.class(x, axes, Reach { factors, sums, ..reach });
            factors = factors + own.iter().map(|monomial| monomial.term.factors.len()).max()? - 1;
            all = product(self.g, &all, &own)?;
        }
        Some(all)
    }

    fn sum(&mut self, node: &Node, axes: &[Axis], reach: Reach, sign: f64) -> Option<Vec<Monomial>> {
        let g = self.g;
        if g.runs_at_load(node) {
            return None;
        }
        self.has_more_sums |= reach.sums == Some(0);
        let reach = Reach { sums: Some(reach.sums?.checked_sub(1)?), ..reach };
        let [a, b] = self.operand_axes(node, axes)?.0.try_into().ok()?;
        let mut all = self.class(node.operands[0], a, reach);
        all.extend(product(g, &self.class(node.operands[1], b, reach), &[Monomial::number(sign)])?);
        // The difference of two inputs may be exact, and then multiplying it out would lose digits. A term that is
        // a product has lost them already.
        (all.iter().any(|monomial| !monomial.opened.is_empty()) && g.allows(&EINSUMS, all.len()))
            .then_some(all)
    }

    fn quotient(&mut self, node: &Node, axes: &[Axis], reach: Reach) -> Option<Vec<Monomial>> {
        let [a, b]: [Vec<Axis>; 2] = self.operand_axes(node, axes)?.0.try_into().ok()?;
        let mut divisor = Monomial::number(1.0);
        let leaf = Leaf { class: self.g.find(node.operands[1]), axes: b };
        match self.g.number(leaf.class).map(f64::recip) {
            Some(number) if is_coefficient(number) && self.g.rank(leaf.class) == 0 => {
                divisor.term.coefficient = number
            }
            // Its reciprocal may overflow, so it cannot become a factor.
            _ if leaf.labels().into_iter().any(|label| self.labels.is_summed(label)) => return None,
            _ => divisor.term.divisors.push(leaf),
        }
        product(self.g, &self.class(node.operands[0], a, reach), &[divisor])
    }

    /// A slice, or a gather by one index or a list of them.
    fn pick(&mut self, node: &Node, axes: &[Axis], reach: Reach) -> Option<Vec<Monomial>> {
        let (x, axis, mut axes) = (node.operands[0], AXIS.of(&node.attrs), axes.to_vec());
        match node.operands.get(1).map(|&indices| self.g.rank(indices)) {
            Some(0) => axes.insert(axis, Axis::default()),
            Some(2..) => return None,
            _ => {}
        }
        axes[axis].picks.push(node.clone());
        (self.g.shape(x)[axis] != 1).then(|| self.class(x, axes, reach))
    }
}

/// Whether a number is far enough from overflow to be applied at another place than the source does.
fn is_coefficient(number: f64) -> bool {
    (1e-12..=1e12).contains(&number.abs())
}

/// Each of `a` times each of `b`.
fn product(g: &Graph, a: &[Monomial], b: &[Monomial]) -> Option<Vec<Monomial>> {
    let pairs = a.iter().flat_map(|a| b.iter().map(move |b| (a, b)));
    g.allows(&EINSUMS, a.len() * b.len()).then(|| pairs.map(|(a, b)| a.times(b)).collect())?
}

impl Monomial {
    fn number(coefficient: f64) -> Monomial {
        let term = Term { coefficient, factors: Vec::new(), divisors: Vec::new() };
        Monomial { term, summed: Vec::new(), opened: Vec::new() }
    }

    /// `None` for the square of a product, which would lose half its digits as a Gram matrix, and may turn negative.
    fn times(&self, other: &Monomial) -> Option<Monomial> {
        let (a, b) = (&self.term, &other.term);
        let is_square = [(self, other), (other, self)]
            .iter()
            .any(|(one, another)| one.opened.iter().any(|&(class, _)| another.is_made_of(class)));
        let coefficient = Some(a.coefficient * b.coefficient).filter(|&c| is_coefficient(c) && !is_square)?;
        Some(Monomial {
            term: Term {
                coefficient,
                factors: [&a.factors[..], &b.factors].concat(),
                divisors: [&a.divisors[..], &b.divisors].concat(),
            },
            summed: [&self.summed[..], &other.summed].concat(),
            opened: [&self.opened[..], &other.opened].concat(),
        })
    }

    fn is_made_of(&self, class: Id) -> bool {
        self.opened.iter().any(|&(opened, _)| opened == class)
            || self
                .term
                .factors
                .iter()
                .any(|factor| matches!(factor, Factor::Leaf(leaf) if leaf.class == class))
    }

    /// The term, once no more labels are split.
    fn finish(self, labels: &LabelTable) -> Term {
        let Monomial { mut term, summed, .. } = self;
        let leaves = term.factors.iter_mut().filter_map(|factor| match factor {
            Factor::Leaf(leaf) => Some(leaf),
            _ => None,
        });
        for axis in leaves.chain(&mut term.divisors).flat_map(|leaf| &mut leaf.axes) {
            axis.labels = labels.finest(&axis.labels);
        }
        let present: Labels = term.set();
        let repeats = labels.finest(&summed).into_iter().filter(|&label| set_of(&[label]) & present == 0);
        let count: Dim = repeats.map(|label| labels.size(label)).product();
        if count != 1 {
            term.factors.push(Factor::Size(count));
        }
        term
    }
}
