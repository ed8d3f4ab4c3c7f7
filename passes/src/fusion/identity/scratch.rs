//! An expression in an e-graph of its own, where the rules give it its other forms.

use std::sync::LazyLock;

use egg::Id;
use eggfuse_dialects::declared::{Call, Expr, Given, Name, Target};
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::{Attr, Dim, Elem, OpKind, Trait, Type};
use indexmap::IndexMap;

use super::{Identity, Search, parse};
use crate::fusion::graph::{Graph, INPUT, Node};
use crate::fusion::numerics::Numerics;
use crate::fusion::rules::Rule;
use crate::fusion::saturate::saturate;

/// Every tensor has these sizes, which are symbols so that no rule relies on them. Ops work along the last.
const SIZES: [&str; 3] = ["batch", "rows", "columns"];

/// What an `INPUT` node stands for.
#[derive(PartialEq)]
pub(super) enum Leaf {
    Tensor(Name),
    /// A number that depends on attributes or sizes.
    Scalar(Expr),
    /// An op that the rules are not to see, as what it does depends on real shapes.
    Opaque(Call, Vec<Id>),
}

pub(super) struct Scratch {
    pub g: Graph,
    pub root: Id,
    leaves: Vec<Leaf>,
    elem: Elem,
    /// The axes that the ops in `g` really work along, unless they share theirs.
    axes: Option<Expr>,
}

impl Scratch {
    /// Holds `expr` alone.
    pub(super) fn new(expr: &Expr, elem: Elem) -> Scratch {
        let inlined = expr.inlined().unwrap_or_else(|_| expr.clone());
        let axes = inlined.calls().find(|call| is_along_axes(call.kind)).and_then(Call::axes).cloned();
        let mut scratch = Scratch { g: Graph::new(false), root: 0.into(), leaves: Vec::new(), elem, axes };
        let conditions: Vec<Name> =
            expr.tensors().into_iter().filter_map(|(x, is)| is.then_some(x)).collect();
        scratch.root = scratch.add(expr, &conditions);
        scratch.g.rebuild();
        scratch
    }

    /// Holds every form of `expr`.
    pub(super) fn saturated(expr: &Expr, elem: Elem) -> Scratch {
        static SPELLINGS: LazyLock<Vec<[Rule; 2]>> = LazyLock::new(|| {
            let identities = parse::identities(include_str!("spellings.rules"));
            let rule = |left: &Expr, right: &Expr, identity: &Identity| {
                let search = Search::as_written(left);
                let identity =
                    Identity { left: left.clone(), right: right.clone(), search, ..identity.clone() };
                Rule::of_identity("spelling", Numerics::Rounding, "", identity)
            };
            identities
                .iter()
                .map(|own| [rule(&own.left, &own.right, own), rule(&own.right, &own.left, own)])
                .collect()
        });
        let mut scratch = Scratch::new(expr, elem);
        let built_in = Rule::built_in().iter().filter(|rule| rule.numerics != Numerics::Approximate);
        let backwards = SPELLINGS.iter().map(|[_, backwards]| backwards);
        let g = &mut scratch.g;
        saturate(g, &Vec::from_iter(built_in.chain(backwards).chain([Rule::expansion()])));
        for [forwards, _] in SPELLINGS.iter() {
            for id in (0..g.egraph.nodes().len()).map(Id::from) {
                let node = g.egraph.id_to_node(id).clone();
                let equal = forwards.starts_at(node.kind).then(|| forwards.apply(g, &node)).flatten();
                if let Some(equal) = equal.and_then(|equal| g.conform(equal, &node.ty)) {
                    g.egraph.union(id, equal);
                }
            }
            g.rebuild();
        }
        scratch
    }

    fn add(&mut self, expr: &Expr, conditions: &[Name]) -> Id {
        let call = match expr {
            Expr::Tensor(name) => {
                let elem = if conditions.contains(name) { Elem::Bool } else { self.elem };
                return self.leaf(Leaf::Tensor(name.clone()), elem, &SIZES);
            }
            Expr::Call(call) if !is_scalar(expr) => call,
            _ => {
                let number =
                    Given::default().number(expr).and_then(|number| self.g.add_number(self.elem, number));
                return number.unwrap_or_else(|_| self.leaf(Leaf::Scalar(expr.clone()), self.elem, &[]));
            }
        };
        let operands: Vec<Id> = call.operands.iter().map(|x| self.add(x, conditions)).collect();
        if let Some(meaning) = call.meaning() {
            // A graph may have the op itself, or any spelling of it.
            let class = self.add(&meaning, conditions);
            let whole = self.input(Leaf::Opaque(call.clone(), operands), self.g.ty(class).clone());
            self.g.egraph.union(class, whole);
            return class;
        }
        let class = self.visible(call, &operands);
        class.unwrap_or_else(|| self.leaf(Leaf::Opaque(call.clone(), operands), self.elem, &SIZES))
    }

    fn visible(&mut self, call: &Call, operands: &[Id]) -> Option<Id> {
        let is_along_own_axes = is_along_axes(call.kind) && call.axes() == self.axes.as_ref();
        (is_along_own_axes || is_elementwise(call.kind)).then_some(())?;
        let mut call = call.clone();
        call.attrs.retain(|(name, _)| Some(*name) != call.kind.axes_attr());
        let given = Given { axes: Some([SIZES.len() - 1][..].into()), ..Given::default() };
        let (attrs, _) = given.attrs_of(&call, self.g.ty(operands[0])).ok()?;
        self.g.add_op(call.kind, operands, attrs, &[]).ok()
    }

    fn leaf(&mut self, leaf: Leaf, elem: Elem, sizes: &[&str]) -> Id {
        self.input(leaf, Type::tensor(elem, sizes.iter().map(|&size| Dim::symbol(size))))
    }

    fn input(&mut self, leaf: Leaf, ty: Type) -> Id {
        let index = self.leaves.iter().position(|own| *own == leaf).unwrap_or_else(|| {
            self.leaves.push(leaf);
            self.leaves.len() - 1
        });
        self.g.input(index, ty)
    }

    /// The nodes of each class, with the oldest first. So what was written comes before what the rules made of it.
    pub(super) fn classes(&self) -> IndexMap<Id, Vec<&Node>> {
        let mut classes = IndexMap::<Id, Vec<&Node>>::new();
        for (index, node) in self.g.egraph.nodes().iter().enumerate() {
            classes.entry(self.g.find(index.into())).or_default().push(node);
        }
        classes
    }

    fn leaf_at(&self, node: &Node) -> Option<&Leaf> {
        node.is(&INPUT).then(|| &self.leaves[node.attrs.index("index")])
    }

    /// The variable or the number that `class` is.
    pub(super) fn atom(&self, class: Id) -> Option<Expr> {
        self.g.number(class).map(Expr::Number).or_else(|| {
            self.g.egraph[class].iter().find_map(|node| match self.leaf_at(node)? {
                Leaf::Tensor(name) => Some(Expr::Tensor(name.clone())),
                Leaf::Scalar(expr) => Some(expr.clone()),
                Leaf::Opaque(..) => None,
            })
        })
    }

    /// `node` as a call without its operands, and their classes. `None` if the language has no such op.
    pub(super) fn call(&self, node: &Node) -> Option<(Call, Vec<Id>)> {
        let classes = |operands: &[Id]| operands.iter().map(|&x| self.g.find(x)).collect();
        if let Some(Leaf::Opaque(call, operands)) = self.leaf_at(node) {
            return Some((Call { operands: Vec::new(), ..call.clone() }, classes(operands)));
        }
        let is_along_last = is_along_axes(node.kind) && node.attrs.axes()[..] == [SIZES.len() - 1];
        (is_along_last || is_elementwise(node.kind)).then_some(())?;
        let attr = |(name, value): (&'static str, &Attr)| match value {
            Attr::Str(word) => Some((name, Expr::Word(word.clone()))),
            Attr::Float(_) => Some((name, Expr::Number(value.as_float()?))),
            _ => Some((name, self.axes.clone()?)),
        };
        let attrs = node.attrs.iter().filter_map(attr).collect();
        Some((Call { kind: node.kind, operands: Vec::new(), attrs }, classes(&node.operands)))
    }
}

fn is_scalar(expr: &Expr) -> bool {
    let is_arithmetic = |call: &Call| {
        let unary = Unary::of(call.kind).and_then(|op| op.result_elem(Elem::F32));
        unary.or_else(|| Binary::of(call.kind)?.result_elem(Elem::F32)) == Some(Elem::F32)
    };
    expr.tensors().is_empty() && expr.calls().all(is_arithmetic)
}

fn is_elementwise(kind: OpKind) -> bool {
    kind.has(Trait::Elementwise) && kind != &prim::CAST
}

fn is_along_axes(kind: OpKind) -> bool {
    kind.has(Trait::Reduction) || [&nn::SOFTMAX, &nn::RMS_NORM, &nn::LAYER_NORM].contains(&kind)
}

/// In one direction at least, since the other may overflow.
#[cfg(test)]
#[test]
fn the_spellings_hold() {
    for own in parse::identities(include_str!("spellings.rules")) {
        let reversed = Identity { left: own.right.clone(), right: own.left.clone(), ..own.clone() };
        let mistakes =
            [&own, &reversed].map(|identity| identity.check_where_it_applies(Numerics::Rounding).err());
        assert!(mistakes.contains(&None), "{}: {mistakes:?}", own.right);
    }
}
