//! What was dropped, or what prevented it.

use std::fmt;

use eggfuse_dialects::nn;
use eggfuse_ir::{Function, Location, Operation};
use indexmap::IndexSet;

use super::plan::{Keeper, Plan};
use super::tokens::Space;

/// How many readers or keepers are named.
const MAX_NAMED: usize = 4;

/// Displays as the part of `ir-opt --explain` that is about padding, which is empty for a model with no masks.
#[derive(Clone, Debug, Default)]
pub struct PaddingReport {
    lines: Vec<String>,
}

impl PaddingReport {
    pub(super) fn add(&mut self, function: &Function, space: &Space, plan: &Plan) {
        if !plan.has_padding() && !plan.has_masked_attention {
            return;
        }
        let all = plan.packed_products + plan.kept_products.values().sum::<usize>();
        if plan.saves_work() {
            let packed = plan.packed_products;
            self.lines.push(format!("padding of {space}: dropped from {packed} of {all} products"));
            let readers = plan.readers().filter_map(|(result, _)| function.producer(result));
            let name =
                |op: &Operation| if op.is(&nn::ATTENTION) { "the attentions".into() } else { describe(op) };
            let names: IndexSet<String> = readers.map(name).collect();
            let names = Vec::from_iter(names.into_iter().take(MAX_NAMED));
            self.lines.push(format!("  only the rows are computed that are read by {}", names.join("; ")));
        } else if all > 0 {
            self.lines.push(format!("padding of {space}: kept"));
        }
        let mut keepers = Vec::from_iter(&plan.kept_products);
        keepers.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        for (keeper, count) in keepers.into_iter().take(MAX_NAMED) {
            let reason = match *keeper {
                Keeper::Output(at) => {
                    format!(
                        "it is part of the output {:?}; --skip-padding drops it",
                        function.outputs[at].name
                    )
                }
                Keeper::Op(op) => format!("{} reads it", describe(&function[op])),
            };
            self.lines.push(format!("  kept in {count} of the products, since {reason}"));
        }
    }
}

fn describe(op: &Operation) -> String {
    if op.loc == Location::Unknown { op.kind.name.into() } else { format!("{} at {}", op.kind.name, op.loc) }
}

impl fmt::Display for PaddingReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
