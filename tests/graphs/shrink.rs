//! Makes a failing case as small as it can be while it still fails.

use eggfuse_ir::{Function, Value};

use super::{Case, expect, routes};

pub(super) fn shrink(mut case: Case, mut failure: String, seed: u64) -> (Case, String) {
    let route = failure.split(':').next().unwrap().to_owned();
    let fails = |case: Case| {
        let outcome = routes::check(&case, &expect::outputs(&case, expect::QUICK), seed, &route);
        outcome.err().map(|failure| (case, failure))
    };
    loop {
        let Some(smaller) = simpler(&case).filter(|other| size(other) < size(&case)).find_map(fails) else {
            return (case, failure);
        };
        (case, failure) = smaller;
    }
}

/// A cut may remove nothing, since a bound size keeps the ops that find it.
fn size(Case { function, runs }: &Case) -> [usize; 4] {
    [runs.len(), function.all_ops().count(), function.outputs.len(), function.params.len()]
}

fn simpler(case: &Case) -> impl Iterator<Item = Case> {
    let several = case.runs.iter().filter(|_| case.runs.len() > 1);
    several.map(|run| Case { function: case.function.clone(), runs: vec![run.clone()] }).chain(cuts(case))
}

fn cuts(case: &Case) -> impl Iterator<Item = Case> {
    let (function, yields) = (&case.function, &case.function.body().yields);
    let results = move || function.ops(Function::BODY).flat_map(|op| op.results.clone());
    let earlier = results().filter(move |value| yields[..] != [*value]).map(|value| with_output(case, value));
    let cut_off = results().rev().filter(|value| !yields.contains(value)).map(|value| as_input(case, value));
    // No input can have a size that a run finds.
    let cut_off = cut_off.filter(|case| case.function.verify().is_ok());
    let uses = function.use_counts();
    // The first parameter binds the symbols.
    let unused =
        (1..function.params.len()).filter(move |&index| !uses.contains_key(&function.body().args[index]));
    unused.map(|index| without_param(case, index)).chain(cut_off).chain(earlier)
}

fn with_output(case: &Case, value: Value) -> Case {
    let mut case = case.clone();
    case.function.outputs.clear();
    case.function[Function::BODY].yields.clear();
    case.function.add_output("y", value);
    case.function.remove_dead_ops();
    case
}

/// Gives `value` as an input, in place of computing it.
fn as_input(case: &Case, value: Value) -> Case {
    let (mut smaller, ty) = (case.clone(), case.function.ty(value).clone());
    for inputs in &mut smaller.runs {
        inputs.push(expect::evaluate(&case.function, inputs, None).values[&value].clone());
    }
    let function = &mut smaller.function;
    let param = function.add_param(format!("v{}", &format!("{value:?}")[1..]), ty);
    function.replace_uses(&[(value, param)].into_iter().collect());
    function.remove_dead_ops();
    smaller
}

fn without_param(case: &Case, index: usize) -> Case {
    let mut case = case.clone();
    case.function.params.remove(index);
    case.function[Function::BODY].args.remove(index);
    case.runs.iter_mut().for_each(|inputs| drop(inputs.remove(index)));
    case
}
