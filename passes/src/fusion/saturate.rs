//! Applying rules until none finds anything new, or a budget runs out.
//!
//! Rules look only at what feeds a node, so one bottom-up round finds nearly everything, and the next shows that
//! nothing is left. Budgets count nodes and rounds, never time, so the result is the same in every run.

use egg::Id;
use eggfuse_ir::Interrupt;

use super::graph::Graph;
use super::rules::Rule;

const MAX_ROUNDS: usize = 8;
/// The e-graph may have this many nodes, and this many for each op that it started with.
const BASE_NODES: usize = 4096;
const NODES_PER_OP: usize = 16;

/// Whether the graph saturated within its budgets. An interrupt ends it early too.
pub(super) fn saturate(g: &mut Graph, rules: &[&Rule]) -> bool {
    let max_nodes = BASE_NODES + NODES_PER_OP * g.egraph.total_size();
    for _ in 0..MAX_ROUNDS {
        let mut changed = false;
        let mut pending: Vec<usize> = (0..g.egraph.nodes().len()).rev().collect();
        while let Some(index) = pending.pop()
            && g.egraph.total_size() <= max_nodes
            && !Interrupt::CURRENT.is_raised()
        {
            let known = g.egraph.nodes().len();
            changed |= rewrite(g, index.into(), rules);
            // What a rule has built comes next, so that the users of this node see it in its final form.
            pending.extend((known..g.egraph.nodes().len()).rev());
        }
        let is_within_budget = g.egraph.total_size() <= max_nodes && !Interrupt::CURRENT.is_raised();
        g.egraph.rebuild();
        if !changed || !is_within_budget {
            return is_within_budget;
        }
    }
    false
}

/// Tries the rules on one node, and says whether any class grew.
fn rewrite(g: &mut Graph, id: Id, rules: &[&Rule]) -> bool {
    let node = g.egraph.id_to_node(id).clone();
    if !node.ty.elem().is_float() || node.operands.is_empty() {
        return false;
    }
    let mut changed = false;
    for rule in rules.iter().filter(|rule| rule.starts_at(node.kind)) {
        // Once a class is a fused op, its other spellings have served their purpose.
        if g.facts(id).is_fused && !node.is_fused() {
            break;
        }
        let Some(equal) = rule.apply(g, &node).and_then(|equal| g.conform(equal, &node.ty)) else { continue };
        if !g.same(id, equal) {
            changed |= g.egraph.union_trusted(id, equal, &*rule.name);
            if rule.is_preferred {
                g.outranked.push(id);
            }
        }
        // Further rules improve the improved op. Applying them here too would build every subset of them.
        if node.is_fused() {
            break;
        }
    }
    changed
}
