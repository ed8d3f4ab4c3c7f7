//! A rule is kept only if a spelling in `tests/ir/fusion/` needs it.

use std::fs;

use eggfuse_dialects::DIALECTS;
use eggfuse_ir::{Function, Trait, Value};

use super::Rule;
use crate::fusion::{FusionOptions, fuse_with};
use crate::{canonicalize, einsum_to_matmul, fold_constants};

struct Spelling {
    /// As the pipeline hands it to fusion.
    function: Function,
    is_approximate: bool,
}

impl Spelling {
    fn all() -> Vec<Spelling> {
        let mut spellings = Vec::new();
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/ir/fusion")).unwrap() {
            let path = entry.unwrap().path();
            let text = fs::read_to_string(&path).unwrap();
            let Some(flags) = text.lines().next().and_then(|line| line.strip_prefix("// RUN:")) else {
                continue;
            };
            for mut function in eggfuse_ir::parse(&text, path.to_str().unwrap(), DIALECTS).unwrap().functions
            {
                for pass in [einsum_to_matmul, canonicalize, fold_constants, canonicalize] {
                    pass(&mut function).unwrap();
                }
                spellings.push(Spelling { function, is_approximate: flags.contains("--approximate") });
            }
        }
        spellings
    }

    /// The fused ops and the products that it has without the rule `left_out`, with what feeds each; and the explanation.
    fn fused(&self, left_out: &str) -> (Vec<String>, String) {
        let rules: Vec<Rule> =
            Rule::built_in().iter().filter(|rule| rule.name != left_out).cloned().collect();
        let options = FusionOptions { explain: true, approximate: self.is_approximate, ..Default::default() };
        let mut function = self.function.clone();
        let report = fuse_with(&mut function, &rules, &options);
        let ops = function.all_ops().filter(|op| op.kind.is_composite() || op.kind.has(Trait::Contraction));
        let operand = |&x: &Value| (function.producer(x).map(|op| op.kind.name), function.ty(x));
        let ops = ops
            .map(|op| format!("{:?}", (op.kind, &op.attrs, Vec::from_iter(op.operands.iter().map(operand)))));
        (ops.collect(), report.unwrap().explanation.unwrap().to_string())
    }
}

#[test]
fn every_rule_is_needed() {
    let spellings = Spelling::all();
    let mut outcomes: Vec<_> = spellings.iter().map(|spelling| (spelling, spelling.fused(""))).collect();
    let is_needed = |name: &&str| {
        // Those that credit the rule come first, so that few are fused again.
        outcomes.sort_by_key(|(_, (_, explanation))| !explanation.contains(name));
        outcomes.iter().any(|(spelling, (ops, _))| spelling.fused(name).0 != *ops)
    };
    let (_, idle): (Vec<_>, Vec<_>) = Rule::built_in().iter().map(|rule| &*rule.name).partition(is_needed);
    assert!(idle.is_empty(), "every spelling fuses alike without each of {idle:?}");
}
