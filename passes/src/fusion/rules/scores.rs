//! What happens to the scores of an attention between their matmul and their softmax.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::Elem;

use super::masks::{is_zero_or_one, truth};
use crate::fusion::budgets::CHAIN;
use crate::fusion::graph::{Graph, Node};
use crate::fusion::known::matrix;
use crate::fusion::numerics::hides;

/// `select(keep, scale q @ keys, 0) + bias`.
pub(super) struct Scores {
    pub q: Id,
    /// Transposed.
    pub keys: Id,
    pub scale: f64,
    pub bias: Option<Id>,
    pub keep: Option<Id>,
}

impl Scores {
    /// The scores that `class` is, or the op that an attention has no room for.
    pub(super) fn of(g: &mut Graph, mut class: Id, whole: Elem) -> Result<Scores, Option<Node>> {
        let mut steps = Vec::new();
        while g.allows(&CHAIN, steps.len()) {
            let nodes = g.readings(class);
            if let Some(matmul) = nodes.iter().find(|node| node.is(&prim::MATMUL)) {
                let plain = Scores {
                    q: matmul.operands[0],
                    keys: matmul.operands[1],
                    scale: 1.0,
                    bias: None,
                    keep: None,
                };
                let follow = |scores: Scores, (node, at): (Node, usize)| {
                    scores.then(g, &node, at, whole).ok_or(Some(node))
                };
                return steps.into_iter().rev().try_fold(plain, follow);
            }
            let (node, at) = nearest_matmul(g, &nodes).ok_or(None)?;
            class = node.operands[at];
            steps.push((node, at));
        }
        Err(None)
    }

    /// The result of `node`, whose operand `at` is these scores.
    fn then(mut self, g: &mut Graph, node: &Node, at: usize, whole: Elem) -> Option<Scores> {
        if g.is_transparent(node, whole) {
            return Some(self);
        }
        if node.unary() == Some(Unary::Neg) {
            let minus_one = g.scalar(node.ty.elem(), -1.0)?;
            return self.scaled(g, Binary::Mul, minus_one);
        }
        if node.is(&prim::SELECT) {
            let shown = if at == 1 { node.operands[0] } else { negation(g, node.operands[0])? };
            let bias = self.bias.or_else(|| g.scalar(node.ty.elem(), 0.0))?;
            self.bias = Some(g.select(shown, bias, node.operands[3 - at])?);
            return self.kept(g, shown);
        }
        let (op, other) = (node.binary()?, node.operands[1 - at]);
        self.bias = match (op, self.bias) {
            (Binary::Mul, _) => return self.scaled(g, op, other),
            (Binary::Div, _) if at == 0 => return self.scaled(g, op, other),
            (Binary::Sub, _) if at == 1 => {
                let minus_one = g.scalar(node.ty.elem(), -1.0)?;
                self = self.scaled(g, Binary::Mul, minus_one)?;
                Some(joined(g, Binary::Add, self.bias, other)?)
            }
            (Binary::Add | Binary::Sub, bias) if g.number(other) == Some(0.0) => bias,
            (Binary::Sub, None) => Some(g.scale(other, -1.0)?),
            (Binary::Add | Binary::Sub, bias) => Some(joined(g, op, bias, other)?),
            // A floor at the lowest float only catches two masks that add up to -inf.
            (Binary::Max, Some(bias)) if hides(g.number(other)?) => Some(g.binary(op, bias, other)?),
            _ => return None,
        };
        Some(self)
    }

    /// Multiplied or divided by a number, by something that a whole row or column shares, or by a mask.
    fn scaled(mut self, g: &mut Graph, op: Binary, factor: Id) -> Option<Scores> {
        if let Some(bias) = self.bias {
            self.bias = Some(g.binary(op, bias, factor)?);
        }
        let [rows, columns] = matrix(g.ty(factor)).map(|size| *size != 1);
        match g.number(factor) {
            Some(number) if number.is_normal() => {
                self.scale *= if op == Binary::Mul { number } else { number.recip() }
            }
            _ if op == Binary::Mul && is_zero_or_one(g, factor) => {
                let shown = truth(g, factor)?;
                return self.kept(g, shown);
            }
            _ if !columns => self.q = g.binary(op, self.q, factor)?,
            _ if !rows => self.keys = g.binary(op, self.keys, factor)?,
            _ => return None,
        }
        Some(self)
    }

    fn kept(mut self, g: &mut Graph, shown: Id) -> Option<Scores> {
        let others = self.keep.filter(|&keep| !g.same(keep, shown));
        self.keep = Some(joined(g, Binary::And, others, shown)?);
        Some(self)
    }
}

/// `so_far op next`, or `next` if there is nothing so far.
fn joined(g: &mut Graph, op: Binary, so_far: Option<Id>, next: Id) -> Option<Id> {
    so_far.map_or(Some(next), |so_far| g.binary(op, so_far, next))
}

/// The node and the operand that lead to a matmul of whole score matrices soonest.
fn nearest_matmul(g: &Graph, nodes: &[Node]) -> Option<(Node, usize)> {
    let passable = nodes.iter().filter(|node| node.is_elementwise() || node.is(&prim::BROADCAST));
    let operands = passable.flat_map(|node| (0..node.operands.len()).map(move |at| (node, at)));
    let ranked = operands.filter_map(|(node, at)| {
        let ty = g.ty(node.operands[at]);
        let distance = g.distance(node.operands[at], &prim::MATMUL)?;
        let is_scores = ty.elem().is_float() && matrix(ty) == matrix(&node.ty);
        is_scores.then(|| ((ty.shape() != node.ty.shape(), distance), node, at))
    });
    ranked.min_by_key(|&(rank, ..)| rank).map(|(_, node, at)| (node.clone(), at))
}

fn negation(g: &mut Graph, condition: Id) -> Option<Id> {
    g.source(condition, Unary::Not.kind()).or_else(|| g.unary(Unary::Not, condition))
}
