//! Splits a body into what it computes and where its data lies.
//!
//! Each access becomes a numbered stream, of which code knows only the element type and the spacing along a
//! row. That is why one piece of code serves every shape, and every layer of a model.

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{Access, Body, BufferId, Inst, MAX_BODY_NODES, Node, View};
use eggfuse_dialects::prim::{Binary, Reduction, Unary};
use eggfuse_ir::{Dim, Elem, Location, Shape};
use smallvec::{SmallVec, smallvec};

/// One for each node, and for each of the stores that the verifier allows.
pub(super) const MAX_STREAMS: usize = 3 * MAX_BODY_NODES;

pub(super) type StreamId = usize;
/// A node's position in its body.
pub(super) type ValueId = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    pub elem: Elem,
    pub spacing: Spacing,
}

/// How the elements of one row lie.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Spacing {
    /// One for the whole row.
    Uniform,
    Dense,
    /// Every other element, as of interleaved pairs.
    Alternate,
    Strided,
}

/// Where a stream lies: the part of it that code does not depend on.
pub(super) struct Placement {
    pub origin: Origin,
    /// Has no strides if the origin needs none.
    pub access: Access,
    pub gather_stride: Dim,
    /// The size of one step of the access.
    pub unit: usize,
}

pub(super) enum Origin {
    Buffer(BufferId),
    /// The tile of one of a matmul's right-hand sides, or of an attention's scores.
    Accumulator(usize),
    /// The access's own value.
    Index,
    /// The size that an index is checked against, and where the error points.
    Limit(Location),
}

/// An [`Inst`] with streams in place of accesses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Constant([u8; 8]),
    Index(StreamId),
    Load(StreamId),
    Gather(StreamId, ValueId),
    CheckIndex(ValueId, StreamId),
    Unary(Unary, ValueId),
    Binary(Binary, ValueId, ValueId),
    Select(ValueId, ValueId, ValueId),
    Cast(ValueId),
    Round(Elem, ValueId),
    Reduce(Reduction, ValueId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub elem: Elem,
    pub is_uniform: bool,
}

/// A body over streams.
pub(super) struct Graph {
    pub streams: Vec<Stream>,
    /// For each stream, the first one in the same buffer.
    pub aliases: Vec<StreamId>,
    pub values: Vec<Value>,
    pub ops: Vec<Op>,
    pub stores: Vec<(ValueId, StreamId)>,
}

impl Op {
    pub(super) fn operands(self) -> SmallVec<[ValueId; 3]> {
        match self {
            Op::Constant(_) | Op::Index(_) | Op::Load(_) => smallvec![],
            Op::Gather(_, x)
            | Op::CheckIndex(x, _)
            | Op::Unary(_, x)
            | Op::Cast(x)
            | Op::Round(_, x)
            | Op::Reduce(_, x) => smallvec![x],
            Op::Binary(_, a, b) => smallvec![a, b],
            Op::Select(condition, a, b) => smallvec![condition, a, b],
        }
    }
}

impl Graph {
    pub(super) fn of(body: &Body, elem_of: &dyn Fn(BufferId) -> Elem) -> (Graph, Vec<Placement>) {
        let mut table = Table { elem_of, streams: Vec::new(), placements: Vec::new() };
        let ops = body.nodes().map(|(_, node)| table.op(node)).collect();
        let value = |((_, node), is_uniform): ((_, &Node), bool)| Value { elem: node.elem, is_uniform };
        let values: Vec<Value> = body.nodes().zip(body.uniform_nodes()).map(value).collect();
        let mut stores = Vec::new();
        for store in &body.stores {
            let (value, stream) = (store.value.index(), table.view(&store.view, Dim::ZERO));
            // A row of one element has a stride of 0, whatever is stored there.
            if store.view.access.is_uniform() && !values[value].is_uniform {
                table.streams[stream].spacing = Spacing::Strided;
            }
            stores.push((value, stream));
        }
        // A score takes the place of its product.
        if let Some(result) = body.result {
            let unmoved = Access { offset: Dim::ZERO, strides: Shape::new() };
            stores.push((result.index(), table.add(Origin::Accumulator(0), Elem::F32, unmoved, Dim::ZERO)));
        }
        let Table { streams, placements, .. } = table;
        // Working memory is laid out for these limits.
        assert!(body.len() <= MAX_BODY_NODES && streams.len() <= MAX_STREAMS, "the body is too large");
        let alias = |(stream, placement): (StreamId, &Placement)| {
            let Origin::Buffer(own) = placement.origin else { return stream };
            let shares = |other: &Placement| matches!(other.origin, Origin::Buffer(buffer) if buffer == own);
            placements.iter().position(shares).unwrap_or(stream)
        };
        let aliases = placements.iter().enumerate().map(alias).collect();
        (Graph { streams, aliases, values, ops, stores }, placements)
    }
}

struct Table<'a> {
    elem_of: &'a dyn Fn(BufferId) -> Elem,
    streams: Vec<Stream>,
    placements: Vec<Placement>,
}

impl Table<'_> {
    fn op(&mut self, Node { inst, elem }: &Node) -> Op {
        let fixed = |offset: &Dim| Access { offset: offset.clone(), strides: Shape::new() };
        match inst {
            Inst::Constant(bytes) => Op::Constant(*bytes),
            Inst::Index(access) => Op::Index(self.add(Origin::Index, Elem::I64, access.clone(), Dim::ZERO)),
            Inst::Load { view, gather: None } => Op::Load(self.view(view, Dim::ZERO)),
            Inst::Load { view, gather: Some((index, stride)) } => {
                Op::Gather(self.view(view, stride.clone()), index.index())
            }
            Inst::Accumulator(side) => {
                Op::Load(self.add(Origin::Accumulator(*side), *elem, fixed(&Dim::ZERO), Dim::ZERO))
            }
            Inst::CheckIndex { index, size, loc } => {
                let limit = self.add(Origin::Limit(loc.clone()), Elem::I64, fixed(size), Dim::ZERO);
                Op::CheckIndex(index.index(), limit)
            }
            Inst::Unary(op, x) => Op::Unary(*op, x.index()),
            Inst::Binary(op, a, b) => Op::Binary(*op, a.index(), b.index()),
            Inst::Select(condition, a, b) => Op::Select(condition.index(), a.index(), b.index()),
            Inst::Cast(x) => Op::Cast(x.index()),
            Inst::Round(to, x) => Op::Round(*to, x.index()),
            Inst::Reduce(reduction, x) => Op::Reduce(*reduction, x.index()),
        }
    }

    fn view(&mut self, view: &View, gather_stride: Dim) -> StreamId {
        self.add(Origin::Buffer(view.buffer), (self.elem_of)(view.buffer), view.access.clone(), gather_stride)
    }

    fn add(&mut self, origin: Origin, elem: Elem, access: Access, gather_stride: Dim) -> StreamId {
        let spacing = match origin {
            Origin::Accumulator(_) => Spacing::Dense,
            _ if access.is_uniform() => Spacing::Uniform,
            _ if access.strides.last() == Some(&Dim::ONE) => Spacing::Dense,
            _ if access.strides.last().is_some_and(|stride| *stride == 2) => Spacing::Alternate,
            _ => Spacing::Strided,
        };
        let unit = if matches!(origin, Origin::Index | Origin::Limit(_)) { 1 } else { elem.bytes() };
        self.streams.push(Stream { elem, spacing });
        self.placements.push(Placement { origin, access, gather_stride, unit });
        self.streams.len() - 1
    }
}
