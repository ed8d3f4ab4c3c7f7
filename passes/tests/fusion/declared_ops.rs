//! Rule files of version 2: which spellings an op or a rule is found in, and that no answer changes.

use std::collections::BTreeMap;

use eggfuse_dialects::declared::{Given, Line, Version};
use eggfuse_ir::{Builder, Elem, Function, Module, Tensor, Trait, Type};
use eggfuse_passes::{FusionOptions, fuse};

use crate::support::{fused_with, parse, run_with};

fn options(rules: &str) -> FusionOptions {
    let mut options = FusionOptions::default();
    let added = options.add_rules(&format!("eggfuse-rules 2\n{rules}"), "own.rules");
    added.unwrap_or_else(|error| panic!("{rules}: {error}"));
    options
}

/// The function that computes `text`. Each variable is 8 x 8, but `v` is one row and `w` is a constant.
fn spelled(text: &str, elem: Elem) -> Function {
    let expr = Line::new(&"".into(), 1, text, Version::Two, &[]).expression().unwrap();
    let mut function = Function::new("main");
    let mut given = Given { axes: Some([1][..].into()), ..Given::default() };
    let mut values = BTreeMap::new();
    for name in expr.tensors().into_keys() {
        let ty = Type::tensor(elem, if &*name == "v" { &[8usize][..] } else { &[8, 8] }.iter().copied());
        given.shapes.insert(name.clone(), ty.shape().into());
        let value = match &*name {
            "w" => {
                let tensor = Tensor::from_fn(elem, &[8, 8], |at| (at as f64).sin()).unwrap();
                eggfuse_dialects::prim::Prim::constant(&mut Builder::new(&mut function), &tensor).unwrap()
            }
            _ => function.add_param(name.clone(), ty),
        };
        values.insert(name, value);
    }
    let result = given.build(&mut Builder::new(&mut function), &expr, &values, elem).unwrap();
    function.add_output("result", result);
    function
}

/// On ordinary values, among which are some at which `exp` overflows or is lost beside 1.
fn results(function: &Function) -> Vec<f64> {
    run_with(function, &[100.0, -100.0, 20.0, -20.0])
}

/// The ops that compute something, in alphabetical order and with their attributes.
fn summary(function: &Function) -> String {
    let describe = |op: &eggfuse_ir::Operation| {
        let attrs =
            op.attrs.iter().filter(|_| op.kind.is_declared()).map(|(name, value)| format!(" {name}={value}"));
        op.kind.short_name().to_owned() + &String::from_iter(attrs)
    };
    let mut ops: Vec<_> = function.all_ops().filter(|op| !op.kind.has(Trait::Stored)).map(describe).collect();
    ops.sort();
    ops.join(", ")
}

/// Fuses `text`, checks that the result prints, parses and gives the same values, and gives its summary.
fn outcome(options: &FusionOptions, text: &str, elem: Elem) -> String {
    let source = spelled(text, elem);
    let printed = Module::from(fused_with(source.clone(), options)).to_string();
    let fused = parse(&printed).remove(0);
    assert_eq!(Module::from(fused.clone()).to_string(), printed);
    let tolerance = if elem.is_half() { 2e-2 } else { 1e-4 };
    for (expected, found) in results(&source).into_iter().zip(results(&fused)).filter(|(x, _)| x.is_finite())
    {
        assert!(
            (found - expected).abs() <= tolerance * (1.0 + expected.abs()),
            "{text}: {found} for {expected}\n{printed}"
        );
    }
    summary(&fused)
}

/// Each line of `cases` is `SPELLING -> SUMMARY`, or `SPELLING -> no` if no declared op is to be found.
#[track_caller]
fn check_with(options: &FusionOptions, elem: Elem, cases: &str) {
    let mut mistakes = Vec::new();
    for (text, expected) in cases.lines().filter_map(|line| line.trim().split_once(" -> ")) {
        let found = outcome(options, text, elem);
        if if expected == "no" { found.contains("my.") } else { found != expected } {
            mistakes.push(format!("{text} -> {found}, not {expected}"));
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[track_caller]
fn check(rules: &str, cases: &str) {
    check_with(&options(rules), Elem::F32, cases);
}

const MISH: &str = "op my.mish(x) = x * tanh(log(1 + exp(x)))";

#[test]
fn mish_is_found_in_every_spelling_from_every_definition() {
    let spellings = [
        "x * tanh(log(1 + exp(x)))",
        "tanh(log1p(exp(x))) * x",
        "x * tanh(max(x, 0) + log1p(exp(-abs(x))))",
        "x * tanh(log(exp(-abs(x)) + 1) + max(0, x))",
        "x * (2 * sigmoid(2 * log(1 + exp(x))) - 1)",
        "x * tanh(select(lt(20, x), x, log1p(exp(x))))",
        "-x * tanh(log(sigmoid(-x)))",
    ];
    let others = ["x / (1 / tanh(log(exp(x) + 1)))", "(0.5 * x) * (2 * tanh(log1p(exp(x))))"];
    let cases = String::from_iter(spellings.iter().chain(&others).map(|text| format!("{text} -> my.mish\n")));
    for definition in &spellings[..5] {
        check(&format!("op my.mish(x) = {definition}"), &cases);
    }
    for elem in [Elem::F16, Elem::F64] {
        check_with(&options(MISH), elem, &cases);
    }
}

#[test]
fn an_op_is_found_among_other_factors_and_terms() {
    check(
        MISH,
        "(y * x) * (tanh(log1p(exp(x))) * z) -> mul, mul, my.mish
         (3 * x) * tanh(log1p(exp(x))) -> mul, my.mish
         tanh(log1p(exp(x))) / y * x -> div, my.mish
         x * x * tanh(log1p(exp(x))) -> mul, my.mish
         (x * y) * tanh(log1p(exp(x))) * tanh(log1p(exp(y))) -> mul, my.mish, my.mish
         (x + y) * tanh(log1p(exp(x + y))) -> add, my.mish
         (x * tanh(log1p(exp(x * y)))) * y -> mul, my.mish
         2 * x * tanh(log1p(exp(2 * x))) -> mul, my.mish
         silu(x) * tanh(log1p(exp(silu(x)))) -> my.mish, silu",
    );
    check(
        "op my.snake(x) = x + sin(x) ^ 2",
        "sin(x) * sin(x) + x -> my.snake
         (y + x) + (z + sin(x) ^ 2) -> add, add, my.snake
         y - x - sin(x) ^ 2 -> my.snake, sub
         2 * x + sin(x) * (2 * sin(x)) -> mul, my.snake
         2 * x + sin(x) ^ 2 -> no
         x - sin(x) ^ 2 -> no
         x + sin(x) ^ 3 -> no
         x + sin(x) * sin(y) -> no",
    );
}

#[test]
fn near_misses_stay() {
    check(
        MISH,
        "y * tanh(log(1 + exp(x))) -> no
         x * tanh(log(2 + exp(x))) -> no
         x * tanh(log(1.001 + exp(x))) -> no
         x * tanh(log(1 + exp(-x))) -> no
         x * tanh(log(1 + exp(2 * x))) -> no
         x * tanh(2 * log(1 + exp(x))) -> no
         x * sigmoid(log(1 + exp(x))) -> no
         x + tanh(log(1 + exp(x))) -> no
         x / tanh(log(1 + exp(x))) -> no
         x * tanh(max(x, 1) + log1p(exp(-abs(x)))) -> no
         x * tanh(max(y, 0) + log1p(exp(-abs(x)))) -> no
         x * tanh(select(lt(2, x), x, log1p(exp(x)))) -> no",
    );
    check(
        "op my.cap(x) = 30 * tanh(x / 30)",
        "tanh(x * 0.033333333) * 30 -> my.cap
         (y * 30) * tanh(x / 30) -> mul, my.cap
         20 * tanh(x / 30) -> no
         30 * tanh(x / 20) -> no",
    );
}

#[test]
fn attributes_take_the_constants_of_the_graph() {
    check(
        "op my.swish(x; beta) = x * sigmoid(beta * x)",
        "sigmoid(x * 1.5) * x -> my.swish beta=1.5
         x / (1 + exp(-x / 4)) -> my.swish beta=0.25
         0.5 * x * (1 + tanh(x)) -> my.swish beta=2.0
         quick_gelu(x) -> my.swish beta=1.702
         x * sigmoid(x * y) -> no
         x * sigmoid(1.5 * x + 1) -> no",
    );
    check(
        "op my.snake(x; a) = x + sin(a * x) ^ 2 / a
         op my.cap(x; limit) = limit * tanh(x / limit)
         op my.mix(a, b; t) = (1 - t) * a + t * b where t > 0, t < 0.5
         op my.gauss(x; s) = exp(-x ^ 2 / (2 * s ^ 2))
         op my.gate(x; limit) = sin(max(min(x, limit), -limit))
         op my.elu(x; alpha) = select(lt(x, 0), alpha * (exp(x) - 1), x)",
        "0.25 * sin(4 * x) * sin(4 * x) + x -> my.snake a=4.0
         x + sin(4 * x) ^ 2 / 3 -> no
         exp(-0.125 * x * x) -> my.gauss s=2.0
         sin(min(max(x, -7), 7)) -> my.gate limit=7.0
         sin(min(max(x, 7), -7)) -> no
         50 * tanh(0.02 * x) -> my.cap limit=50.0
         0.1 * x + y * 0.9 -> my.mix t=0.1
         select(lt(x, 0), 1.5 * exp(x) - 1.5, x) -> my.elu alpha=1.5",
    );
    check(
        "op my.softplus(x; beta) = log(1 + exp(beta * x)) / beta",
        "select(lt(20, 2 * x), x, (max(2 * x, 0) + log1p(exp(-abs(2 * x)))) / 2) -> my.softplus beta=2.0",
    );
}

#[test]
fn an_op_may_work_along_axes() {
    for definition in ["x / sqrt(reduce_mean(x * x) + eps) * (1 + g)", "rms_norm(x, epsilon = eps) * (1 + g)"]
    {
        check(
            &format!("op my.norm(x, g; eps) = {definition}"),
            "(v + 1) * x * (reduce_mean(x ^ 2) + 1e-6) ^ -0.5 -> my.norm axes=[1] eps=1e-6
             x / sqrt(reduce_sum(x * x, axes = [0]) / 8 + 0.5) * (1 + v) -> my.norm axes=[0] eps=0.5
             rms_norm(x, 1 + v, epsilon = 1e-5) -> my.norm axes=[1] eps=1e-5
             x / sqrt(reduce_sum(x * x) + 1e-6) * (1 + v) -> no
             x / sqrt(reduce_mean(x * y) + 1e-6) * (1 + v) -> no",
        );
    }
    check(
        "op my.log_softmax(x) = x - log(reduce_sum(exp(x)))
         op my.centre(x) = x - reduce_mean(x, axes = [-1])",
        "-log(reduce_sum(exp(x), axes = [0])) + x -> my.log_softmax axes=[0]
         x - reduce_sum(x) / 8 -> my.centre
         x - reduce_mean(x, axes = [0]) -> no",
    );
    // The sum is over a broadcast, and so is not that of the operand.
    check(
        "op my.total(x) = exp(reduce_sum(sin(x)))",
        "exp(reduce_sum(broadcast(sin(reduce_max(x)), shape = [8, 8]))) -> no",
    );
}

#[test]
fn built_in_ops_and_their_spellings_are_one() {
    for definition in ["silu(x) * tanh(y)", "x * sigmoid(x) * tanh(y)", "tanh(y) * x / (1 + exp(-x))"] {
        check(
            &format!("op my.gate(x, y) = {definition}"),
            "silu(x) * tanh(y) -> my.gate
             swiglu(x, tanh(y)) -> my.gate
             (x * tanh(y)) * sigmoid(x) -> my.gate
             0.5 * x * tanh(y) * (1 + tanh(x / 2)) -> my.gate
             x * sigmoid(x) -> silu",
        );
    }
    check(
        "op my.bias_gelu(x, b) = gelu_tanh(x + b)
         op my.silu(x) = x * sigmoid(x)
         op my.hard_swish(x) = x * min(max(x + 3, 0), 6) / 6
         op my.cubic(x) = erf(x + 0.25 * x ^ 3)",
        "0.5 * (v + x) * (1 + tanh(0.7978845608 * ((v + x) + 0.044715 * (v + x) ^ 3))) -> my.bias_gelu
         silu(x) -> my.silu
         x / (1 + exp(-x)) -> my.silu
         x * max(min(x / 6 + 0.5, 1), 0) -> my.hard_swish
         x * max(min(x / 5 + 0.5, 1), 0) -> no
         erf(x * (1 + 0.25 * x * x)) -> my.cubic",
    );
}

#[test]
fn a_switch_hides_nothing_else() {
    let rules = "op my.gate(x, y) = silu(x) * tanh(y)\nop my.outer(x, y) = sin(my.gate(x, y))";
    let (mut without_silu, mut without_gate) = (options(rules), options(rules));
    without_silu.disabled = vec![&eggfuse_dialects::nn::SILU, &eggfuse_dialects::nn::SWIGLU];
    without_gate.disabled = without_gate.declared_ops()[..1].into();
    check_with(&without_silu, Elem::F32, "x * tanh(y) / (1 + exp(-x)) -> my.gate");
    check_with(
        &without_gate,
        Elem::F32,
        "x * sigmoid(x) * tanh(y) -> swiglu, tanh
         sin(x * sigmoid(x) * tanh(y)) -> my.outer",
    );
}

#[test]
fn later_lines_use_earlier_ops_in_any_order_of_the_rules() {
    let mut options = options(&format!(
        "{MISH}
         op my.swish(x; beta) = x * sigmoid(beta * x)
         op my.mish_glu(x, up) = my.mish(x) * up
         op my.steep(x; k) = sin(my.swish(x, beta = 2 * k))
         rule bounded exact: min(tanh(x), 1) => tanh(x)
         rule odd rounding: my.swish(x, beta = b) + my.swish(x, beta = -b) => x"
    ));
    for _ in 0..options.rules.len() {
        options.rules.rotate_left(1);
        check_with(
            &options,
            Elem::F32,
            "(y * x) * min(tanh(log1p(exp(x))), 1) -> my.mish_glu
             sin(sigmoid(3 * x) * x) -> my.steep k=1.5
             cos(x * sigmoid(3 * x) + x * sigmoid(-3 * x)) -> cos",
        );
    }
}

/// `outcome` compares the results at ±100.
#[test]
fn an_op_is_computed_in_a_form_that_does_not_overflow() {
    check(
        "op my.softplus(x) = log(1 + exp(x))
         op my.sigmoid(x) = exp(x) / (1 + exp(x))
         op my.softmax(x) = exp(x) / reduce_sum(exp(x))
         op my.log_softmax(x) = x - log(reduce_sum(exp(x)))
         op my.log_sigmoid(x) = log(sigmoid(x))
         op my.tanh(x) = (exp(x) - exp(-x)) / (exp(x) + exp(-x))",
        "x - reduce_max(x) - log(reduce_sum(exp(x - reduce_max(x)))) -> my.log_softmax axes=[1]
         min(x, 0) - log1p(exp(-abs(x))) -> my.log_sigmoid
         max(x, 0) + log1p(exp(-abs(x))) -> my.softplus
         log(exp(x) + 1) -> my.softplus
         sigmoid(x) -> my.sigmoid
         tanh(x) -> my.tanh
         exp(x - reduce_max(x)) / reduce_sum(exp(x - reduce_max(x))) -> my.softmax axes=[1]",
    );
    let precise = spelled("x * tanh(log1p(exp(x)))", Elem::F32);
    let [expected, found] =
        [precise.clone(), fused_with(precise, &options(MISH))].map(|own| results(&own)[3]);
    assert!(expected < 0.0 && (found / expected - 1.0).abs() < 1e-5, "{found} for {expected}");
}

fn explained(rules: &str, text: &str) -> String {
    let options = FusionOptions { explain: true, ..options(rules) };
    fuse(&mut spelled(text, Elem::F32), &options).unwrap().explanation.unwrap().to_string()
}

#[test]
fn what_overflows_replaces_no_form_that_does_not() {
    let (safe, rules) =
        ("max(x, 0) + log1p(exp(-abs(x)))", "op my.softplus(x) = log1p(exp(x)) => log1p(exp(x))");
    check(rules, &format!("{safe} -> abs, add, max, my.softplus, neg\nlog1p(exp(x)) -> my.softplus"));
    let explanation = explained(rules, safe);
    assert!(explanation.contains("not my.softplus: its definition may give inf for"), "{explanation}");

    let rules = "rule swap rounding: log1p(exp(x)) * sin(x) => sin(x) * log1p(exp(x))";
    let explanation = explained(rules, &format!("({safe}) * sin(x)"));
    assert!(explanation.contains("the rule `swap` may give -inf for"), "{explanation}");
}

#[test]
fn conditions_choose_the_matches() {
    let rules = "op my.scaled(x, s) = tanh(x) * s where constant(s), not constant(x)
                 op my.biased(x, b) = sin(x + b) where rank(b) == 1, size(b, 0) == size(x, -1)
                 op my.wide(x) = exp(cos(x)) where size(x, -1) >= 4096
                 op my.narrow(x) = exp(erf(x)) where rem(size(x, -1), 4) == 0";
    check(
        rules,
        "w * tanh(x) -> my.scaled
         y * tanh(x) -> no
         sin(v + x) -> my.biased
         sin(x + y) -> no
         exp(cos(x)) -> no
         exp(erf(x)) -> my.narrow",
    );
    let explanation = explained(rules, "exp(cos(x))");
    assert!(
        explanation.contains("not my.wide: the condition `size(x, -1) >= 4096` does not hold"),
        "{explanation}"
    );
    // It holds under its condition alone.
    check(
        "rule one exact: reduce_sum(x, axes = [-1]) => x where size(x, -1) == 1",
        "sin(reduce_sum(x)) -> reduce_sum, sin",
    );
}

#[test]
fn rules_and_ops_have_layouts_and_matmuls() {
    check(
        "op my.glu(x) = slice(x, axis = -1, start = 0, size = size(x, -1) / 2) * sigmoid(slice(x, axis = -1, start = size(x, -1) / 2, size = size(x, -1) / 2))
         op my.gram(x) = tanh(matmul(x, transpose(x)))
         op my.linear_relu(x, m, b) = max(matmul(x, m) + b, 0)
         rule flat exact: reshape(cos(reshape(x, shape = a)), shape = b) => cos(reshape(x, shape = b))
         rule joined exact: concat(sin(a), sin(b), axis = k) => sin(concat(a, b, axis = k))
         rule turned exact: transpose(erf(x), perm = p) => erf(transpose(x, perm = p))
         rule ordered rounding: matmul(matmul(a, b), c) => matmul(a, matmul(b, c)) where constant(b), constant(c)",
        "sigmoid(slice(x, axis = 1, start = 4, size = 4)) * slice(x, axis = 1, start = 0, size = 4) -> my.glu
         sigmoid(slice(x, axis = 1, start = 3, size = 4)) * slice(x, axis = 1, start = 0, size = 4) -> no
         sigmoid(slice(x, axis = 0, start = 4, size = 4)) * slice(x, axis = 0, start = 0, size = 4) -> no
         tanh(matmul(x, transpose(x))) -> my.gram
         tanh(matmul(transpose(x), x)) -> no
         max(0, v + matmul(x, w)) -> my.linear_relu
         concat(sin(x), sin(y), axis = 0) -> concat, sin",
    );
}

#[test]
fn a_rule_matches_in_any_bracketing() {
    check(
        "rule double-angle rounding: sin(x) * cos(x) => sin(2 * x) / 2
         rule factor rounding: sin(x) ^ 2 - cos(x) ^ 2 => -cos(2 * x)",
        "(2 * sin(x) * y) * cos(x) -> mul, mul, sin
         (sin(x) * sin(x) + y) - cos(x) ^ 2 -> add, cos, mul, neg",
    );
}

#[test]
fn patterns_that_match_nearly_everything_still_saturate() {
    let options = options("op my.fma(a, b, c) = a * b + c\nop my.product(a, b, c) = a * b * c");
    let long = "a * b + c * d * e + f * g + h + x * y * z * w + v * a";
    check_with(&options, Elem::F32, "x * 2 + y -> my.fma\nx * y - z -> no");
    assert!(outcome(&options, long, Elem::F32).contains("my.fma"));
}
