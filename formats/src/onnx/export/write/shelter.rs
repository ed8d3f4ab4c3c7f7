//! Keeps zeros from the nodes that may fail on them.
//!
//! After a guessed shape turns out wrong, the fused nodes go on with zeros of that shape. The importer has shown that
//! its own ops take those, but nothing is known of a node that passes through. So such a node goes into a branch that
//! is taken only while every guess has held.

use std::collections::{HashMap, HashSet};

use eggfuse_dialects::prim;
use eggfuse_ir::{Function, OpId, Operation, Value};

use crate::onnx::export::assumptions::is_guessed;

/// A branch that such nodes may go into.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shelter {
    /// One that gives the tensors of this op, or else zeros.
    Of(OpId),
    /// The one that gives the function's results, or else the fallback's.
    Results,
}

#[derive(Default)]
pub(super) struct Shelters {
    places: HashMap<OpId, Shelter>,
    /// Last to first.
    ops: HashMap<Shelter, Vec<OpId>>,
}

impl Shelters {
    /// A value with no type cannot leave a branch, so its node shares that of its readers. If they have several, it
    /// stays outside.
    pub(super) fn of(function: &Function) -> Shelters {
        let body = function.body();
        let exposed = exposed(function);
        let mut shelters = Shelters::default();
        let mut readers: HashMap<Value, Option<Shelter>> =
            body.yields.iter().map(|&value| (value, Some(Shelter::Results))).collect();
        for &id in body.ops.iter().rev() {
            let op = &function[id];
            let mut untyped =
                op.results.iter().filter(|&&y| !function.ty(y).is_tensor()).filter_map(|y| readers.get(y));
            let place = match untyped.next() {
                _ if !exposed.contains(&id) => None,
                None => is_checked(function, op).then_some(Shelter::Of(id)),
                Some(first) => first.filter(|_| !is_checked(function, op) && untyped.all(|own| own == first)),
            };
            if let Some(place) = place {
                shelters.places.insert(id, place);
                shelters.ops.entry(place).or_default().push(id);
            }
            for x in function.uses_within(op) {
                readers
                    .entry(x)
                    .and_modify(|known| *known = place.filter(|_| *known == place))
                    .or_insert(place);
            }
        }
        shelters
    }

    pub(super) fn place_of(&self, op: OpId) -> Option<Shelter> {
        self.places.get(&op).copied()
    }

    /// In the order in which they run.
    pub(super) fn ops_in(&self, shelter: Shelter) -> Vec<OpId> {
        self.ops.get(&shelter).into_iter().flatten().rev().copied().collect()
    }
}

/// A standard node whose shapes the importer could not work out. Of any other domain, the model's word is taken.
pub(super) fn is_unexplained(function: &Function, op: &Operation) -> bool {
    op.is(&prim::OPAQUE)
        && op.attrs.str("domain").is_empty()
        && (is_guessed(op) || op.results.iter().all(|&y| !function.ty(y).is_tensor()))
}

fn is_checked(function: &Function, op: &Operation) -> bool {
    is_guessed(op) && op.results.iter().any(|&y| function.ty(y).is_tensor())
}

/// The unexplained nodes that depend on a guessed shape.
fn exposed(function: &Function) -> HashSet<OpId> {
    let (mut doubtful, mut exposed) = (HashSet::<Value>::new(), HashSet::new());
    for &id in &function.body().ops {
        let op = &function[id];
        let reads_doubtful = function.uses_within(op).iter().any(|x| doubtful.contains(x));
        if reads_doubtful || is_checked(function, op) {
            doubtful.extend(&op.results);
        }
        if reads_doubtful && is_unexplained(function, op) {
            exposed.insert(id);
        }
    }
    exposed
}
