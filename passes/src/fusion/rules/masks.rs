//! Masks, as booleans or as factors of 0 and 1. tf2onnx writes even a `Where` with the latter.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::{Elem, Trait};

use crate::fusion::budgets::{CHAIN, Fuel};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::known::Known;

/// A boolean, or its negation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Condition {
    pub class: Id,
    pub holds: bool,
}

impl Condition {
    /// Without the negations and the casts around it.
    pub(super) fn of(g: &Graph, mut class: Id, mut holds: bool) -> Condition {
        let mut fuel = CHAIN.fuel();
        while fuel.spend(g).is_some() {
            let keeps_truth = |&from: &Id| g.elem(from) == Elem::Bool || g.elem(class) == Elem::Bool;
            if let Some(inner) = g.source(class, Unary::Not.kind()).filter(|_| g.elem(class) == Elem::Bool) {
                (class, holds) = (inner, !holds);
            } else if let Some(inner) =
                g.source(class, &prim::CAST).filter(keeps_truth).or(g.source(class, &prim::BROADCAST))
            {
                class = inner;
            } else {
                break;
            }
        }
        Condition { class: g.find(class), holds }
    }
}

/// The mask of a value that is 0 wherever that hides it.
#[derive(Clone, Copy)]
pub(super) struct Masked {
    /// Booleans, or zeros and ones.
    pub mask: Id,
    /// What the mask is where the value shows.
    pub shows: bool,
}

impl Masked {
    /// If `node` is a product or a select that masks a value which passes `test`.
    pub(super) fn of<T>(g: &Graph, node: &Node, test: impl Fn(Id) -> Option<T>) -> Option<(Masked, T)> {
        (0..2).find_map(|at| match node.operands[..] {
            [mask, _, _] if node.is(&prim::SELECT) && g.number(node.operands[2 - at]) == Some(0.0) => {
                Some((Masked { mask, shows: at == 0 }, test(node.operands[1 + at])?))
            }
            [_, _] if node.is(Binary::Mul.kind()) => {
                let (found, mask) = (test(node.operands[at])?, node.operands[1 - at]);
                is_zero_or_one(g, mask).then_some((Masked { mask, shows: true }, found))
            }
            _ => None,
        })
    }

    /// `x`, with `number` wherever the mask hides it.
    pub(super) fn fill(self, g: &mut Graph, x: Id, number: f64) -> Option<Id> {
        let (condition, fill) = (truth(g, self.mask)?, g.scalar(g.elem(x), number)?);
        if self.shows { g.select(condition, x, fill) } else { g.select(condition, fill, x) }
    }
}

pub(super) fn is_zero_or_one(g: &Graph, class: Id) -> bool {
    has_only_bits(g, class, &mut CHAIN.fuel())
}

fn has_only_bits(g: &Graph, class: Id, fuel: &mut Fuel) -> bool {
    let is_bit = |number: f64| number == 0.0 || number == 1.0;
    if let Some(Known::Triangle(triangle)) = &g.facts(class).known {
        return is_bit(triangle.inside.to_f64()) && is_bit(triangle.outside.to_f64());
    }
    if let Some(table) = g.table(class) {
        return table.iter().all(|number| is_bit(number.to_f64()));
    }
    let source = |node: &Node| match node.operands[..] {
        [x] if node.has(Trait::View) || node.is(&prim::CAST) => Some(x),
        [one, x] if node.is(Binary::Sub.kind()) && g.number(one) == Some(1.0) => Some(x),
        _ => None,
    };
    g.elem(class) == Elem::Bool
        || g.nodes(class)
            .iter()
            .filter_map(source)
            .any(|x| fuel.spend(g).is_some() && has_only_bits(g, x, fuel))
}

/// Where `mask` is not 0. Its layout ops stay outermost, where other rules can undo them.
pub(super) fn truth(g: &mut Graph, mut mask: Id) -> Option<Id> {
    let mut layouts = Vec::new();
    let is_layout = |node: &&Node| node.has(Trait::Permutation) || node.is(&prim::BROADCAST);
    while let Some(layout) = g.nodes(mask).iter().find(is_layout).filter(|_| g.elem(mask) != Elem::Bool)
        && g.allows(&CHAIN, layouts.len() + 1)
    {
        mask = layout.operands[0];
        layouts.push(layout.clone());
    }
    let booleans = g.source(mask, &prim::CAST).filter(|&from| g.elem(from) == Elem::Bool);
    let booleans = booleans.or_else(|| g.cast(mask, Elem::Bool))?;
    layouts.iter().rev().try_fold(booleans, |x, layout| g.reapply(layout, x))
}
