//! What happens to the weights of an attention between their softmax and their matmul.

use egg::Id;
use eggfuse_dialects::nn::{self, ZeroRows};
use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_ir::{AXES, AXIS, Elem, Trait};

use super::masks::{Condition, is_zero_or_one};
use super::sinks::Sink;
use crate::fusion::budgets::CHAIN;
use crate::fusion::graph::{Graph, Node};
use crate::fusion::known::matrix;
use crate::fusion::numerics::hides;

impl Condition {
    /// Whether it says that every score of a row is -inf.
    fn is_masked_row(self, g: &Graph, scores: Id) -> bool {
        let along_rows = |class, op: Reduction| {
            let node = g.as_op(class, op.kind())?;
            (AXES.of(&node.attrs)[..] == [node.ty.rank() - 1]).then_some(node.operands[0])
        };
        let infinite = |condition: Condition| {
            let equality = g.as_op(condition.class, Binary::Eq.kind()).filter(|_| condition.holds)?;
            let at = equality.operands.iter().position(|&x| g.number(x) == Some(f64::NEG_INFINITY))?;
            Some(equality.operands[1 - at])
        };
        let all = along_rows(self.class, if self.holds { Reduction::Min } else { Reduction::Max });
        let tested = match all.filter(|&each| is_zero_or_one(g, each)) {
            Some(each) => infinite(Condition::of(g, each, self.holds)),
            None => infinite(self).and_then(|max| along_rows(max, Reduction::Max)),
        };
        tested.is_some_and(|tested| g.same(tested, scores))
    }
}

/// A softmax, and what is done to it before it meets the values.
pub(super) struct Weights {
    /// The class of the softmax, in the layout of the source.
    pub anchor: Id,
    pub scores: Id,
    pub sink: Option<Id>,
    pub zero_rows: Option<ZeroRows>,
    /// Ops that treat each row as a whole, innermost first, and which operand the weights are. They can as well be
    /// applied to the result.
    pub row_ops: Vec<(Node, usize)>,
}

impl Weights {
    pub(super) fn of(g: &mut Graph, weights: Id, whole: Elem) -> Option<Weights> {
        let mut class = weights;
        let (mut steps, mut dropped) = (Vec::new(), None);
        let softmax = loop {
            let nodes = g.readings(class);
            if let Some(softmax) = nodes.iter().rfind(|node| node.is(&nn::SOFTMAX)) {
                break softmax.clone();
            }
            if let Some((whole, sink)) =
                nodes.iter().find_map(|node| Sink::dropped_by(g, node)).filter(|_| dropped.is_none())
            {
                (class, dropped) = (whole, Some(sink));
                continue;
            }
            let operands = nodes.iter().flat_map(|node| (0..node.operands.len()).map(move |at| (node, at)));
            let ranked =
                operands.filter(|&(node, at)| node.is_elementwise() && g.elem(node.operands[at]).is_float());
            let ranked = ranked
                .filter_map(|(node, at)| Some((g.distance(node.operands[at], &nn::SOFTMAX)?, node, at)));
            let (_, node, at) = ranked
                .min_by_key(|&(distance, ..)| distance)
                .filter(|_| g.allows(&CHAIN, steps.len() + 1))?;
            class = node.operands[at];
            steps.push((node.clone(), at));
        };
        let anchor = softmax_beneath(g, class);
        let scores = unshifted(g, class, &softmax);
        let split = match dropped {
            Some(sink) => Some(sink.split(g, scores, whole)?),
            None => None,
        };
        g.distance(split.map_or(scores, |(own, _)| own), &prim::MATMUL)?;
        if AXIS.of(&softmax.attrs) + 1 != softmax.ty.rank() {
            let is_over_queries = AXIS.of(&softmax.attrs) + 2 == softmax.ty.rank();
            let axis = if is_over_queries { "the query axis" } else { "a batch axis" };
            return g.decline(
                anchor,
                &nn::ATTENTION,
                format!("the softmax is over {axis}, not the key axis"),
            );
        }
        let mut weights = Weights { anchor, scores, sink: None, zero_rows: None, row_ops: Vec::new() };
        for (node, at) in steps.into_iter().rev() {
            if weights.then(g, &node, at, whole).is_none() {
                let reason = format!("{} stands between the softmax and the values", node.kind.name);
                return g.decline(anchor, &nn::ATTENTION, reason);
            }
        }
        if let Some((own, sink)) = split {
            (weights.scores, weights.sink) = (g.same(weights.scores, scores).then_some(own)?, Some(sink));
        }
        Some(weights)
    }

    /// Takes in `node`, whose operand `at` is these weights.
    fn then(&mut self, g: &mut Graph, node: &Node, at: usize, whole: Elem) -> Option<()> {
        if g.is_transparent(node, whole) {
            return Some(());
        }
        let other = match node.binary() {
            Some(Binary::Mul) => node.operands[1 - at],
            Some(Binary::Div) if at == 0 => node.operands[1],
            None if node.is(&prim::SELECT) && g.number(node.operands[3 - at]) == Some(0.0) => {
                let is_factor = |(node, at): &(Node, usize)| {
                    node.binary().is_some() && g.number(node.operands[1 - at]).is_some_and(f64::is_normal)
                };
                if self.row_ops.iter().all(is_factor)
                    && self.zero_rows.is_none()
                    && self.zeroed(g, node, at).is_some()
                {
                    return Some(());
                }
                node.operands[0]
            }
            _ => return None,
        };
        let [_, columns] = matrix(g.ty(other));
        (*columns == 1).then(|| self.row_ops.push((node.clone(), at)))
    }

    /// Recognises the guards against rows in which every key is masked.
    fn zeroed(&mut self, g: &mut Graph, select: &Node, at: usize) -> Option<()> {
        let zeroes = Condition::of(g, select.operands[0], at == 2);
        let tests = g.readings(zeroes.class);
        let tests_weights = |test: &&Node| test.operands.iter().all(|&x| g.same(x, select.operands[at]));
        let nan_test = if zeroes.holds { Unary::IsNan.kind() } else { Binary::Eq.kind() };
        if tests.iter().filter(tests_weights).any(|test| test.is(nan_test)) {
            self.zero_rows = Some(ZeroRows::Nan);
            return Some(());
        }
        if !zeroes.is_masked_row(g, self.scores) {
            // Zeroing the very keys that were hidden matters only in a row that has no other.
            let mask = g.as_op(self.scores, &prim::SELECT)?.clone();
            let fill = (1..3).find(|&at| g.number(mask.operands[at]).is_some_and(hides))?;
            let hidden = Condition::of(g, mask.operands[0], fill == 1);
            if hidden != zeroes {
                return None;
            }
            let mut operands = mask.operands.clone();
            operands[fill] = g.scalar(mask.ty.elem(), f64::NEG_INFINITY)?;
            self.scores = g.select(operands[0], operands[1], operands[2])?;
        }
        self.zero_rows = Some(ZeroRows::Masked);
        Some(())
    }
}

fn softmax_beneath(g: &Graph, mut class: Id) -> Id {
    let mut fuel = CHAIN.fuel();
    while fuel.spend(g).is_some() {
        match g.nodes(class).iter().find(|node| node.has(Trait::Permutation)) {
            Some(layout) if !g.facts(class).is_fused => class = layout.operands[0],
            _ => break,
        }
    }
    class
}

/// The input of the softmax that is nearest to the matmul, which is the one without the maximum subtracted.
fn unshifted(g: &mut Graph, class: Id, softmax: &Node) -> Id {
    let nodes = g.readings(class);
    let inputs = nodes
        .iter()
        .filter(|node| node.is(&nn::SOFTMAX) && node.attrs == softmax.attrs)
        .map(|node| node.operands[0]);
    inputs.min_by_key(|&x| g.distance(x, Reduction::Max.kind()).is_some()).unwrap_or(softmax.operands[0])
}
