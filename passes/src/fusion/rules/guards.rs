//! Guards that do nothing, such as a floor of 0 under a variance, and hide a value from other rules.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::OpKind;

use super::{Rule, rule};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::Exact;
use crate::fusion::views::Range;

const GUARDS: &[OpKind] = &[Unary::Abs.kind(), Binary::Max.kind(), Binary::Min.kind(), &prim::SELECT];

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("idle-guard", Exact, "abs(x) = max(x, 0) = min(x, 1) = select(x = ±inf, y, x) = x where the range of x shows it", GUARDS, idle),
];

fn idle(g: &mut Graph, node: &Node) -> Option<Id> {
    let (x, range) = match node.operands[..] {
        [x] => (x, Range::NotNegative),
        [_, _] => {
            let (x, limit) = g.beside_number(node)?;
            match node.binary()? {
                Binary::Max if limit <= 0.0 => (x, Range::NotNegative),
                Binary::Min if limit >= 1.0 => (x, Range::Probability),
                _ => return None,
            }
        }
        _ => return never_holds(g, node.operands[0]).then_some(node.operands[2]),
    };
    range.holds(g, x).then_some(x)
}

/// Whether `condition` asks for a value to be an infinity that is out of its range, as `nan_to_num` does.
fn never_holds(g: &Graph, condition: Id) -> bool {
    let is_impossible = |test: Id| {
        let equality = g.as_op(test, Binary::Eq.kind());
        match equality.and_then(|node| g.beside_number(node)) {
            Some((x, f64::INFINITY)) => Range::Probability.holds(g, x),
            Some((x, f64::NEG_INFINITY)) => Range::NotNegative.holds(g, x),
            _ => false,
        }
    };
    match g.as_op(condition, Binary::And.kind()) {
        Some(both) => both.operands.iter().copied().any(is_impossible),
        None => is_impossible(condition),
    }
}
