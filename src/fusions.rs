//! Counting the fused ops of a function.

use std::collections::BTreeMap;
use std::fmt;

use eggfuse_dialects::nn;
use eggfuse_ir::Function;

/// How many there are of each fused op. It displays as `6 attention, 6 gelu, 13 layer_norm`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fusions(BTreeMap<&'static str, usize>);

impl Fusions {
    pub(crate) fn of(function: &Function) -> Fusions {
        let mut counts = BTreeMap::new();
        for op in
            function.all_ops().filter(|op| op.kind.dialect() == nn::DIALECT.name || op.kind.is_declared())
        {
            *counts.entry(op.kind.short_name()).or_default() += 1;
        }
        Fusions(counts)
    }
}

impl fmt::Display for Fusions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(name, count)| format!("{count} {name}")).collect();
        if counts.is_empty() { f.write_str("nothing") } else { f.write_str(&counts.join(", ")) }
    }
}
