//! What happens to the scores of an attention between their matmul and their softmax.

use egg::Id;
use eggfuse_dialects::declared::Expr;
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::{Elem, Trait};

use super::masks::{is_zero_or_one, truth};
use super::score_body::{Products, ScoreBody};
use crate::fusion::budgets::CHAIN;
use crate::fusion::graph::{Graph, Node};
use crate::fusion::known::matrix;
use crate::fusion::numerics::{hides, shortened};

/// `select(keep, body(scale q @ keys), 0) + bias`.
pub(super) struct Scores {
    pub q: Id,
    /// Transposed.
    pub keys: Id,
    pub scale: f64,
    /// What the others cannot say. They are kept apart, since other runtimes have a place for them.
    pub body: Option<ScoreBody>,
    pub bias: Option<Id>,
    pub keep: Option<Id>,
}

/// The way from some scores down to their products.
pub(super) struct Descent {
    pub products: Products,
    /// Outermost first: each class, its node, and the operand that leads on.
    steps: Vec<(Id, Node, usize)>,
}

impl Descent {
    pub(super) fn of(g: &mut Graph, mut class: Id) -> Option<Descent> {
        let mut steps = Vec::new();
        while g.allows(&CHAIN, steps.len()) {
            let nodes = g.readings(class);
            if let Some(node) = nodes.iter().find(|node| node.is(&prim::MATMUL)).cloned() {
                g.steps_to(class, |own| {
                    class = own;
                    g.as_op(own, &prim::MATMUL).is_some()
                })?;
                return Some(Descent { products: Products { class, node }, steps });
            }
            let (node, at) = nearest_matmul(g, &nodes)?;
            steps.push((std::mem::replace(&mut class, node.operands[at]), node, at));
        }
        None
    }

    /// The scores, or the op that an attention has no room for.
    pub(super) fn scores(&self, g: &mut Graph, whole: Elem) -> Result<Scores, &Node> {
        let [q, keys] = [0, 1].map(|at| self.products.node.operands[at]);
        let plain = |body, scale| Scores { q, keys, scale, body, bias: None, keep: None };
        let mut scores = Ok(plain(None, 1.0));
        for (class, node, at) in self.steps.iter().rev() {
            let mut others = node.operands.iter().enumerate().filter(|(other, _)| other != at);
            let uses_once =
                others.all(|(_, &x)| g.steps_to(x, |own| g.same(own, self.products.class)).is_none());
            let obstacle = *scores.as_ref().err().unwrap_or(&node);
            let linear =
                scores.ok().filter(|_| uses_once).and_then(|scores| scores.then(g, node, *at, whole));
            // A boolean is no score, but may be part of one further on.
            let body = |g: &mut Graph| {
                g.elem(*class).is_float().then(|| ScoreBody::of(g, *class, &self.products, whole))?
            };
            scores = linear.or_else(|| body(g).map(|(body, scale)| plain(Some(body), scale))).ok_or(obstacle);
        }
        scores
    }
}

impl Scores {
    /// The result of `node`, whose operand `at` is these scores.
    fn then(mut self, g: &mut Graph, node: &Node, at: usize, whole: Elem) -> Option<Scores> {
        if g.is_transparent(node, whole) {
            return Some(self);
        }
        if node.unary() == Some(Unary::Neg) {
            let minus_one = g.scalar(node.ty.elem(), -1.0)?;
            return self.scaled(g, Binary::Mul, minus_one);
        }
        if node.is(&prim::SELECT) && at > 0 {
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
            Some(number) if number.is_normal() => match &mut self.body {
                Some(body) => {
                    let number = Expr::Number(shortened(g.elem(factor), number));
                    body.expr = Expr::binary(op, body.expr.clone(), number);
                }
                None => self.scale *= if op == Binary::Mul { number } else { number.recip() },
            },
            _ if op == Binary::Mul && is_zero_or_one(g, factor) => {
                let shown = truth(g, factor)?;
                return self.kept(g, shown);
            }
            _ if self.body.is_some() => return None,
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
    let passable = nodes.iter().filter(|node| node.has(Trait::Elementwise) || node.is(&prim::BROADCAST));
    let operands = passable.flat_map(|node| (0..node.operands.len()).map(move |at| (node, at)));
    let ranked = operands.filter_map(|(node, at)| {
        let ty = g.ty(node.operands[at]);
        let distance = g.distance(node.operands[at], &prim::MATMUL)?;
        let is_scores = !ty.elem().is_integer() && matrix(ty) == matrix(&node.ty);
        is_scores.then(|| ((!ty.elem().is_float(), ty.shape() != node.ty.shape(), distance), node, at))
    });
    ranked.min_by_key(|&(rank, ..)| rank).map(|(_, node, at)| (node.clone(), at))
}

fn negation(g: &mut Graph, condition: Id) -> Option<Id> {
    g.source(condition, Unary::Not.kind()).or_else(|| g.unary(Unary::Not, condition))
}
