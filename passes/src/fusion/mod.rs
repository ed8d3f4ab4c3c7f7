//! Fusion by equality saturation.
//!
//! Each region is read into an e-graph ([`region`]) whose classes know their type and any constant value
//! ([`graph`], [`known`]). [`rules`] add equal spellings until none is left to add ([`saturate`]): small identities
//! bring an expression towards the one definition that each fused op has, and [`views`] let a rule disregard order,
//! bracketing, constant factors and layout. [`linear`] does so for products of matrices. Rules only add: [`extract`]
//! alone chooses, by an estimate of time ([`cost`]). Every search is bounded by one of the [`budgets`].

mod budgets;
mod build;
mod cost;
mod dot;
mod explain;
mod extract;
mod graph;
mod identity;
mod known;
mod linear;
mod numerics;
mod region;
mod rules;
mod saturate;
mod splice;
mod traversal;
mod trial;
mod views;

use eggfuse_ir::{Bindings, Diagnostic, Function, OpKind, Result};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::estimate::Scale;
use crate::in_place::overwritten_values;
pub use dot::Drawing;
pub use explain::Explanation;
pub use numerics::Numerics;
use region::RegionGraph;
pub use rules::Rule;

/// What fusion may do. By default it finds every fused op, and uses no approximate rule.
#[derive(Clone, Default)]
pub struct FusionOptions {
    /// The fused ops that are not to be introduced.
    pub disabled: Vec<OpKind>,
    /// Whether to use rules that change results by more than rounding.
    pub approximate: bool,
    /// Whether chains of products stay in the order that the source has them in.
    pub keeps_products: bool,
    /// Typical sizes of symbols. Any other counts as large.
    pub sizes: Bindings,
    /// Rules to use beside the built-in ones.
    pub rules: Vec<Rule>,
    /// Whether the report is to have an explanation.
    pub explain: bool,
    /// Whether the report is to have a drawing.
    pub draw: bool,
}

impl FusionOptions {
    /// Adds the rules in `text`, the contents of `file`, if each is well typed and holds on random inputs.
    pub fn add_rules(&mut self, text: &str, file: &str) -> Result<()> {
        let mut rules = self.rules.clone();
        for (rule, loc) in identity::parse(text, file, &self.declared_ops())? {
            // The built-in names are not reserved, or each new one could break a file.
            if rules.iter().any(|known| known.name == rule.name) {
                return Err(Diagnostic::at(
                    &loc,
                    format!("rule `{}` has the name of another rule", rule.name),
                ));
            }
            rules.push(rule);
        }
        self.rules = rules;
        Ok(())
    }

    /// The ops that the rules declare.
    pub fn declared_ops(&self) -> Vec<OpKind> {
        self.rules.iter().filter_map(Rule::declares).collect()
    }

    /// IR text has one declaration for each name.
    fn check_names(&self, function: &Function) -> Result<()> {
        let mut declared = IndexSet::from_iter(self.declared_ops());
        function.add_declared_ops(&mut declared);
        let mut names = FxHashSet::default();
        match declared.iter().find(|kind| !names.insert(kind.name)) {
            Some(kind) => {
                let message =
                    format!("the rules declare `{}`, and the module has another op of that name", kind.name);
                Err(Diagnostic::at(&function.loc, message))
            }
            None => Ok(()),
        }
    }
}

/// How one run of [`fuse`] went.
pub struct FusionReport {
    /// False if a budget stopped the rules early. The result is still right, but may have fewer fused ops.
    pub is_saturated: bool,
    pub explanation: Option<Explanation>,
    pub drawing: Option<Drawing>,
}

/// Replaces every spelling of a fused op with that op, and every chain of products with the cheapest.
pub fn fuse(function: &mut Function, options: &FusionOptions) -> Result<FusionReport> {
    fuse_with(function, Rule::built_in(), options)
}

fn fuse_with(function: &mut Function, built_in: &[Rule], options: &FusionOptions) -> Result<FusionReport> {
    options.check_names(function)?;
    function.remove_dead_ops();
    let mut drawing = options.draw.then(Drawing::new);
    if let Some(drawing) = &mut drawing {
        drawing.add_function("before", function);
    }

    let allowed = |rule: &&Rule| {
        (options.approximate || rule.numerics != Numerics::Approximate)
            && !(options.keeps_products && rule.reorders_products())
    };
    let mut rules: Vec<&Rule> = built_in.iter().chain(&options.rules).filter(allowed).collect();
    if rules.iter().any(|rule| rule.is_algebraic()) {
        rules.push(Rule::expansion());
    }
    let overwritten = overwritten_values(function);
    let plan = |region| {
        let mut source = RegionGraph::read(function, region, &overwritten, options.explain);
        source.graph.scale = Scale::typical(&options.sizes);
        source.optimize(&rules, &options.disabled)
    };
    let mut plans: IndexMap<_, _> =
        function.regions_within(Function::BODY).into_iter().map(|region| (region, plan(region))).collect();

    let mut renamed = FxHashMap::default();
    function.sweep(|b, op| {
        let replacement = plans[&b.region].write(b, op, &renamed);
        renamed.extend(replacement.map(|value| (op.result(), value)));
        Ok(replacement.into())
    })?;
    function.remove_dead_ops();

    let mut explanation =
        options.explain.then(|| Explanation::new(function, &Scale::typical(&options.sizes)));
    if let Some(explanation) = &mut explanation {
        for plan in plans.values() {
            explanation.add(plan, &options.disabled);
        }
    }
    if let Some(drawing) = &mut drawing {
        for (index, plan) in plans.values().enumerate() {
            drawing.add_egraph(index, plan);
        }
        drawing.add_function("after", function);
    }
    Ok(FusionReport {
        is_saturated: plans.values().all(|plan| plan.exhausted.is_none()),
        explanation,
        drawing,
    })
}
