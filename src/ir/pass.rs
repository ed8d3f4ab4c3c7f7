//! Passes that users write.

use std::fmt;

use eggfuse_ir::{Diagnostic, Function, Operation, Rewritten};

use super::op::Owner;
use super::{Builder, Op, Value};
use crate::Result;

/// A pass of one's own, for [`Module::run_passes_among`](super::Module::run_passes_among).
#[derive(Clone)]
pub struct Pass(pub(super) eggfuse_ir::Pass);

impl Pass {
    /// A pass that shows `rewrite` each op in order. To replace the op, `rewrite` builds what is to take its place and
    /// gives a value of the same type for each result; to keep it, `None`. New ops go before it, take its location,
    /// and are not shown. Ops that are left unused stay until `dce`.
    pub fn new(
        name: &'static str,
        rewrite: impl Fn(&Op, &mut Builder) -> Result<Option<Vec<Value>>> + Send + Sync + 'static,
    ) -> Pass {
        Pass(eggfuse_ir::Pass::new(name, "", move |function| {
            let owner = Owner::new();
            function.sweep(|inner, op| {
                // The public builder owns its function, so that users need not name a lifetime.
                let function = std::mem::replace(inner.function, Function::new(""));
                let mut builder = Builder { function, region: inner.region, loc: op.loc.clone(), owner };
                let outcome = rewrite(&owner.op(&builder.function, op), &mut builder)
                    .map_err(|error| error.diagnostic().clone())
                    .and_then(|values| {
                        values.map_or(Ok(Rewritten::Keep), |values| replacement(&builder, op, &values))
                    });
                *inner.function = builder.function;
                outcome.map_err(|error| error.within(name))
            })
        }))
    }
}

fn replacement(builder: &Builder, op: &Operation, values: &[Value]) -> eggfuse_ir::Result<Rewritten> {
    let ids = values.iter().map(|value| builder.own(value)).collect::<Result<Vec<_>>>();
    let ids = ids.map_err(|error| error.diagnostic().clone())?;
    if ids[..] == op.results[..] {
        return Ok(Rewritten::Keep);
    }
    let (expected, found) = (builder.function.types(&op.results), builder.function.types(&ids));
    if expected != found {
        let message = format!("expected {expected:?} in place of {}, found {found:?}", op.kind.name);
        return Err(Diagnostic::at(&op.loc, message));
    }
    Ok(Rewritten::With(ids))
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pass").field(&self.0.name).finish()
    }
}
