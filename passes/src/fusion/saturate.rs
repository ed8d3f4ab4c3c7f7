//! Applying rules until none finds anything new, or a budget runs out.
//!
//! Rules look only at what feeds a node, so one bottom-up round finds nearly everything, and the next shows that
//! nothing is left.

use egg::Id;
use eggfuse_ir::Interrupt;
use smallvec::SmallVec;

use super::budgets::{Budget, NODES_PER_OP, ROUNDS};
use super::graph::{Attempt, Graph};
use super::rules::Rule;

/// A smaller graph has the budget of one with this many ops.
const LEAST_OPS: usize = 256;

/// Gives the budget that ran out before the graph saturated, if one did. An interrupt ends it early too.
pub(super) fn saturate(g: &mut Graph, rules: &[&Rule]) -> Option<&'static Budget> {
    let max_nodes = NODES_PER_OP.limit * (LEAST_OPS + g.egraph.total_size());
    for _ in 0..ROUNDS.limit {
        let mut changed = false;
        let mut pending: Vec<usize> = (0..g.egraph.nodes().len()).rev().collect();
        g.stops.clear();
        while let Some(index) = pending.pop()
            && g.egraph.total_size() <= max_nodes
            && !Interrupt::CURRENT.is_raised()
        {
            let known = g.egraph.nodes().len();
            changed |= rewrite(g, index.into(), rules);
            // What a rule has built comes next, so that the users of this node see it in its final form.
            pending.extend((known..g.egraph.nodes().len()).rev());
        }
        let is_too_large = g.egraph.total_size() > max_nodes;
        g.egraph.rebuild();
        if !changed || is_too_large || Interrupt::CURRENT.is_raised() {
            return is_too_large.then_some(&NODES_PER_OP);
        }
    }
    Some(&ROUNDS)
}

/// Tries every rule on one node, and says whether its class grew. They all see the class as it was before any of
/// them, so their order does not matter.
fn rewrite(g: &mut Graph, id: Id, rules: &[&Rule]) -> bool {
    let node = g.egraph.id_to_node(id).clone();
    if !node.ty.elem().is_float() || node.operands.is_empty() {
        return false;
    }
    let mut found = SmallVec::<[(&Rule, Id); 2]>::new();
    let earlier = g.declined.len();
    for &rule in rules.iter().filter(|rule| rule.starts_at(node.kind)) {
        let declined = g.declined.len();
        let equal = rule.apply(g, &node).and_then(|equal| g.conform(equal, &node.ty));
        let exhausted = g.exhausted.take();
        match equal {
            Some(equal) => found.push((rule, equal)),
            None if g.egraph.are_explanations_enabled() => {
                let attempt = Attempt { class: id, rule: (*rule.name).into() };
                g.declined[declined..].iter_mut().for_each(|near_miss| near_miss.attempt = Some(attempt));
                g.stops.extend(exhausted.into_iter().map(|budget| (attempt, budget)));
            }
            None => {}
        }
    }
    // What has become one fused op is no near miss of another.
    if found.iter().any(|&(_, equal)| g.facts(equal).is_fused) {
        g.declined.truncate(earlier);
    }
    found.retain(|&mut (_, equal)| !g.same(id, equal));
    for &(rule, equal) in &found {
        g.egraph.union_trusted(id, equal, &*rule.name);
        if rule.is_preferred {
            g.outranked.push(id);
        }
    }
    !found.is_empty()
}
