//! A match: what it binds, what it leaves over, and what replaces it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use egg::Id;
use eggfuse_dialects::declared::{Call, Expr, Given, Name};
use eggfuse_dialects::shapes::broadcast;
use eggfuse_ir::{Attr, Attrs, Elem, Shape};

use super::condition::Condition;
use super::equations::Equations;
use crate::fusion::build::wider;
use crate::fusion::graph::{Graph, Node};
use crate::fusion::views::{Product, Sum};

/// What a variable stands for.
#[derive(Clone, PartialEq)]
pub(super) enum Bound {
    Class(Id),
    /// Several factors or terms, which the graph does not bracket together.
    Product(Product),
    Sum(Sum),
    /// One that a product or a sum has absorbed. It is solved for as an attribute is, and must be more than
    /// `neutral` or a sign.
    Number {
        neutral: f64,
    },
}

impl Bound {
    fn classes(&self) -> Vec<Id> {
        match self {
            Bound::Class(class) => vec![*class],
            Bound::Product(Product { terms, .. }) | Bound::Sum(Sum { terms, .. }) => {
                terms.iter().map(|term| term.0).collect()
            }
            Bound::Number { .. } => Vec::new(),
        }
    }

    fn is_constant(&self, g: &Graph) -> bool {
        self.classes().iter().all(|&class| g.facts(class).is_constant)
    }
}

/// A match so far.
#[derive(Clone, PartialEq)]
pub(super) struct Bindings<'p> {
    pub tensors: BTreeMap<Name, Bound>,
    pub given: Given,
    pub equations: Equations,
    /// The calls whose attributes are to be compared with their nodes' once everything is bound.
    pub calls: Vec<(&'p Call, Node)>,
    /// The shape of what has been matched since the last op that is not elementwise. Broadcasts are skipped on the
    /// way, and such an op must not see the difference.
    pub shape: Shape,
    /// Whether the match brings in a factor that the graph does not have, as when it takes a sum for a mean, or `x` for
    /// half of `2 x`. If that is still left at the end, it is a near miss.
    pub is_rescaled: bool,
}

impl Bindings<'_> {
    pub(super) fn new(elem: Elem) -> Self {
        Bindings {
            tensors: BTreeMap::new(),
            given: Given::default(),
            equations: Equations::new(elem),
            calls: Vec::new(),
            shape: Shape::new(),
            is_rescaled: false,
        }
    }

    pub(super) fn equating(mut self, a: Expr, b: Expr) -> Option<Self> {
        self.equations.add(a, b).map(|()| self)
    }

    pub(super) fn binding(mut self, g: &Graph, name: &Name, bound: Bound) -> Option<Self> {
        let mut shapes = bound.classes().into_iter().map(|class| g.shape(class));
        let shape = shapes.try_fold(Shape::new(), |all, shape| broadcast(&all, shape)).ok()?;
        self.given.shapes.insert(name.clone(), shape);
        self.tensors.insert(name.clone(), bound);
        self.using(name)
    }

    /// Notes one more use of a variable that is bound.
    pub(super) fn using(mut self, name: &Name) -> Option<Self> {
        self.shape = broadcast(&self.shape, &self.given.shapes[name]).ok()?;
        Some(self)
    }

    /// With every attribute worked out, if all that was put off then holds.
    pub(super) fn solved(mut self, g: &Graph) -> Option<Self> {
        self.equations.solve(&mut self.given)?;
        let is_there = |(name, bound): (&Name, &Bound)| match bound {
            Bound::Number { neutral } => {
                self.given.attrs.get(name).is_some_and(|own| own.as_float().map(f64::abs) != Some(*neutral))
            }
            _ => true,
        };
        // Floats were equations.
        let exact = |attrs: &Attrs| attrs.filtered(|_, x| x.as_float().is_none());
        let agrees = |(call, node): &(&Call, Node)| {
            self.given.attrs_of(call, g.ty(node.operands[0])).is_ok_and(|(attrs, declared)| {
                exact(&attrs) == exact(&node.attrs) && declared.iter().all(|ty| *ty == node.ty)
            })
        };
        (self.tensors.iter().all(is_there) && self.calls.iter().all(agrees)).then_some(self)
    }
}

/// The rest of the node that a pattern matched a part of.
pub(super) enum Rest {
    /// The node is this times the pattern.
    Factors(Product),
    /// The node is this plus a multiple of the pattern.
    Terms(Sum, f64),
}

pub(super) struct Found<'p> {
    pub bindings: Bindings<'p>,
    pub rest: Option<Rest>,
}

impl Found<'_> {
    pub(super) fn unmet<'c>(&self, g: &Graph, conditions: &'c [Condition]) -> Option<&'c Condition> {
        let Bindings { tensors, given, .. } = &self.bindings;
        conditions.iter().find(|own| !own.holds(given, |name| Some(tensors.get(name)?.is_constant(g))))
    }

    /// Least for the match that covers the most. Of operands that could be swapped, the first is to be the data.
    pub(super) fn rank(&self, g: &Graph, variables: &[&str]) -> impl Ord + use<> {
        let Bindings { tensors, given, calls, is_rescaled, .. } = &self.bindings;
        let left = match &self.rest {
            Some(Rest::Factors(rest)) => rest.terms.len() + usize::from(!rest.has_unit_constant()),
            Some(Rest::Terms(rest, scale)) => {
                rest.terms.len() + usize::from(rest.constant != 0.0) + usize::from(*scale != 1.0)
            }
            None => 0,
        };
        let built =
            tensors.values().filter(|bound| matches!(bound, Bound::Product(_) | Bound::Sum(_))).count();
        let idle = given.attrs.values().filter_map(Attr::as_float).filter(|&x| x == 0.0 || x == 1.0).count();
        let role =
            |&name: &&str| Some((tensors.get(name)?.is_constant(g), Reverse(given.shapes[name].len())));
        (left, built, *is_rescaled, idle, Reverse(calls.len()), Vec::from_iter(variables.iter().map(role)))
    }

    /// What `node` equals with `right` in place of the pattern. `None` if that is ill-typed, and `Some(None)` if a
    /// part of the node has been rewritten so already, in which case this would only bracket it anew.
    pub(super) fn replacement(&self, g: &mut Graph, right: &Expr, node: &Node) -> Option<Option<Id>> {
        let Bindings { tensors, given, .. } = &self.bindings;
        let elems = tensors.values().flat_map(Bound::classes).map(|class| g.elem(class));
        let elem = elems.filter(|elem| elem.is_float()).fold(node.ty.elem(), wider);
        let mut classes = BTreeMap::new();
        for (name, bound) in tensors {
            let class = match bound {
                Bound::Class(class) => *class,
                Bound::Product(product) => product.build(g)?,
                Bound::Sum(sum) => sum.build(g)?,
                Bound::Number { .. } => g.scalar(elem, given.attrs[name].as_float()?)?,
            };
            classes.insert(name.clone(), if g.elem(class).is_float() { g.cast(class, elem)? } else { class });
        }
        let own = given.build(g, right, &classes, elem).ok()?;
        let is_own = |class, _| (matches!(right, Expr::Call(_)) && g.same(class, own)).then_some(());
        let whole = match &self.rest {
            None => own,
            Some(Rest::Factors(rest)) if rest.is_neutral() => own,
            Some(Rest::Factors(_))
                if Product::of_node(g, node)?.reaching(0, None).first(g, is_own).is_some() =>
            {
                return Some(None);
            }
            Some(Rest::Terms(..)) if Sum::of_node(g, node)?.reaching(0, None).first(g, is_own).is_some() => {
                return Some(None);
            }
            Some(Rest::Factors(rest)) => rest.clone().times(g, own)?,
            Some(Rest::Terms(rest, scale)) => rest.clone().with(g, own, *scale).build(g)?,
        };
        g.conform(whole, &node.ty).map(Some)
    }
}
