//! Seeing through reshapes and transposes, by moving them onto the operands of the op beneath.

use egg::Id;
use eggfuse_dialects::{nn, prim};
use eggfuse_ir::{Attrs, Dim, OpKind, Shape, Sizes, attrs};

use crate::fusion::graph::{Graph, Node, Operands};
use crate::fusion::known::matrix;

/// How many reshapes and transposes may stand in a row.
const MAX_CHAIN: usize = 4;
/// How many classes `distance` looks at.
const MAX_VISITS: usize = 48;

impl Graph {
    /// The fewest elementwise and layout ops between `class` and an op of this kind.
    pub(in crate::fusion) fn distance(&self, class: Id, kind: OpKind) -> Option<usize> {
        let mut reached = vec![(self.find(class), 0)];
        for next in 0..MAX_VISITS {
            let &(class, distance) = reached.get(next)?;
            if self.as_op(class, kind).is_some() {
                return Some(distance);
            }
            let nodes = if self.facts(class).is_fused { &[] } else { self.nodes(class) };
            let passable =
                |node: &&Node| node.is_elementwise() || node.is_layout() || node.is(&prim::BROADCAST);
            for operand in nodes.iter().filter(passable).flat_map(|node| &node.operands) {
                let operand = self.find(*operand);
                if self.number(operand).is_none() && reached.iter().all(|&(seen, _)| seen != operand) {
                    reached.push((operand, distance + 1));
                }
            }
        }
        None
    }

    /// Ways to compute `class` whose last op is not a reshape or a transpose.
    pub(in crate::fusion) fn readings(&mut self, class: Id) -> Vec<Node> {
        self.readings_within(class, MAX_CHAIN)
    }

    fn readings_within(&mut self, class: Id, chain: usize) -> Vec<Node> {
        let is_fused = self.facts(class).is_fused;
        let nodes = self.nodes(class).iter().filter(|node| node.is_fused() == is_fused).cloned();
        let (layouts, direct): (Vec<Node>, Vec<Node>) = nodes.partition(Node::is_layout);
        let Some(layout) = layouts.first().filter(|_| direct.is_empty() && chain > 0) else { return direct };
        let beneath = self.readings_within(layout.operands[0], chain - 1);
        beneath
            .iter()
            .filter_map(|node| self.moved_under(layout, node))
            .filter(|node| node.ty == layout.ty)
            .collect()
    }

    /// `layout(node(a, b))` as `node(layout(a), layout(b))`.
    fn moved_under(&mut self, layout: &Node, node: &Node) -> Option<Node> {
        let (from, to) = (node.ty.shape(), layout.ty.shape());
        if node.ty.element_count() != layout.ty.element_count() {
            return None;
        }
        let perm = layout.is(&prim::TRANSPOSE).then(|| layout.attrs.indices("perm"));
        if node.is(&prim::MATMUL) {
            return self.moved_under_matmul(layout, node, perm);
        }
        let attrs = match (node.is(&nn::SOFTMAX), &perm) {
            (true, Some(perm)) => {
                attrs! { axis: perm.iter().position(|&axis| axis == node.attrs.index("axis"))? }
            }
            (true, None) => attrs! { axis: axis_after_reshape(from, to, node.attrs.index("axis"))? },
            (false, _) => node.is_elementwise().then(Attrs::default)?,
        };
        let operand = |&x: &Id| match &perm {
            _ if self.rank(x) == 0 => Some(x),
            Some(perm) => self.with_rank(x, from.len()).and_then(|x| self.transpose(x, perm)),
            None => self.reshaped_operand(x, from, to),
        };
        let operands = node.operands.iter().map(operand).collect::<Option<Operands>>()?;
        self.node(node.kind, &operands, attrs, std::slice::from_ref(&layout.ty))
    }

    fn moved_under_matmul(&mut self, layout: &Node, node: &Node, perm: Option<Sizes>) -> Option<Node> {
        let mut operands = node.operands.clone();
        let rank = node.ty.rank();
        if let Some(perm) = perm {
            if perm[rank - 2..].iter().any(|&axis| axis < rank - 2) {
                return None;
            }
            for x in &mut operands {
                *x = self.with_rank(*x, rank).and_then(|x| self.transpose(x, &perm))?;
            }
            if perm[rank - 1] != rank - 1 {
                operands.reverse();
            }
        } else {
            let (batch, _) = layout.ty.shape().split_last_chunk::<2>()?;
            if matrix(&layout.ty) != matrix(&node.ty) {
                return None;
            }
            for x in &mut operands {
                let own = &self.shape(*x)[self.rank(*x) - 2..];
                let (from, to) = ([&node.ty.shape()[..rank - 2], own].concat(), [batch, own].concat());
                *x = self.reshaped_operand(*x, &from, &to)?;
            }
        }
        self.node(&prim::MATMUL, &operands, Attrs::default(), &[])
    }

    /// What broadcasts to `to` as `x` does to `from`. It is copied only if a repeated axis merges with another.
    pub(in crate::fusion) fn reshaped_operand(&mut self, x: Id, from: &[Dim], to: &[Dim]) -> Option<Id> {
        let x = self.source(x, &prim::BROADCAST).unwrap_or(x);
        let x = self.with_rank(x, from.len())?;
        let (mut spread, mut reshaped) = (Shape::new(), Shape::new());
        for (from, to) in groups(from, to) {
            let is_repeated = self.shape(x)[spread.len()..][..from.len()].iter().all(|size| *size == 1);
            let size = |size: &Dim| if is_repeated { Dim::ONE } else { size.clone() };
            spread.extend(from.iter().map(size));
            reshaped.extend(to.iter().map(size));
        }
        let whole = self.broadcast(x, &spread)?;
        self.reshape(whole, &reshaped)
    }
}

/// Splits two shapes of one size into the shortest runs of axes that hold the same elements.
fn groups<'a>(mut from: &'a [Dim], mut to: &'a [Dim]) -> Vec<(&'a [Dim], &'a [Dim])> {
    let mut groups = Vec::new();
    let size = |axes: &[Dim]| axes.iter().product::<Dim>();
    while let Some((a, b)) = (1..=from.len())
        .find_map(|a| Some((a, (1..=to.len()).find(|&b| size(&from[..a]) == size(&to[..b]))?)))
    {
        groups.push((&from[..a], &to[..b]));
        (from, to) = (&from[a..], &to[b..]);
    }
    groups.push((from, to));
    groups
}

/// The axis of `to` that holds the same lines as `axis` of `from`.
fn axis_after_reshape(from: &[Dim], to: &[Dim], axis: usize) -> Option<usize> {
    let stride = |shape: &[Dim], axis: usize| shape[axis + 1..].iter().product::<Dim>();
    (0..to.len()).rev().find(|&own| to[own] == from[axis] && stride(to, own) == stride(from, axis))
}
