//! The result depends neither on the order of the rules, nor on that of a function's independent ops.

use std::collections::BTreeMap;

use eggfuse_ir::{Function, Module};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rustc_hash::FxHashMap;

use super::Rule;
use super::spellings::Spelling;
use crate::fusion::{FusionOptions, fuse_with};
use crate::in_place::overwritten_values;
use crate::{canonicalize, cse, fold_constants};

const SEEDS: u64 = 20;

/// Gives each op a random time after those of its operands, and sorts by that.
fn shuffle_ops(function: &mut Function, rng: &mut SmallRng) {
    let (mut ready, mut timed) = (FxHashMap::default(), Vec::new());
    for &id in &function.body().ops {
        let after = function.uses_within(&function[id]).iter().filter_map(|x| ready.get(x)).copied().max();
        let time = after.unwrap_or(0) + rng.random_range(1..1000u64);
        ready.extend(function[id].results.iter().map(|&result| (result, time)));
        timed.push((time, id));
    }
    timed.sort_by_key(|&(time, _)| time);
    function[Function::BODY].ops = timed.into_iter().map(|(_, id)| id).collect();
}

/// How many there are of each op that computes, with each number of operands.
fn census(mut function: Function, rules: &[Rule]) -> BTreeMap<(&'static str, usize), usize> {
    fuse_with(&mut function, rules, &FusionOptions::default()).unwrap();
    for pass in [fold_constants, canonicalize, cse] {
        pass(&mut function).unwrap();
    }
    function.verify().unwrap();
    let mut counts = BTreeMap::new();
    for op in function.all_ops().filter(|op| function.instance(op).workload().arithmetic != 0) {
        *counts.entry((op.kind.name, op.operands.len())).or_default() += 1;
    }
    counts
}

#[test]
fn order_makes_no_difference() {
    let functions = Spelling::all().into_iter().map(|spelling| spelling.function);
    for mut function in functions.filter(|function| overwritten_values(function).is_empty()) {
        let mut rules = Rule::built_in().to_vec();
        let expected = census(function.clone(), &rules);
        for seed in 0..SEEDS {
            let mut rng = SmallRng::seed_from_u64(seed);
            rules.shuffle(&mut rng);
            shuffle_ops(&mut function, &mut rng);
            assert_eq!(
                census(function.clone(), &rules),
                expected,
                "seed {seed}:\n{}",
                Module::from(function)
            );
        }
    }
}
