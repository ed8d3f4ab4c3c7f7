//! The property test of every rule: both sides are evaluated on random shapes, and on special values.

use eggfuse_dialects::DIALECTS;
use eggfuse_ir::{Function, Tensor};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxHashSet;

use super::Rule;
use crate::fusion::numerics::Numerics;
use crate::fusion::region::RegionGraph;
use crate::fusion::trial::{Trial, random_tensor};

const TRIALS: u64 = 48;
/// The rules that `docs/rules.md` names as differing from the source where a score is infinite.
const ADD_NAN: [&str; 5] =
    ["attention-sum", "softmax", "softmax-from-log-sum-exp", "softmax-deferred", "attention-causal"];

/// The left sides in `examples.mlir`, with random sizes in place of its placeholders.
fn examples(rng: &mut SmallRng, elem: &str) -> Vec<Function> {
    let mut text = include_str!("examples.mlir").replace("$T", elem);
    for placeholder in ["$A", "$B", "$C", "$D"] {
        text = text.replace(placeholder, &rng.random_range(2..6).to_string());
    }
    eggfuse_ir::parse(&text, "examples.mlir", DIALECTS).unwrap().functions
}

/// Applies `rule` to the last op of `function`, and compares the sides.
fn check(rule: &Rule, function: &Function, rng: &mut SmallRng, has_specials: bool) {
    let mut g = RegionGraph::read(function, Function::BODY, &FxHashSet::default(), false).graph;
    let left = (g.egraph.nodes().len() - 1).into();
    let node = g.egraph.id_to_node(left).clone();
    assert!(rule.starts_at(node.kind), "@{} ends in the wrong op", function.name);
    let right = rule.apply(&mut g, &node).and_then(|right| g.conform(right, &node.ty));
    let right =
        right.filter(|&right| right != left).unwrap_or_else(|| panic!("@{} does not match", function.name));

    let input = |(_, ty): (_, &eggfuse_ir::Type)| {
        random_tensor(rng, ty.elem(), &ty.static_sizes().unwrap(), has_specials)
    };
    let inputs: Vec<Tensor> = function.typed_params().map(input).collect();
    let trial = Trial {
        numerics: rule.numerics,
        inputs: &inputs,
        keeps_nan: false,
        may_add_nan: ADD_NAN.contains(&&*rule.name),
    };
    assert_eq!(trial.disagreement(&g, [left, right]), Ok(None), "@{} on {inputs:?}", function.name);
}

#[test]
fn built_in_rules_hold() {
    for seed in 0..TRIALS {
        let mut rng = SmallRng::seed_from_u64(seed);
        let functions = examples(&mut rng, if seed % 3 == 0 { "f32" } else { "f64" });
        for rule in Rule::built_in() {
            let name = rule.name.replace('-', "_");
            let own: Vec<_> =
                functions.iter().filter(|function| function.name.split("__").next() == Some(&name)).collect();
            assert!(!own.is_empty(), "examples.mlir has no @{name}");
            for function in own {
                check(rule, function, &mut rng, seed % 2 == 1 && rule.numerics != Numerics::Approximate);
            }
        }
    }
}

#[test]
fn names_are_unique() {
    let names: FxHashSet<_> = Rule::built_in().iter().map(|rule| &rule.name).collect();
    assert_eq!(names.len(), Rule::built_in().len());
}
