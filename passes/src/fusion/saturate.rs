//! Applying rules until none finds anything new, or a budget runs out.
//!
//! Rules look only at a node's class and what feeds it, so one bottom-up round finds nearly everything, and the next
//! needs to visit only the nodes beneath which something has changed since.

use egg::Id;
use eggfuse_ir::Interrupt;
use smallvec::SmallVec;

use super::budgets::{Budget, NODES_PER_OP, ROUNDS};
use super::graph::{Attempt, Graph};
use super::rules::Rule;
use super::traversal::post_order;

/// A smaller graph has the budget of one with this many ops.
const LEAST_OPS: usize = 256;

/// Gives the budget that ran out before the graph saturated, if one did. An interrupt ends it early too.
pub(super) fn saturate(g: &mut Graph, rules: &[&Rule]) -> Option<&'static Budget> {
    let max_nodes = NODES_PER_OP.limit * (LEAST_OPS + g.egraph.total_size());
    let mut visited_at = Vec::new();
    for _ in 0..ROUNDS.limit {
        let mut changed = false;
        let changed_at = last_changes(g);
        let is_stale =
            |id: Id| visited_at.get(usize::from(id)).is_none_or(|&at| at <= changed_at[usize::from(id)]);
        let mut pending: Vec<usize> = (0..changed_at.len()).rev().filter(|&id| is_stale(id.into())).collect();
        g.stops.retain(|(attempt, _)| !is_stale(attempt.class));
        while let Some(index) = pending.pop()
            && g.egraph.total_size() <= max_nodes
            && !Interrupt::CURRENT.is_raised()
        {
            let known = g.egraph.nodes().len();
            let now = g.egraph.analysis.changes.len();
            changed |= rewrite(g, index.into(), rules);
            // A rule may look into what it has built, so it must see that again once the others have.
            visited_at.resize(known, 0);
            visited_at[index] = if g.egraph.nodes().len() == known { now } else { 0 };
            // What a rule has built comes next, so that the users of this node see it in its final form.
            pending.extend((known..g.egraph.nodes().len()).rev());
        }
        let is_too_large = g.egraph.total_size() > max_nodes;
        g.rebuild();
        if !changed || is_too_large || Interrupt::CURRENT.is_raised() {
            return is_too_large.then_some(&NODES_PER_OP);
        }
    }
    Some(&ROUNDS)
}

/// For each node, when its class or one beneath it last changed.
fn last_changes(g: &Graph) -> Vec<usize> {
    let mut times = vec![None; g.egraph.nodes().len()];
    let users = |class: Id| g.egraph[class].parents().map(|user| g.find(user));
    for (time, &class) in g.egraph.analysis.changes.iter().enumerate().rev() {
        post_order([g.find(class)], users, |class| {
            let own = &mut times[usize::from(class)];
            own.is_none() && own.replace(time).is_none()
        });
    }
    (0..times.len()).map(|id| times[usize::from(g.find(id.into()))].unwrap_or(0)).collect()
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
