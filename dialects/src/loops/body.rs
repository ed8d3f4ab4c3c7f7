//! The body of a loop nest, or a kernel's epilogue or score body: a graph of scalar ops, and stores.
//!
//! The last loop axis runs along a row; its indices are the row's lanes. A value is either one for each
//! lane or, like a reduction, uniform: one for the whole row. A row's loads all happen before its stores.

use cranelift_entity::{EntityRef, entity_impl};
use eggfuse_ir::{Dim, Elem, Location, Scalar};
use indexmap::IndexSet;
use smallvec::{SmallVec, smallvec};

use super::{Access, View};
use crate::prim::{Binary, Reduction, Unary};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);
entity_impl!(NodeId, "n");

/// One scalar op. Its type is never a 16-bit float: those widen on load and round on store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub inst: Inst,
    pub elem: Elem,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    /// The value's little-endian bytes.
    Constant([u8; 8]),
    /// The access's own value, as an i64.
    Index(Access),
    /// `gather` adds a [`Inst::CheckIndex`] times a stride to the access.
    Load {
        view: View,
        gather: Option<(NodeId, Dim)>,
    },
    /// A kernel's result for one of its sides, or the scaled product in a score body.
    Accumulator(usize),
    /// As `prim.check_index`. `loc` is where its error points.
    CheckIndex {
        index: NodeId,
        size: Dim,
        loc: Location,
    },
    Unary(Unary, NodeId),
    Binary(Binary, NodeId, NodeId),
    Select(NodeId, NodeId, NodeId),
    /// Converts to the node's type.
    Cast(NodeId),
    /// Rounds an f32 to the nearest value of a 16-bit float type.
    Round(Elem, NodeId),
    /// Over the row. Never [`Reduction::Mean`].
    Reduce(Reduction, NodeId),
}

/// Through a uniform access, it stores a uniform value once for each row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub value: NodeId,
    pub view: View,
}

/// Nodes come after their operands, and equal nodes are one node.
#[derive(Clone, Debug, Default)]
pub struct Body {
    nodes: IndexSet<Node>,
    pub stores: Vec<Store>,
    /// What a score body gives. It has no stores.
    pub result: Option<NodeId>,
}

impl Node {
    pub fn constant(elem: Elem, value: Scalar) -> Node {
        let mut bytes = [0; 8];
        elem.write(&mut bytes, 0, value);
        Node { inst: Inst::Constant(bytes), elem }
    }

    pub fn operands(&self) -> SmallVec<[NodeId; 3]> {
        match &self.inst {
            // These have an access, which is costly to copy.
            Inst::Load { gather, .. } => gather.iter().map(|&(index, _)| index).collect(),
            Inst::Index(_) => smallvec![],
            inst => inst.clone().operands_mut().into_iter().map(|id| *id).collect(),
        }
    }
}

impl Inst {
    fn operands_mut(&mut self) -> SmallVec<[&mut NodeId; 3]> {
        match self {
            Inst::Constant(_) | Inst::Index(_) | Inst::Accumulator(_) => smallvec![],
            Inst::Load { gather, .. } => gather.iter_mut().map(|(index, _)| index).collect(),
            Inst::CheckIndex { index: x, .. }
            | Inst::Unary(_, x)
            | Inst::Cast(x)
            | Inst::Round(_, x)
            | Inst::Reduce(_, x) => smallvec![x],
            Inst::Binary(_, a, b) => smallvec![a, b],
            Inst::Select(condition, a, b) => smallvec![condition, a, b],
        }
    }

    pub fn access(&self) -> Option<&Access> {
        match self {
            Inst::Index(access) | Inst::Load { view: View { access, .. }, .. } => Some(access),
            _ => None,
        }
    }

    fn access_mut(&mut self) -> Option<&mut Access> {
        match self {
            Inst::Index(access) | Inst::Load { view: View { access, .. }, .. } => Some(access),
            _ => None,
        }
    }
}

impl Body {
    pub fn add(&mut self, node: Node) -> NodeId {
        NodeId::new(self.nodes.insert_full(node).0)
    }

    pub fn push(&mut self, elem: Elem, inst: Inst) -> NodeId {
        self.add(Node { inst, elem })
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId::new(index), node))
    }

    /// Each load's view, and whether it gathers.
    pub fn loads(&self) -> impl Iterator<Item = (&View, bool)> {
        self.nodes.iter().filter_map(|node| match &node.inst {
            Inst::Load { view, gather } => Some((view, gather.is_some())),
            _ => None,
        })
    }

    /// The access of every load, index and store.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        let stored = self.stores.iter().map(|store| &store.view.access);
        stored.chain(self.nodes.iter().filter_map(|node| node.inst.access()))
    }

    pub fn reduces(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.inst, Inst::Reduce(..)))
    }

    pub fn checks_indices(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.inst, Inst::CheckIndex { .. }))
    }

    /// An epilogue sees part of a row at a time, and cannot fail.
    pub fn can_be_epilogue(&self) -> bool {
        !self.reduces() && !self.checks_indices()
    }

    /// For each node, whether it has one value for a whole row.
    pub fn uniform_nodes(&self) -> Vec<bool> {
        let mut uniform: Vec<bool> = Vec::with_capacity(self.len());
        for node in &self.nodes {
            uniform.push(match &node.inst {
                Inst::Reduce(..) => true,
                Inst::Accumulator(_) => false,
                inst => {
                    inst.access().is_none_or(Access::is_uniform)
                        && node.operands().iter().all(|id| uniform[id.index()])
                }
            });
        }
        uniform
    }

    /// Copies in the nodes of `other` that its stores depend on, and returns those stores. `place` gets each
    /// node with its operands already renumbered, and adds it or something in its stead.
    pub fn splice(
        &mut self,
        other: &Body,
        mut place: impl FnMut(&mut Body, Node) -> Option<NodeId>,
    ) -> Option<Vec<Store>> {
        self.splice_with_result(other, &mut place).map(|(stores, _)| stores)
    }

    fn splice_with_result(
        &mut self,
        other: &Body,
        place: &mut dyn FnMut(&mut Body, Node) -> Option<NodeId>,
    ) -> Option<(Vec<Store>, Option<NodeId>)> {
        let mut live = vec![false; other.len()];
        other
            .stores
            .iter()
            .map(|store| store.value)
            .chain(other.result)
            .for_each(|id| live[id.index()] = true);
        for (id, node) in other.nodes().rev() {
            if live[id.index()] {
                node.operands().iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        let mut placed = vec![NodeId::new(0); other.len()];
        for (id, node) in other.nodes().filter(|(id, _)| live[id.index()]) {
            let mut node = node.clone();
            node.inst.operands_mut().into_iter().for_each(|operand| *operand = placed[operand.index()]);
            placed[id.index()] = place(self, node)?;
        }
        let moved = |store: &Store| Store { value: placed[store.value.index()], view: store.view.clone() };
        Some((other.stores.iter().map(moved).collect(), other.result.map(|id| placed[id.index()])))
    }

    /// A copy without dead nodes, with each node placed by `place` as in [`Body::splice`].
    pub fn rebuild(&self, mut place: impl FnMut(&mut Body, Node) -> Option<NodeId>) -> Option<Body> {
        let mut body = Body::default();
        (body.stores, body.result) = body.splice_with_result(self, &mut place)?;
        Some(body)
    }

    /// The same computation with every access changed, as when the loops around it change.
    pub fn map_accesses(&self, change: impl Fn(&Access) -> Option<Access>) -> Option<Body> {
        self.map_accesses_dyn(&change)
    }

    fn map_accesses_dyn(&self, change: &dyn Fn(&Access) -> Option<Access>) -> Option<Body> {
        let mut body = self.rebuild(|body, mut node| {
            if let Some(access) = node.inst.access_mut() {
                *access = change(access)?;
            }
            Some(body.add(node))
        })?;
        for store in &mut body.stores {
            store.view.access = change(&store.view.access)?;
        }
        Some(body)
    }
}

impl std::ops::Index<NodeId> for Body {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
