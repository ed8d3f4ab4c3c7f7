//! What fused and why, and what nearly did.

use std::collections::BTreeSet;
use std::fmt;

use egg::{Id, Symbol};
use eggfuse_ir::{Dim, Function, Location, OpKind, Trait};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budgets::Budget;
use super::cost::Estimate;
use super::graph::Attempt;
use super::region::{Change, Plan};
use super::traversal::post_order;
use crate::estimate::Scale;

/// How many places are named for a group of repeated layers.
const PLACES_SHOWN: usize = 2;

/// What the instances of one repeated layer have in common.
#[derive(PartialEq, Eq, Hash)]
struct Rewrite {
    op: OpKind,
    replaced: Vec<OpKind>,
    rules: Vec<Symbol>,
}

struct Occurrence {
    /// Where each op that it replaced came from.
    places: Vec<Location>,
    /// Before and after.
    work: [Estimate; 2],
}

#[derive(PartialEq, Eq, Hash)]
struct NearMiss {
    op: OpKind,
    /// The op of the source at which it shows.
    at: OpKind,
    reason: String,
}

/// Displays as the text of `ir-opt --explain`.
#[derive(Default)]
pub struct Explanation {
    /// What each symbol was taken to be, as `NAME=N`.
    sizes: Vec<String>,
    rewrites: IndexMap<Rewrite, Vec<Occurrence>>,
    near_misses: IndexMap<NearMiss, Vec<Location>>,
    /// The ops that stay as they were, at which each budget cut a search short.
    stops: IndexMap<&'static Budget, Vec<Location>>,
}

impl Explanation {
    pub(super) fn new(function: &Function, scale: &Scale) -> Explanation {
        let size = |name: &eggfuse_ir::Symbol| {
            format!("{}={}", name.escape_debug(), scale.size(&Dim::symbol(name.clone())))
        };
        Explanation { sizes: function.symbols().iter().map(size).collect(), ..Explanation::default() }
    }

    /// Adds a region that has been written, and whose e-graph kept explanations.
    pub(super) fn add(&mut self, plan: &Plan, disabled: &[OpKind]) {
        let mut proofs = FxHashMap::<Id, Vec<(Id, Symbol)>>::default();
        for (from, to, rule) in plan.graph.egraph.get_union_equalities() {
            proofs.entry(plan.graph.find(from)).or_default().push((from.max(to), rule));
        }
        let is_fused = |change: &&Change| plan.extraction.node(change.class).is_fused();
        let fused: FxHashSet<_> =
            plan.changes.iter().filter(is_fused).map(|change| change.replaced.last()).collect();
        // A reshape or a factor that is left around a fused op is part of that op's story.
        for change in
            plan.changes.iter().filter(|change| is_fused(change) || !fused.contains(&change.replaced.last()))
        {
            let (replaced, places) = change.replaced.iter().filter_map(|&class| plan.origin(class)).unzip();
            let rules = chain(plan, change, &proofs);
            let (g, sides) = (&plan.graph, plan.sides(change));
            let last = plan.extraction.node(change.class);
            let product = sides[1].iter().find(|node| node.has(Trait::Contraction) && !last.is_fused());
            let rewrite = Rewrite { op: product.unwrap_or(&last).kind, replaced, rules };
            let work = sides.map(|nodes| nodes.iter().map(|node| g.estimates(node, [&g.scale])[0]).sum());
            self.rewrites.entry(rewrite).or_default().push(Occurrence { places, work });
        }
        for ((class, op), reason) in near_misses(plan, disabled) {
            let Some((at, loc)) = plan.origin(class) else { continue };
            self.near_misses.entry(NearMiss { op, at, reason }).or_default().push(loc);
        }
        let searches =
            plan.graph.stops.iter().map(|&(attempt, budget)| (plan.graph.find(attempt.class), budget));
        let stops = searches.chain(plan.extraction.stops.iter().copied());
        for (class, budget) in stops.filter(|&(class, _)| plan.is_unchanged(class)).collect::<BTreeSet<_>>() {
            self.stops.entry(budget).or_default().extend(plan.origin(class).map(|(_, loc)| loc));
        }
        self.stops.extend(plan.exhausted.map(|budget| (budget, Vec::new())));
    }
}

/// The rules that united the replaced classes, and the classes built on the way, in the order that they did.
fn chain(plan: &Plan, change: &Change, proofs: &FxHashMap<Id, Vec<(Id, Symbol)>>) -> Vec<Symbol> {
    let g = &plan.graph;
    let mut seen = FxHashSet::default();
    let operands = |class| g.nodes(class).iter().flat_map(|node| node.operands.iter().copied());
    let is_involved =
        |class| (change.replaced.contains(&class) || plan.origin(class).is_none()) && seen.insert(class);
    let classes = post_order(change.replaced.iter().copied(), operands, is_involved);
    let mut steps: Vec<_> = classes.iter().filter_map(|class| proofs.get(class)).flatten().collect();
    steps.sort_by_key(|&&(id, rule)| (id, rule.as_str()));
    steps.into_iter().map(|&(_, rule)| rule).collect::<IndexSet<_>>().into_iter().collect()
}

/// For each class of the source that is still computed and might have been part of a fused op, why it is not.
fn near_misses(plan: &Plan, disabled: &[OpKind]) -> IndexMap<(Id, OpKind), String> {
    let g = &plan.graph;
    let mut misses = IndexMap::new();
    for class in g.egraph.classes().map(|class| class.id).filter(|&class| plan.is_unchanged(class)) {
        let chosen = plan.extraction.node(class);
        if let Some(unused) = g.nodes(class).iter().find(|node| node.is_fused() && !chosen.is_fused()) {
            let reason = match disabled.contains(&unused.kind) {
                true => "that fusion is turned off",
                false => "values inside it are needed elsewhere, so fusing would save nothing",
            };
            misses.insert((class, unused.kind), reason.to_owned());
        }
    }
    let canonical = |attempt: Attempt| Attempt { class: g.find(attempt.class), ..attempt };
    let stops: FxHashMap<_, _> =
        g.stops.iter().map(|&(attempt, budget)| (canonical(attempt), budget)).collect();
    // A search that was cut short, there or one op further on, does not know why it failed.
    let stopped_by = |attempt: Attempt| {
        let mut classes = [attempt.class].into_iter().chain(g.egraph[attempt.class].parents());
        classes.find_map(|class| stops.get(&canonical(Attempt { class, ..attempt })))
    };
    for declined in &g.declined {
        // A class that a rule built is reported as the class of the source that it is part of.
        let users = |class: Id| g.egraph[class].parents().map(|user| g.find(user));
        let anchor = g.find(declined.anchor);
        let mut candidates = [anchor].into_iter().chain(users(anchor)).chain(users(anchor).flat_map(users));
        let class = candidates.find(|&class| plan.origin(class).is_some());
        if let Some(class) = class.filter(|&class| plan.extraction.is_live(class)) {
            let stopped = declined
                .attempt
                .and_then(stopped_by)
                .map(|budget| format!("the search stopped at its budget of {budget}"));
            misses.insert((class, declined.op), stopped.unwrap_or_else(|| declined.reason.clone()));
        }
    }
    misses.sort_keys();
    misses
}

fn write_places<'a>(
    f: &mut fmt::Formatter<'_>,
    places: impl ExactSizeIterator<Item = &'a Location>,
) -> fmt::Result {
    let hidden = places.len().saturating_sub(PLACES_SHOWN);
    let shown: Vec<_> = places.take(PLACES_SHOWN).map(Location::to_string).collect();
    f.write_str(&shown.join(", "))?;
    if hidden > 0 { writeln!(f, " and {hidden} more") } else { writeln!(f) }
}

/// `amount` to three digits, with the SI prefix that suits it.
fn prefixed(amount: f64, prefixes: &[&str]) -> String {
    let thousands = ((amount.max(1.0).log10() / 3.0) as usize).min(prefixes.len() - 1);
    let rest = amount / 1000f64.powi(thousands as i32);
    let decimals = if thousands == 0 { 0 } else { 2usize.saturating_sub(rest.log10() as usize) };
    format!("{rest:.decimals$} {}", prefixes[thousands])
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [arithmetic, bytes] =
            [self.arithmetic, self.bytes].map(|x| prefixed(x, &["", "k", "M", "G", "T", "P"]));
        write!(f, "{}s ({arithmetic}op, {bytes}B)", prefixed(self.nanoseconds, &["n", "µ", "m", ""]))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rewrites.is_empty() {
            writeln!(f, "nothing fused")?;
        } else if !self.sizes.is_empty() {
            writeln!(f, "with work estimated at {}", self.sizes.join(", "))?;
        }
        for (Rewrite { op, replaced, rules }, instances) in &self.rewrites {
            writeln!(f, "{} x {}", instances.len(), op.name)?;
            let rules: Vec<_> = rules.iter().map(Symbol::to_string).collect();
            writeln!(f, "  by rules  {}", rules.join(", "))?;
            let [before, after] = [0, 1].map(|at| instances.iter().map(|one| one.work[at]).sum::<Estimate>());
            writeln!(f, "  work      {before} -> {after}")?;
            let width = replaced.iter().map(|kind| kind.name.len()).max().unwrap_or(0);
            for (index, (kind, loc)) in replaced.iter().zip(&instances[0].places).enumerate() {
                let heading = if index == 0 { "replaces" } else { "" };
                writeln!(f, "  {heading:8}  {:width$} at {loc}", kind.name)?;
            }
            if instances.len() > 1 {
                write!(f, "  again at  ")?;
                write_places(
                    f,
                    instances[1..].iter().map(|Occurrence { places, .. }| &places[places.len() - 1]),
                )?;
            }
        }
        for (NearMiss { op, at, reason }, places) in &self.near_misses {
            write!(f, "{} x not {}: {reason}\n  see       {} at ", places.len(), op.name, at.name)?;
            write_places(f, places.iter())?;
        }
        for (budget, places) in &self.stops {
            writeln!(f, "{} x stopped at the budget of {budget}", places.len().max(1))?;
            if !places.is_empty() {
                write!(f, "  see       ")?;
                write_places(f, places.iter())?;
            }
        }
        Ok(())
    }
}
