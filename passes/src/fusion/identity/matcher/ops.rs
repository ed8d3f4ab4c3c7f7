//! Matching one op: its attributes, and what it does to the scales of its operands.

use egg::Id;
use eggfuse_dialects::declared::{Call, Expr, SHAPE};
use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_dialects::shapes::broadcast;
use eggfuse_ir::{Attr, OpKind, Shape, Trait};

use super::{Matcher, Place, Scaled};
use crate::fusion::graph::Node;
use crate::fusion::identity::equations::{ONE, times, unary};
use crate::fusion::identity::found::Bindings;
use crate::fusion::identity::pattern::Part;
use crate::sort::sort_few;

/// What a scale `s` on an operand does to the result.
#[derive(Clone, Copy, PartialEq)]
enum Scaling {
    /// Nothing that can be said, so it must be 1.
    Fixed,
    /// It multiplies it.
    Linear,
    /// It multiplies it, if every float operand has the same.
    Shared,
    /// Likewise, if it is positive.
    Ordered,
    /// It multiplies it by `|s|`.
    Magnitude,
    /// It may be -1, which negates it.
    Odd,
    /// It may be -1, which changes nothing.
    Even,
}

impl Scaling {
    fn of(kind: OpKind) -> Scaling {
        match (Unary::of(kind), Binary::of(kind), Reduction::of(kind)) {
            (Some(Unary::Abs), ..) => Scaling::Magnitude,
            (Some(Unary::Tanh | Unary::Erf | Unary::Sin), ..) => Scaling::Odd,
            (Some(Unary::Cos), ..) => Scaling::Even,
            (_, Some(Binary::Max | Binary::Min), _) | (.., Some(Reduction::Max | Reduction::Min)) => {
                Scaling::Ordered
            }
            (.., Some(Reduction::Sum | Reduction::Mean)) => Scaling::Linear,
            _ if kind.has(Trait::View) || kind.has(Trait::Contraction) => Scaling::Linear,
            _ if kind == &prim::SELECT || kind == &prim::CONCAT => Scaling::Shared,
            _ => Scaling::Fixed,
        }
    }

    /// The scale of the result that an operand's gives, and a value that must be 1 for it to do so.
    fn applied(self, scale: Expr) -> (Expr, Expr) {
        match (self, &scale) {
            (Scaling::Linear | Scaling::Shared, _) => (scale, ONE),
            (Scaling::Ordered, _) => (scale.clone(), unary(Unary::Sign, scale)),
            (Scaling::Magnitude, _) => (unary(Unary::Abs, scale), ONE),
            (Scaling::Odd, Expr::Number(own)) => (Expr::Number(own.signum()), Expr::Number(own.abs())),
            (Scaling::Even, Expr::Number(own)) => (ONE, Expr::Number(own.abs())),
            _ => (ONE, scale),
        }
    }
}

impl<'p> Matcher<'_, 'p> {
    pub(super) fn op(
        &self,
        call: &'p Call,
        parts: &[Part],
        node: &Node,
        bindings: &Bindings<'p>,
    ) -> Vec<Scaled<'p>> {
        let factor = self.ratio(call.kind, node).filter(|_| node.operands.len() == parts.len());
        let Some(factor) = factor.filter(|_| self.spend().is_some()) else { return Vec::new() };
        let Some(mut bindings) = attributes(call, node, bindings.clone()) else { return Vec::new() };
        bindings.is_rescaled |= factor != 1.0;
        let mut matches = self.operands(parts, &node.operands, node, bindings.clone());
        if node.has(Trait::Commutative) || matches!(node.binary(), Some(Binary::Max | Binary::Min)) {
            matches.extend(self.operands(parts, &[node.operands[1], node.operands[0]], node, bindings));
        }
        matches.into_iter().map(|(bindings, scale)| (bindings, times(scale, Expr::Number(factor)))).collect()
    }

    /// What `node` is, divided by `kind` of the same operands.
    fn ratio(&self, kind: OpKind, node: &Node) -> Option<f64> {
        let count = || self.g.reduced_count(node).filter(|&count| count > 0.0);
        match (Reduction::of(node.kind), Reduction::of(kind)) {
            _ if node.is(kind) => Some(1.0),
            (Some(Reduction::Sum), Some(Reduction::Mean)) => count(),
            (Some(Reduction::Mean), Some(Reduction::Sum)) => count().map(f64::recip),
            _ => None,
        }
    }

    fn operands(
        &self,
        parts: &[Part],
        classes: &[Id],
        node: &Node,
        bindings: Bindings<'p>,
    ) -> Vec<Scaled<'p>> {
        let (g, scaling) = (self.g, Scaling::of(node.kind));
        let is_shared = matches!(scaling, Scaling::Shared | Scaling::Ordered);
        let is_elementwise = node.has(Trait::Elementwise);
        let outer = bindings.shape.clone();
        // A constant cannot show the scale, as it may be 0 or an attribute. So it comes after those that can.
        let mut pairs: Vec<(Part, Id)> = parts.iter().copied().zip(classes.iter().copied()).collect();
        sort_few(&mut pairs, |&(part, class)| {
            (
                !g.elem(class).is_float(),
                self.pattern.constant(part).is_some(),
                self.pattern.variable(part).is_some(),
            )
        });
        let mut matches = vec![(bindings, ONE)];
        for (index, (part, class)) in pairs.into_iter().enumerate() {
            let mut extended = Vec::new();
            for (mut bindings, scale) in matches {
                if !is_elementwise {
                    bindings.shape = Shape::new();
                }
                let is_scaled = g.elem(class).is_float();
                if !is_scaled || self.pattern.constant(part).is_some() || (is_shared && index > 0) {
                    let own = if is_scaled && is_shared { &scale } else { &ONE };
                    extended.extend(
                        self.exactly(part, class, own, bindings).into_iter().map(|own| (own, scale.clone())),
                    );
                    continue;
                }
                for (bindings, own) in self.part(part, class, Place::Operand, &bindings) {
                    let (own, unit) = scaling.applied(own);
                    extended.extend(
                        bindings.equating(unit, ONE).map(|bindings| (bindings, times(scale.clone(), own))),
                    );
                }
            }
            extended.retain(|(bindings, _)| is_elementwise || bindings.shape[..] == *g.shape(class));
            matches = extended;
        }
        if !is_elementwise {
            let Ok(shape) = broadcast(&outer, node.ty.shape()) else { return Vec::new() };
            matches.iter_mut().for_each(|(bindings, _)| bindings.shape.clone_from(&shape));
        }
        matches
    }
}

/// Binds what the attributes of `node` give a value to, and notes what else is to hold of them.
fn attributes<'p>(call: &'p Call, node: &Node, mut bindings: Bindings<'p>) -> Option<Bindings<'p>> {
    if call.shares_axes() {
        bindings.given.axes.get_or_insert_with(|| node.attrs.axes());
    }
    for (key, value) in &call.attrs {
        let found = match node.attrs.get(key) {
            Some(found) => found.clone(),
            None if *key == SHAPE => Attr::from(node.ty.shape()),
            // The step of a slice is the only attribute that may be left out.
            None => Attr::from(1i64),
        };
        match (found.as_float(), value) {
            (Some(number), _) => bindings.equations.add(Expr::Number(number), value.clone())?,
            (None, Expr::Attribute(name)) => drop(bindings.given.attrs.entry(name.clone()).or_insert(found)),
            _ => {}
        }
    }
    if !node.attrs.is_empty() || !call.attrs.is_empty() {
        bindings.calls.push((call, node.clone()));
    }
    Some(bindings)
}
