//! Dropping ops that are repeated or unused.

use std::iter::successors;

use eggfuse_ir::{Attrs, Function, OpKind, Operation, RegionId, Result, Rewritten, Trait, Types, Values};
use rustc_hash::FxHashMap;

/// Drops every op that has no effect and that no output depends on.
pub fn dce(function: &mut Function) -> Result<()> {
    function.remove_dead_ops();
    Ok(())
}

/// Replaces each op with an equal one that comes earlier in its region, or in a region around it.
pub fn cse(function: &mut Function) -> Result<()> {
    let mut parents = FxHashMap::default();
    for region in function.regions_within(Function::BODY) {
        parents.extend(function.ops(region).flat_map(|op| &op.regions).map(|&inner| (inner, region)));
    }
    let mut seen = FxHashMap::<RegionId, FxHashMap<Expression, Values>>::default();
    function.sweep(|b, op| {
        let Some(expression) = Expression::of(b.function, op) else { return Ok(Rewritten::Keep) };
        let mut scopes = successors(Some(b.region), |region| parents.get(region).copied());
        if let Some(earlier) = scopes.find_map(|region| seen.get(&region)?.get(&expression)) {
            return Ok(Rewritten::With(earlier.to_vec()));
        }
        seen.entry(b.region).or_default().insert(expression, op.results.clone());
        Ok(Rewritten::Keep)
    })
}

/// Everything that decides the results of a pure op.
#[derive(PartialEq, Eq, Hash)]
struct Expression {
    kind: OpKind,
    operands: Values,
    attrs: Attrs,
    types: Types,
}

impl Expression {
    fn of(function: &Function, op: &Operation) -> Option<Expression> {
        // Two reads of a buffer may differ, and two buffers are never the same memory.
        if !function.is_pure_on_tensors(op) {
            return None;
        }
        let mut operands = op.operands.clone();
        if op.kind.has(Trait::Commutative) {
            operands.sort_unstable();
        }
        Some(Expression {
            kind: op.kind,
            operands,
            attrs: op.attrs.clone(),
            types: function.types(&op.results),
        })
    }
}
