//! What a function takes for granted about shapes, and a runtime does not enforce.

use std::collections::HashMap;
use std::fmt;

use eggfuse_dialects::prim;
use eggfuse_ir::{Function, Guard, Operation, show_shape};
use indexmap::IndexMap;

/// An axis of a parameter.
#[derive(Clone, Copy)]
pub(super) struct Axis<'f> {
    pub param: usize,
    pub index: usize,
    name: &'f str,
}

/// Something that the shapes of the inputs decide.
pub(super) enum Assumption<'f> {
    Guard(&'f Guard),
    /// Two axes have one name.
    SameSize([Axis<'f>; 2]),
}

impl Assumption<'_> {
    pub(super) fn all_of(function: &Function) -> Vec<Assumption<'_>> {
        let mut assumptions = Vec::new();
        let mut first_axes = HashMap::new();
        for (param, (own, ty)) in function.typed_params().enumerate() {
            for (index, dim) in ty.shape().iter().enumerate().filter(|(_, dim)| dim.as_symbol().is_some()) {
                let axis = Axis { param, index, name: &own.name };
                let first = *first_axes.entry(dim).or_insert(axis);
                if (first.param, first.index) != (param, index) {
                    assumptions.push(Assumption::SameSize([first, axis]));
                }
            }
        }
        // Guards that differ only in spelling count once.
        let guards = function.guards.iter().map(|guard| ((guard.relation, &guard.rhs - &guard.lhs), guard));
        assumptions.extend(guards.collect::<IndexMap<_, _>>().into_values().map(Assumption::Guard));
        assumptions
    }
}

impl fmt::Display for Assumption<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Assumption::Guard(guard) => guard.fmt(f),
            Assumption::SameSize([a, b]) => {
                write!(f, "{}.shape[{}] == {}.shape[{}]", b.name, b.index, a.name, a.index)
            }
        }
    }
}

/// Whether the shapes of the results of `op` are only what a model declares.
pub(super) fn is_guessed(op: &Operation) -> bool {
    op.is(&prim::OPAQUE) && op.attrs.flag("guessed")
}

/// Each assumption and each guessed shape, in words.
pub(super) fn described(function: &Function) -> Vec<String> {
    let guesses = function.all_ops().filter(|op| is_guessed(op)).flat_map(|op| {
        let types = op.results.iter().map(|&result| function.ty(result)).filter(|ty| ty.is_tensor());
        types.map(|ty| format!("{} gives {}", op.loc, show_shape(ty.shape())))
    });
    Assumption::all_of(function).iter().map(ToString::to_string).chain(guesses).collect()
}

/// Whether an imported function may differ from its model on some shapes.
pub fn makes_assumptions(function: &Function) -> bool {
    !described(function).is_empty()
}
