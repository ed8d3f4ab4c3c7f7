//! Makes a failing case as small as it can be while it still fails.

use eggfuse_ir::{Function, Value};

use super::{Case, expect, routes};

pub(super) fn shrink(mut case: Case, mut failure: String, seed: u64) -> (Case, String) {
    let fails =
        |case: Case| routes::check(&case, &expect::outputs(&case), seed).err().map(|failure| (case, failure));
    while let Some(smaller) = simpler(&case).into_iter().find_map(fails) {
        (case, failure) = smaller;
    }
    (case, failure)
}

/// Each has fewer runs, outputs, ops or parameters than `case`.
fn simpler(case: &Case) -> Vec<Case> {
    let function = &case.function;
    if case.runs.len() > 1 {
        let single = case.runs.iter().map(|run| Case { function: function.clone(), runs: vec![run.clone()] });
        return single.chain(cuts(case)).collect();
    }
    cuts(case).collect()
}

fn cuts(case: &Case) -> impl Iterator<Item = Case> {
    let (function, yields) = (&case.function, &case.function.body().yields);
    let results = move || function.ops(Function::BODY).map(|op| op.result());
    let earlier = results().filter(move |value| yields[..] != [*value]).map(|value| with_output(case, value));
    let cut_off = results().rev().filter(|value| !yields.contains(value)).map(|value| as_input(case, value));
    let is_used =
        |value: &Value| yields.contains(value) || function.all_ops().any(|op| op.operands.contains(value));
    // The first parameter binds the symbols.
    let unused = (1..function.params.len()).filter(move |&index| !is_used(&function.body().args[index]));
    earlier.chain(cut_off).chain(unused.map(|index| without_param(case, index)))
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
        inputs.push(expect::evaluate(&case.function, inputs, None)[&value].clone());
    }
    let function = &mut smaller.function;
    let param = function.add_param(format!("v{}", &format!("{value:?}")[1..]), ty);
    for op in function.body().ops.clone() {
        function[op]
            .operands
            .iter_mut()
            .filter(|operand| **operand == value)
            .for_each(|operand| *operand = param);
    }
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
