//! From a line of version 2 to an identity that is tested, and that knows the forms which it may replace.

use std::sync::Arc;

use eggfuse_dialects::declared::{self, Call, Declared, Expr};
use eggfuse_ir::{Declaration, Elem};

use super::condition::Condition;
use super::pattern::Patterns;
use super::robust::Probes;
use super::scratch::Scratch;
use super::{Identity, Search};
use crate::fusion::numerics::Numerics;

impl Search {
    /// For `left` in any order and bracketing, and in no other form.
    pub(super) fn as_written(left: &Expr) -> Search {
        Search::Algebraic { patterns: Patterns::new(|elem| Scratch::new(left, elem)).into(), declined: None }
    }

    /// `better` is the form of `left` that fails least, if that is another.
    fn new(probes: &Probes<'_>, left: &Expr, better: Option<&Expr>, right: &Expr, what: &str) -> Search {
        let all = Arc::new(Patterns::new(|elem| Scratch::saturated(left, elem)));
        let Some((found, truth)) = better.and_then(|better| probes.shared_failure(left, better, right))
        else {
            return Search::Algebraic { patterns: all, declined: None };
        };
        let reason = format!(
            "{what} may give {found:e} for {truth:e}, so it is used only where it is spelled as written"
        );
        let patterns = Patterns::new(|elem| Scratch::new(left, elem)).into();
        Search::Algebraic { patterns, declined: Some((all, reason)) }
    }
}

impl Identity {
    /// An error continues a sentence that starts with the rule's name.
    pub(super) fn tested(self, name: &str, numerics: Numerics) -> Result<Identity, String> {
        // This refuses a side that is too large.
        self.left.inlined().and(self.right.inlined())?;
        let samples = self.check_where_it_applies(numerics)?;
        let probes = Probes::new(&self, &samples);
        let better = probes.better(&self.left);
        let search =
            Search::new(&probes, &self.left, better.as_ref(), &self.right, &format!("the rule `{name}`"));
        Ok(Identity { search, ..self })
    }

    /// From the definition of `op` to a call of it. An error continues a sentence that starts with its name.
    pub(super) fn declaring(mut op: Declared, conditions: Vec<Condition>) -> Result<Identity, String> {
        let (left, right) = (op.definition.clone(), op.body().clone());
        let own = Identity { left, right, conditions, declares: None, search: Search::Literal };
        let samples = own.check_where_it_applies(Numerics::Rounding)?;
        let probes = Probes::new(&own, &samples);
        let better = probes.better(&own.left);
        if op.computed.is_none() {
            // IR text must be able to hold it, and then it is as well-formed as if the user had written it.
            let improved = Declared { computed: better.clone(), ..op.clone() };
            let uses = improved.uses();
            op = declared::declare(&improved.to_string(), &uses)
                .ok()
                .and_then(Declared::of)
                .cloned()
                .unwrap_or(op);
        }
        let search = Search::new(&probes, &own.left, better.as_ref(), op.body(), "its definition");
        let operands = op.operands.iter().cloned().map(Expr::Tensor).collect();
        let kind = op.kind();
        let numbers = kind.attrs.iter().map(|def| def.name).filter(|&name| Some(name) != kind.axes_attr());
        let attrs = numbers.map(|name| (name, Expr::Attribute(name.into()))).collect();
        let identity = Identity {
            right: Expr::Call(Call { kind, operands, attrs }),
            declares: Some(kind),
            search,
            ..own.clone()
        };
        match identity.sides(&samples[0].given, Elem::F64) {
            Ok(_) => Ok(identity),
            Err(mistake) => Err(format!("is ill-typed: {mistake}")),
        }
    }
}
