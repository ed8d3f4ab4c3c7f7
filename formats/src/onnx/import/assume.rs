//! What the import takes for granted about symbolic dimensions. Each assumption becomes a guard.

use std::collections::HashMap;

use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{
    Atom, Cause, Diagnostic, Dim, Location, Relation, Result, Shape, Symbol, Value, show_shape,
};
use indexmap::IndexMap;

use super::{Importer, attributed};
use crate::onnx::ImportError;
use crate::onnx::proto::NodeProto;

/// The body, or one branch of the `If` at a location.
pub(super) type Place = Option<(Location, bool)>;

/// The equalities that earlier passes came to in each place, with the node that needed each.
pub(super) type Lessons = HashMap<Place, Vec<(Dim, Dim, Location)>>;

/// What holds in the place being imported.
#[derive(Clone)]
pub(super) struct Assumptions {
    place: Place,
    /// 1 in the calls that reach this place, and 0 in the others, which its guards must let through.
    reached: Dim,
    /// Symbols that were eliminated. No replacement mentions one.
    replaced: IndexMap<Symbol, Dim>,
}

impl Assumptions {
    pub(super) fn unconditional() -> Assumptions {
        Assumptions { place: None, reached: Dim::ONE, replaced: IndexMap::new() }
    }

    /// For a branch that runs when `taken` is 1.
    pub(super) fn within(&self, place: Place, taken: &Dim) -> Assumptions {
        // A product would say the same, but multiplies out to twice the terms with each level of nesting.
        let reached = if self.reached == 1 { taken.clone() } else { self.reached.minimum(taken) };
        Assumptions { place, reached, replaced: self.replaced.clone() }
    }
}

impl Importer<'_> {
    /// What `work` gives, unless it has to guess and the import is exact.
    pub(super) fn unless_guessing<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if !self.model.is_exact {
            return Some(work(self));
        }
        let outer = std::mem::take(&mut self.b.function.guards);
        let outcome = work(self);
        std::mem::replace(&mut self.b.function.guards, outer).is_empty().then_some(outcome)
    }

    /// Notes that a guess may be to blame for the `error` of `node`, if one has been made.
    pub(super) fn suspect_guesses(&mut self, error: &Diagnostic, node: &NodeProto) {
        let has_guessed =
            !self.b.function.guards.is_empty() || !(self.model.is_exact || self.doubtful.is_empty());
        let is_misfit = matches!(error.cause, Cause::Model | Cause::TooSymbolic | Cause::Input);
        if has_guessed && is_misfit && self.need.is_none() {
            self.need = Some(ImportError::Misguessed(attributed(error.clone(), node)));
        }
    }

    /// `dim` without the symbols that were eliminated.
    pub(super) fn simplified(&self, dim: &Dim) -> Dim {
        let replaced = &self.assumptions.replaced;
        if replaced.is_empty() {
            dim.clone()
        } else {
            dim.substitute(&|symbol| replaced.get(symbol).cloned())
        }
    }

    /// `value` with its dimensions simplified.
    pub(super) fn respelled(&mut self, value: Value) -> Result<Value> {
        if self.assumptions.replaced.is_empty() || !self.b.function.ty(value).is_tensor() {
            return Ok(value);
        }
        let shape: Shape = self.b.shape(value).iter().map(|dim| self.simplified(dim)).collect();
        self.b.reshape(value, &shape)
    }

    /// Whether `a <= b` is possible. If it is, it holds from here on.
    pub(super) fn assume_at_most(&mut self, a: &Dim, b: &Dim) -> bool {
        let (a, b) = (self.simplified(a), self.simplified(b));
        let is_possible = !b.is_below(&a);
        if is_possible && !a.is_at_most(&b) {
            self.guard(a, Relation::AtMost, b);
        }
        is_possible
    }

    /// The one spelling of both from here on; `None` if they cannot be equal.
    pub(super) fn assume_equal(&mut self, a: &Dim, b: &Dim) -> Option<Dim> {
        let (a, b) = (self.simplified(a), self.simplified(b));
        if a == b {
            return Some(a);
        }
        if a.is_below(&b) || b.is_below(&a) {
            return None;
        }
        // What involves a size that the run finds cannot be assumed from the start.
        let mut is_found = false;
        (&a - &b).visit_symbols(&mut |symbol| is_found |= self.found.contains(symbol));
        if self.equate(&a, &b) && !is_found {
            let lesson = (a.clone(), b.clone(), self.b.loc.clone());
            self.lessons.entry(self.assumptions.place.clone()).or_default().push(lesson);
            self.has_learned = true;
        }
        [a, b].iter().map(|dim| self.simplified(dim)).min_by_key(symbol_count)
    }

    /// Assumes from the start of this place what earlier passes found on their way through it.
    pub(super) fn recall_lessons(&mut self) {
        for (a, b, loc) in self.lessons.get(&self.assumptions.place).cloned().unwrap_or_default() {
            let own = std::mem::replace(&mut self.b.loc, loc);
            self.equate(&self.simplified(&a), &self.simplified(&b));
            self.b.loc = own;
        }
    }

    /// Guards `a == b`, and says whether that eliminated a symbol. The one that was declared last goes first.
    fn equate(&mut self, a: &Dim, b: &Dim) -> bool {
        self.guard(a.clone(), Relation::Equal, b.clone());
        if self.model.is_exact {
            return false;
        }
        let difference = a - b;
        let latest = solutions(&difference).max_by_key(|(symbol, _)| self.symbols.get_index_of(symbol));
        let Some((symbol, value)) = latest else { return false };
        for known in self.assumptions.replaced.values_mut() {
            let mut mentions = false;
            known.visit_symbols(&mut |other| mentions |= *other == symbol);
            if mentions {
                *known = known.substitute(&|other| (*other == symbol).then(|| value.clone()));
            }
        }
        self.assumptions.replaced.insert(symbol, value);
        true
    }

    fn guard(&mut self, a: Dim, relation: Relation, b: Dim) {
        let reached = &self.assumptions.reached;
        self.b.guard(a * reached, relation, b * reached);
    }

    /// The shape that all of `shapes` broadcast to. Different symbolic sizes are taken to be equal, not 1.
    pub(super) fn broadcast_shape(&mut self, shapes: &[&[Dim]]) -> Result<Shape> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let mut common = Shape::from_elem(Dim::ONE, rank);
        for shape in shapes {
            for (size, other) in common.iter_mut().rev().zip(shape.iter().rev()) {
                if *size == 1 {
                    *size = other.clone();
                } else if *other != 1 {
                    let equal = self.assume_equal(size, other);
                    *size = equal.ok_or_else(|| self.cannot_broadcast(shapes, size, other))?;
                }
            }
        }
        Ok(common)
    }

    fn cannot_broadcast(&mut self, shapes: &[&[Dim]], a: &Dim, b: &Dim) -> Diagnostic {
        // One of them may yet be 1 in a call.
        if a.as_constant().is_none() || b.as_constant().is_none() {
            return self.needs(ImportError::NeedsShapes);
        }
        let shown: Vec<_> = shapes.iter().map(|shape| show_shape(shape)).collect();
        format!("expected shapes that broadcast, found {}: {a} is not {b}", shown.join(" and ")).into()
    }
}

pub(super) fn symbol_count(dim: &Dim) -> usize {
    let mut count = 0;
    dim.visit_symbols(&mut |_| count += 1);
    count
}

/// Each way to write `difference == 0` as a symbol that equals a sum of products of other symbols.
fn solutions(difference: &Dim) -> impl Iterator<Item = (Symbol, Dim)> {
    difference.terms().filter_map(move |term| {
        let ([Atom::Symbol(symbol)], sign @ (1 | -1)) = term else { return None };
        let value = Dim::symbol(symbol.clone()) - difference * sign;
        let is_other = |atom: &Atom| matches!(atom, Atom::Symbol(other) if other != symbol);
        let is_size = value.terms().all(|(atoms, coefficient)| coefficient > 0 && atoms.iter().all(is_other));
        is_size.then(|| (symbol.clone(), value))
    })
}
