//! A rule is kept only if a spelling in `tests/ir/fusion/` needs it.

use eggfuse_ir::{Trait, Value};

use super::Rule;
use super::spellings::Spelling;
use crate::fusion::{FusionOptions, fuse_with};

impl Spelling {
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
