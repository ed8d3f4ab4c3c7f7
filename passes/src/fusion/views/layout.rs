//! Seeing through reshapes and transposes, by moving them onto the operands of the op beneath.

use egg::Id;
use eggfuse_dialects::{nn, prim};
use eggfuse_ir::{AXIS, Attrs, Dim, OpKind, Relayout, Shape, Trait};

use crate::fusion::budgets::{Fuel, LAYOUTS, VISITS};
use crate::fusion::graph::{Graph, Node, Operands};

impl Graph {
    /// The fewest elementwise and layout ops between `class` and an op of this kind.
    pub(in crate::fusion) fn distance(&self, class: Id, kind: OpKind) -> Option<usize> {
        self.steps_to(class, |own| self.as_op(own, kind).is_some())
    }

    /// The same, to a class that passes `test`.
    pub(in crate::fusion) fn steps_to(&self, class: Id, mut test: impl FnMut(Id) -> bool) -> Option<usize> {
        let mut reached = vec![(self.find(class), 0)];
        for next in 0.. {
            let &(class, distance) = reached.get(next).filter(|_| self.allows(&VISITS, next))?;
            if test(class) {
                return Some(distance);
            }
            let is_fused = self.facts(class).is_fused;
            let passable = |node: &&Node| {
                node.is_fused() == is_fused && (node.has(Trait::Elementwise) || node.has(Trait::View))
            };
            for operand in self.nodes(class).iter().filter(passable).flat_map(|node| &node.operands) {
                let operand = self.find(*operand);
                if self.number(operand).is_none() && reached.iter().all(|&(seen, _)| seen != operand) {
                    reached.push((operand, distance + 1));
                }
            }
        }
        None
    }

    /// Ways to compute `class` whose last op is not a reshape, a transpose or a slice of the batch.
    pub(in crate::fusion) fn readings(&mut self, class: Id) -> Vec<Node> {
        self.readings_within(class, LAYOUTS.fuel())
    }

    fn readings_within(&mut self, class: Id, mut fuel: Fuel) -> Vec<Node> {
        let is_fused = self.facts(class).is_fused;
        let is_read = |node: &&Node| node.is_fused() == is_fused && !node.is(&prim::EINSUM);
        let nodes = self.nodes(class).iter().filter(is_read).cloned();
        let is_of_batch = |node: &Node| node.is(&prim::SLICE) && AXIS.of(&node.attrs) + 2 < node.ty.rank();
        let (layouts, direct): (Vec<Node>, Vec<Node>) =
            nodes.partition(|node| node.has(Trait::Permutation) || is_of_batch(node));
        let Some(outer) = layouts.first().filter(|_| direct.is_empty() && fuel.spend(self).is_some()) else {
            return direct;
        };
        let mut beneath = self.readings_within(outer.operands[0], fuel);
        // Rules ask for nothing else.
        let kinds = [&prim::MATMUL, &nn::SOFTMAX, &prim::SLICE, &prim::CONCAT];
        beneath.retain(|node| node.has(Trait::Elementwise) || kinds.contains(&node.kind));
        if is_of_batch(outer) {
            return beneath.iter().filter_map(|node| self.sliced_under(outer, node)).collect();
        }
        // A reshape that has sizes to check in each call must stay.
        beneath.retain(|node| node.ty.element_count() == outer.ty.element_count());
        let layout = self.relayout(outer);
        let moved = |node| {
            self.transposed_product(&layout, node).or_else(|| self.moved_under(&layout, node, Graph::relaid))
        };
        beneath.iter().filter_map(moved).collect()
    }

    /// `slice(node(a, b))` as `node(slice(a), slice(b))`.
    fn sliced_under(&mut self, slice: &Node, node: &Node) -> Option<Node> {
        let (followers, mut operands) =
            (self.instance(node).followers(AXIS.of(&slice.attrs))?, node.operands.clone());
        for (at, own) in followers {
            operands[at] = self.op(slice.kind, &operands[at..=at], slice.attrs.clone().with("axis", own))?;
        }
        let declared = std::slice::from_ref(&slice.ty);
        self.node(node.kind, &operands, node.attrs.clone(), declared).filter(|moved| moved.ty == slice.ty)
    }

    /// What a reshape or a transpose does.
    pub(in crate::fusion) fn relayout(&self, node: &Node) -> Relayout {
        match node.is(&prim::TRANSPOSE) {
            true => Relayout::Transpose(prim::PERM.of(&node.attrs)),
            false => {
                Relayout::Reshape { from: self.shape(node.operands[0]).into(), to: node.ty.shape().into() }
            }
        }
    }

    /// `layout(node(a, b))` as `node(layout(a), layout(b))`, with each operand laid out by `lay_out`.
    pub(in crate::fusion) fn moved_under(
        &mut self,
        layout: &Relayout,
        node: &Node,
        mut lay_out: impl FnMut(&mut Graph, Id, &Relayout) -> Option<Id>,
    ) -> Option<Node> {
        let (attrs, layouts) = layout.through(&self.instance(node))?;
        let operands = node.operands.iter().zip(&layouts).map(|(&x, own)| lay_out(self, x, own));
        let (operands, ty) = (operands.collect::<Option<Operands>>()?, [layout.apply(&node.ty)]);
        self.node(node.kind, &operands, attrs, &ty).filter(|moved| moved.ty == ty[0])
    }

    /// `(a b)ᵀ = bᵀ aᵀ`
    fn transposed_product(&mut self, layout: &Relayout, node: &Node) -> Option<Node> {
        let (Relayout::Transpose(perm), true) = (layout, node.is(&prim::MATMUL)) else { return None };
        let is_swap = perm.ends_with(&[perm.len() - 1, perm.len() - 2]);
        let [a, b] = is_swap.then(|| [0, 1].map(|at| self.relaid(node.operands[at], layout)))?;
        self.node(node.kind, &[b?, a?], Attrs::default(), &[])
    }

    /// An operand in a new layout. A scalar is the same in any.
    fn relaid(&mut self, x: Id, layout: &Relayout) -> Option<Id> {
        match layout {
            _ if self.rank(x) == 0 => Some(x),
            Relayout::Transpose(perm) => self.with_rank(x, perm.len()).and_then(|x| self.transpose(x, perm)),
            Relayout::Reshape { from, to } => self.reshaped_operand(x, from, to),
        }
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
