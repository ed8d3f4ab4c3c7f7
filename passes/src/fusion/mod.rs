//! Fusion by equality saturation.
//!
//! Each region is read into an e-graph ([`region`]) whose classes know their type and any constant value
//! ([`graph`], [`known`]). [`rules`] add equal spellings until none is left to add ([`saturate`]): small identities
//! bring an expression towards the one definition that each fused op has, and [`views`] let a rule disregard order,
//! bracketing, constant factors and layout. [`extract`] then picks the cheapest program.

mod build;
mod extract;
mod graph;
mod known;
mod numerics;
mod region;
mod rules;
mod saturate;
mod views;

use std::collections::HashMap;

use eggfuse_ir::{Function, OpKind, Result};

use crate::canonicalize::overwritten_values;
pub use numerics::Numerics;
use region::Source;
pub use rules::Rule;

/// What fusion may do. By default it finds every fused op, and uses no approximate rule.
#[derive(Clone, Default)]
pub struct FusionOptions {
    /// The `nn` ops that are not to be introduced.
    pub disabled: Vec<OpKind>,
    /// Whether to use rules that change results by more than rounding.
    pub approximate: bool,
    /// Rules to use beside the built-in ones.
    pub rules: Vec<Rule>,
}

/// Replaces every spelling of a fused op with that op.
pub fn fuse(function: &mut Function, options: &FusionOptions) -> Result<()> {
    function.remove_dead_ops();
    let allowed = |rule: &&Rule| options.approximate || rule.numerics != Numerics::Approximate;
    let rules: Vec<&Rule> = Rule::built_in().iter().chain(&options.rules).filter(allowed).collect();
    let overwritten = overwritten_values(function);
    let plan =
        |region| Source::read(function, region, &overwritten, false).optimize(&rules, &options.disabled);
    let mut plans: HashMap<_, _> =
        function.regions_within(Function::BODY).into_iter().map(|region| (region, plan(region))).collect();

    let mut renamed = HashMap::new();
    function.sweep(|b, op| {
        let replacement = plans.get_mut(&b.region).and_then(|plan| plan.write(b, op, &renamed));
        renamed.extend(replacement.map(|value| (op.result(), value)));
        Ok(replacement.into())
    })?;
    function.remove_dead_ops();
    Ok(())
}
