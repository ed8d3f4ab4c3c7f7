//! Counting the fused ops of a function.

use std::collections::BTreeMap;
use std::fmt;

use eggfuse_dialects::{nn, quant};
use eggfuse_ir::{Function, OpKind};

/// How many there are of each fused op. It displays as `6 attention, 6 gelu, 13 layer_norm`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fusions(BTreeMap<&'static str, usize>);

impl Fusions {
    pub(crate) fn of(function: &Function) -> Fusions {
        let mut counts = BTreeMap::new();
        let is_fused = |kind: OpKind| {
            kind.dialect() == nn::DIALECT.name || quant::PRODUCTS.contains(&kind) || kind.is_declared()
        };
        for op in function.all_ops().filter(|op| is_fused(op.kind)) {
            *counts.entry(op.kind.short_name()).or_default() += 1;
        }
        Fusions(counts)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn counts(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.0.iter().map(|(&name, &count)| (name, count))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn has_blocks(&self) -> bool {
        self.0.contains_key(quant::BLOCK_MATMUL.short_name())
    }
}

impl fmt::Display for Fusions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(name, count)| format!("{count} {name}")).collect();
        if counts.is_empty() { f.write_str("nothing") } else { f.write_str(&counts.join(", ")) }
    }
}
