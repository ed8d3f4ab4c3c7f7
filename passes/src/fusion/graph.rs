//! The e-graph: its nodes, which are the IR's own ops, and what is known about each class.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;

use egg::{Analysis, DidMerge, EGraph, Id, Language, Symbol};
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::{AXES, Attrs, Dim, Elem, Infer, Instance, OpDef, OpKind, Tensor, Trait, Type, attrs};
use smallvec::{SmallVec, smallvec};

use super::budgets::{Budget, SPELLINGS};
use super::known::Known;
use super::linear::Reading;
use crate::estimate::Scale;

/// A value from outside the e-graph: an argument, or a result of an op that rewrites do not cross.
pub(super) static INPUT: OpDef = OpDef { name: "egraph.input", ..OpDef::DEFAULT };

pub(super) type Operands = SmallVec<[Id; 4]>;

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Op {
    pub kind: OpKind,
    pub attrs: Attrs,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Node {
    pub op: Rc<Op>,
    pub operands: Operands,
}

impl Node {
    pub(super) fn new(op: Op, operands: &[Id]) -> Node {
        Node { op: Rc::new(op), operands: operands.into() }
    }

    pub(super) fn is(&self, kind: OpKind) -> bool {
        self.kind == kind
    }

    pub(super) fn has(&self, property: Trait) -> bool {
        self.kind.has(property)
    }

    pub(super) fn is_fused(&self) -> bool {
        self.kind.is_composite()
    }

    pub(super) fn is_elementwise(&self) -> bool {
        prim::is_elementwise(self.kind)
    }

    pub(super) fn instance<'a>(&'a self, operands: impl IntoIterator<Item = &'a Type>) -> Instance<'a> {
        Instance {
            kind: self.kind,
            attrs: &self.attrs,
            operands: operands.into_iter().collect(),
            results: smallvec![&self.ty],
        }
    }

    pub(super) fn unary(&self) -> Option<Unary> {
        Unary::of(self.kind)
    }

    pub(super) fn binary(&self) -> Option<Binary> {
        Binary::of(self.kind)
    }
}

impl Deref for Node {
    type Target = Op;

    fn deref(&self) -> &Op {
        &self.op
    }
}

impl Language for Node {
    type Discriminant = OpKind;

    fn discriminant(&self) -> OpKind {
        self.kind
    }

    fn matches(&self, other: &Node) -> bool {
        self.op == other.op && self.operands.len() == other.operands.len()
    }

    fn children(&self) -> &[Id] {
        &self.operands
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.operands
    }
}

/// What holds for every node of a class.
#[derive(Debug)]
pub(super) struct Facts {
    pub ty: Type,
    pub reading: Reading,
    pub known: Option<Known>,
    /// It is made of weights and constants alone, so it is computed once, when the model is loaded.
    pub is_constant: bool,
    /// One of the nodes is a fused op. Views do not look inside such a class.
    pub is_fused: bool,
}

#[derive(Default)]
pub(super) struct Inference {
    /// Each class as it was made, or gained a node or a fact. Its length serves as a clock.
    pub changes: Vec<Id>,
}

impl Analysis<Node> for Inference {
    type Data = Facts;

    fn make(egraph: &mut EGraph<Node, Inference>, node: &Node, id: Id) -> Facts {
        let operands: SmallVec<[&Facts; 4]> = node.operands.iter().map(|&x| &egraph[x].data).collect();
        let is_constant =
            node.has(Trait::Stored) || (!operands.is_empty() && operands.iter().all(|x| x.is_constant));
        Facts {
            ty: node.ty.clone(),
            reading: Reading::Source(id),
            known: Known::of(node, &operands),
            is_constant,
            is_fused: node.is_fused(),
        }
    }

    fn merge(&mut self, a: &mut Facts, b: Facts) -> DidMerge {
        assert_eq!(a.ty, b.ty, "only values of one type are equal");
        a.is_fused |= b.is_fused;
        a.reading = a.reading.merged(b.reading);
        egg::merge_max(&mut a.is_constant, b.is_constant)
            | egg::merge_option(&mut a.known, b.known, |_, _| DidMerge(false, false))
    }

    fn modify(egraph: &mut EGraph<Node, Inference>, class: Id) {
        egraph.analysis.changes.push(class);
    }
}

/// Something that looked like a fused op, and why it is not one.
pub(super) struct Declined {
    /// The class that would have disappeared into the fused op.
    pub anchor: Id,
    pub op: OpKind,
    pub reason: String,
    pub attempt: Option<Attempt>,
}

/// One rule, tried on a node of one class.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Attempt {
    pub class: Id,
    pub rule: Symbol,
}

pub(super) struct Graph {
    pub egraph: EGraph<Node, Inference>,
    /// The sizes at which work is estimated.
    pub scale: Scale,
    /// Kept only when explanations are, as the stops are.
    pub declined: Vec<Declined>,
    /// The attempts that found nothing, and that a budget had cut short.
    pub stops: Vec<(Attempt, &'static Budget)>,
    /// The budgets that the current search has run out of.
    pub exhausted: RefCell<Vec<&'static Budget>>,
    /// The nodes that a user's rule has rewritten, which lose a tie with what it made of them.
    pub outranked: Vec<Id>,
}

impl Graph {
    pub(super) fn new(explain: bool) -> Graph {
        let egraph = EGraph::new(Inference::default());
        Graph {
            egraph: if explain { egraph.with_explanations_enabled() } else { egraph },
            scale: Scale::default(),
            declined: Vec::new(),
            stops: Vec::new(),
            exhausted: RefCell::default(),
            outranked: Vec::new(),
        }
    }

    /// Restores the e-graph's invariants. egg times this for its log, on a clock that would first spin for up to 200 ms to
    /// calibrate itself, so it gets one that stands still.
    pub(super) fn rebuild(&mut self) {
        quanta::with_clock(&quanta::Clock::mock().0, || self.egraph.rebuild());
    }

    /// The node, or why the op refuses these operands. `declared` matters only to ops that declare their type.
    pub(super) fn checked_node(
        &self,
        kind: OpKind,
        operands: &[Id],
        attrs: Attrs,
        declared: &[Type],
    ) -> Result<Node, String> {
        let types: SmallVec<[Type; 4]> = operands.iter().map(|&x| self.ty(x).clone()).collect();
        let infer = Infer { operands: &types, attrs: &attrs, declared, regions: &[] };
        let [ty] = kind
            .result_types(&infer)
            .map_err(|error| error.into_message())?
            .into_inner()
            .map_err(|_| format!("{} has several results", kind.name))?;
        Ok(Node::new(Op { kind, attrs, ty }, operands))
    }

    pub(super) fn node(
        &self,
        kind: OpKind,
        operands: &[Id],
        attrs: Attrs,
        declared: &[Type],
    ) -> Option<Node> {
        self.checked_node(kind, operands, attrs, declared).ok()
    }

    pub(super) fn input(&mut self, index: usize, ty: Type) -> Id {
        self.insert(Node::new(Op { kind: &INPUT, attrs: attrs! { index: index }, ty }, &[]))
    }

    /// The class of `node`. `a + b` and `b + a` share one, so no rule has to commute them.
    pub(super) fn insert(&mut self, node: Node) -> Id {
        if node.has(Trait::Commutative) {
            let mut swapped = node.clone();
            swapped.operands.reverse();
            if let Some(class) = self.egraph.lookup(swapped) {
                return class;
            }
        }
        self.egraph.add(node)
    }

    pub(super) fn find(&self, class: Id) -> Id {
        self.egraph.find(class)
    }

    pub(super) fn same(&self, a: Id, b: Id) -> bool {
        self.find(a) == self.find(b)
    }

    pub(super) fn nodes(&self, class: Id) -> &[Node] {
        self.within(&SPELLINGS, &self.egraph[class].nodes)
    }

    pub(super) fn instance<'a>(&'a self, node: &'a Node) -> Instance<'a> {
        node.instance(node.operands.iter().map(|&x| self.ty(x)))
    }

    /// Whether the whole of `class` is known at load.
    pub(super) fn is_fixed(&self, class: Id) -> bool {
        self.facts(class).is_constant && self.ty(class).static_sizes().is_some()
    }

    /// A way to compute `class` with an op of this kind.
    pub(super) fn as_op(&self, class: Id, kind: OpKind) -> Option<&Node> {
        self.nodes(class).iter().find(|node| node.is(kind))
    }

    /// The first operand of that op.
    pub(super) fn source(&self, class: Id, kind: OpKind) -> Option<Id> {
        Some(self.as_op(class, kind)?.operands[0])
    }

    pub(super) fn facts(&self, class: Id) -> &Facts {
        &self.egraph[class].data
    }

    pub(super) fn ty(&self, class: Id) -> &Type {
        &self.facts(class).ty
    }

    pub(super) fn elem(&self, class: Id) -> Elem {
        self.ty(class).elem()
    }

    pub(super) fn shape(&self, class: Id) -> &[Dim] {
        self.ty(class).shape()
    }

    pub(super) fn rank(&self, class: Id) -> usize {
        self.ty(class).rank()
    }

    /// The number in every element.
    pub(super) fn number(&self, class: Id) -> Option<f64> {
        match self.facts(class).known {
            Some(Known::Number(number)) => Some(number.to_f64()),
            _ => None,
        }
    }

    /// The other operand of the binary `node`, and the number that one of them is. The second is tried first.
    pub(super) fn beside_number(&self, node: &Node) -> Option<(Id, f64)> {
        (0..2).find_map(|at| Some((node.operands[at], self.number(node.operands[1 - at])?)))
    }

    /// How many elements the reduction `node` combines into one.
    pub(super) fn reduced_size(&self, node: &Node) -> Dim {
        AXES.of(&node.attrs).iter().map(|&axis| &self.shape(node.operands[0])[axis]).product()
    }

    /// The same as a number, if no symbol decides it.
    pub(super) fn reduced_count(&self, node: &Node) -> Option<f64> {
        let shape = self.shape(node.operands[0]);
        AXES.of(&node.attrs).iter().map(|&axis| Some(shape[axis].as_usize()? as f64)).product()
    }

    /// The elements of a literal that lists them. One number for every element may stand for a tensor of any size.
    pub(super) fn table(&self, class: Id) -> Option<Tensor> {
        let node = self.as_op(class, &prim::CONSTANT).filter(|_| self.number(class).is_none())?;
        prim::constant_value(&node.attrs, &node.ty).ok()
    }

    /// Notes a near miss, and gives the `None` that the rule returns.
    pub(super) fn decline<T>(&mut self, anchor: Id, op: OpKind, reason: impl Into<String>) -> Option<T> {
        if self.egraph.are_explanations_enabled() {
            self.declined.push(Declined { anchor, op, reason: reason.into(), attempt: None });
        }
        None
    }
}
