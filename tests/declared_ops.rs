//! Ops that a rule file declares, through the tools and the library. `passes/tests` has their spellings.

use eggfuse::{Model, Options, Tensor};

use crate::fusion::with_rules;
use crate::models::{BACKENDS, assert_close, compile, floats, parse, run_model};
use crate::support::{EGGFUSE, ir_opt, read, root, run};

const RULES: &str = "examples/mish.rules";
const MODEL: &str = "examples/mish.mlir";

#[test]
fn the_text_has_the_definition_and_runs_by_itself() {
    let fused = ir_opt(&[MODEL, "--fuse", "--rules", RULES], "").success();
    assert!(fused.contains(r#"op "my.mish(x) = x * tanh(log(1 + exp(x)))"#), "{fused}");
    assert!(fused.contains("%0 = my.mish %x : tensor<n x f32>\n    return %0"), "{fused}");
    assert_eq!(ir_opt(&[], &fused).success(), fused);
    assert_eq!(ir_opt(&["--fuse"], &fused).success(), fused);
    assert_eq!(ir_opt(&["--fuse", "--rules", RULES], &fused).success(), fused);
    assert!(ir_opt(&["--print-generic"], &fused).success().contains(r#"eggfuse.ops = ["my.mish(x) = "#));

    let x = [-100.0f32, -20.0, -1.0, 0.0, 0.5, 20.0, 100.0];
    let expected = x.map(|x| (f64::from(x) * f64::from(x).exp().ln_1p().tanh()) as f32);
    let inputs = [("x", Tensor::new(&[x.len()], &x).unwrap())];
    for backend in BACKENDS {
        let outputs = run_model(&compile(&fused, backend), &inputs).unwrap();
        assert_close(floats(&outputs[0]), &expected, &backend.to_string());
    }
}

#[test]
fn the_tools_count_it_and_switch_it_off() {
    for command in ["run", "bench", "inspect"] {
        let report = |flags: &[&str]| {
            let outcome = run(EGGFUSE, &[&[command, MODEL, "--rules", RULES], flags].concat(), "");
            outcome.stderr.clone() + &outcome.success()
        };
        assert_eq!(report(&[]).contains("1 my.mish"), command != "bench", "{command}");
        for switch in ["my.mish=off", "all=off"] {
            assert!(!report(&["--fusion", switch]).contains("my.mish"), "{command} {switch}");
        }
    }
    run(EGGFUSE, &["run", MODEL, "--fusion", "my.mish=off"], "").fails(2, r#"found "my.mish""#);
}

#[test]
fn the_library_takes_rules() {
    let options = Options::new().rules_file(root().join(RULES)).unwrap();
    let options = options.rules_text("more", "eggfuse-rules 2\nop my.twice(x) = 2 * my.mish(x)").unwrap();
    let mut module = parse(&read(MODEL));
    Model::from_module(&module, &options.clone().fusion("my.twice", false)).unwrap();
    module.run_passes_with("fuse", &options).unwrap();
    assert!(module.to_string().contains("= my.mish %x"), "{module}");
}

#[test]
fn one_name_has_one_definition() {
    let text = r#"op "my.f(x) = sin(x)"  func @main(%x: tensor<n x f32>) { %y = my.f %x  return %y }"#;
    with_rules("eggfuse-rules 2\nop my.f(x) = cos(x)", &[], text).fails(1, "another op of that name");
}

#[test]
fn mistakes_in_a_rule_file_are_placed_and_named() {
    let doubling: String =
        (1..40).map(|n| format!("op my.f{n}(x) = my.f{0}(x) + my.f{0}(x)\n", n - 1)).collect();
    let doubling = format!("op my.f0(x) = sin(x)\n{doubling}");
    for (line, place, message) in [
        ("op mish(x) = exp(x)", "2:4", "needs a domain and a name"),
        ("op nn.mish(x) = exp(x)", "2:4", "`nn` is taken"),
        ("op my.f(x) = exp(x)\nop my.f(x) = sin(x)", "3:4", "is declared twice"),
        ("op my.f(x, x) = exp(x)", "2:4", "has the name `x` twice"),
        ("op my.f(x, y) = exp(x)", "2:4", "does not use `y`"),
        ("op my.f(x) = alpha * x", "2:4", "uses `alpha`, which is not one of its operands"),
        ("op my.f(x) = rms_norm(x, epsilon = e)", "2:4", "does not declare it after a `;`"),
        ("op my.f(x) = x", "2:4", "must compute something"),
        ("op my.f(x) = my.f(x)", "2:14", "cannot use the op `my.f`"),
        ("op my.f(x) = lt(x, 0)", "2:4", "expected both sides to be floats"),
        ("op my.f(x) = exp(x, x)", "2:4", "is ill-typed: prim.exp"),
        ("op my.f(x) exp(x)", "2:12", "expected `=`"),
        ("op my.f() = 1", "2:9", "expected the name of an operand"),
        ("op my.f(x) = exp(x) => sin(x)", "2:4", "does not hold as rounding"),
        ("op my.f(x) = exp(x) where constant(y)", "2:4", "`y` is not a tensor that is matched"),
        ("op my.f(x) = exp(x) where rank(x) = 2", "2:35", "expected one of `==`"),
        ("op my.f(x) = exp(x) where rank(x) == 99", "2:4", "cannot be tested"),
        ("op my.f(x) = rms_norm(x, epsilom = 1)", "2:26", "did you mean `epsilon`?"),
        ("op my.f(x; a) = a * x\nrule r exact: my.f(x) => x", "3:6", "expected the attribute `a`"),
        ("rule r exact: transpose(x) => x", "2:6", "does not hold as exact"),
        ("rule r exact: reduce_sum(x) => reduce_max(x) where rank(x) == 3", "2:6", "does not hold as exact"),
        ("rule r exact: sin(x) => x where size(x, 0) > 99999", "2:6", "without its conditions on sizes"),
        ("rule r rounding: matmul(matmul(a, b), c) => matmul(a, matmul(c, b))", "2:6", "does not hold"),
        ("rule r rounding: matmul(a * s, b) => matmul(a, b) * s where constant(s)", "2:6", "does not hold"),
        ("rule r exact: reshape(x) => x", "2:6", "expected the attribute `shape`"),
        ("po my.f(x) = exp(x)", "2:1", "expected `rule` or `op`"),
        (&doubling, "my.rules", "more than 512 parts"),
    ] {
        let outcome = with_rules(&format!("eggfuse-rules 2\n{line}\n"), &[], &read(MODEL));
        outcome.fails(1, message);
        outcome.fails(1, place);
    }
    with_rules("eggfuse-rules 1\nop my.f(x) = exp(x)", &[], &read(MODEL)).fails(1, "needs `eggfuse-rules 2`");
}

#[test]
fn mistakes_in_ir_text_are_placed_and_named() {
    for (declaration, ty, call, message) in [
        ("my.f(x) = exp(y)", "f32", "my.f %x", "uses `y`"),
        ("my.f(x) = exp(x) x", "f32", "my.f %x", "expected the end of the declaration"),
        ("my.f(x) = exp(x)", "f32", "my.f %x, %x", "my.f: expected the operands (x), found 2"),
        ("my.f(x) = x + x", "i32", "my.f %x", "my.f: expected operands of one float type, found i32"),
        ("my.f(x; a) = a * x", "f32", "my.f %x", "expected the attribute `a`"),
        ("my.f(x) = reduce_sum(x)", "f32", "my.f %x {axes = [3]}", "my.f: prim.reduce_sum"),
    ] {
        let text =
            format!("op {declaration:?}\nfunc @main(%x: tensor<op x {ty}>) {{ %y = {call}  return %y }}");
        let outcome = ir_opt(&[], text);
        outcome.fails(1, message);
        outcome.fails(1, "<stdin>:");
    }
}
