//! The fusion flags of `ir-opt`: explanations, drawings and rule files.

use std::fs;

use crate::support::{Outcome, ir_opt, read};

const MODEL: &str = "func.func @main(%x: tensor<n x f32>) {
  %one = prim.constant {value = 1.0} : tensor<f32>
  %size = prim.abs %x
  %padded = prim.add %size, %one
  %gate = prim.sigmoid %padded
  %y = prim.div %x, %gate
  return %y
}";

pub(crate) fn with_rules(rules: &str, flags: &[&str], model: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my.rules");
    fs::write(&path, rules).unwrap();
    ir_opt(&[&["--fuse", "--rules", path.to_str().unwrap()], flags].concat(), model)
}

#[test]
fn explanations() {
    for name in ["activations", "attention", "near_misses", "norms", "products", "quantized", "turned_off"] {
        let text = read(&format!("tests/ir/fusion/{name}.mlir"));
        let flags: Vec<_> = text.lines().next().unwrap().split_whitespace().skip(2).collect();
        let explained = ir_opt(&[&flags[..], &["--explain"]].concat(), &text);
        assert_eq!(explained.stdout, ir_opt(&flags, &text).success(), "--explain changed the result");
        insta::with_settings!({ snapshot_path => "ir/fusion", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(format!("{name}_explained"), explained.stderr);
        });
    }
}

#[test]
fn repeated_layers_are_explained_once() {
    let explanation = ir_opt(&["--fuse", "--explain"], read("examples/llama_block.mlir")).stderr;
    assert_eq!(explanation.matches("nn.rope").count(), 1, "{explanation}");
    assert!(explanation.contains("2 x nn.rope\n  by rules  rope\n"), "{explanation}");
}

#[test]
fn the_drawing_shows_before_the_egraph_and_after() {
    let drawing = ir_opt(&["--fuse", "--dot"], read("examples/gelu.mlir")).success();
    let (before, rest) = drawing.split_once("subgraph cluster_egraph0 ").unwrap();
    let (egraph, after) = rest.split_once("subgraph cluster_after ").unwrap();
    let has = |part: &str| (part.contains("prim.erf"), part.contains("nn.gelu"));
    assert_eq!([before, egraph, after].map(has), [(true, false), (true, true), (false, true)]);
    assert_eq!(drawing.matches('{').count(), drawing.matches('}').count());
}

#[test]
fn flags_that_would_do_nothing_are_refused() {
    ir_opt(&["--explain"], MODEL).fails(2, "--explain needs --fuse");
    ir_opt(&["--fuse", "--fusion", "relu=off"], MODEL).fails(2, "gelu_tanh");
}

#[test]
fn what_is_switched_off_stays_as_it_was() {
    let fused = |switches: &str, model: &str| ir_opt(&["--fuse", "--fusion", switches], model).success();
    let attention = "func.func @main(%q: tensor<2 x n x 8 x f32>, %k: tensor<2 x 8 x n x f32>) {
      %scores = prim.matmul %q, %k
      %weights = nn.softmax %scores {axis = 2}
      %y = prim.matmul %weights, %q
      return %y
    }";
    assert!(fused("softmax=off", attention).contains("nn.attention"));
    assert!(!fused("attention=off,softmax=off", attention).contains("nn.attention"));
    let block = read("examples/llama_block.mlir");
    assert!(!fused("all=off", &block).contains("nn."));
    assert_eq!(fused("all=off,rope=on", &block).matches("nn.").count(), 2);
    let products = read("tests/ir/fusion/products.mlir");
    for switch in ["products=off", "all=off"] {
        assert_eq!(fused(switch, &products), ir_opt(&[], &products).success());
    }
}

#[test]
fn a_fusion_that_is_off_hides_no_rule() {
    let rules = "eggfuse-rules 1\nrule rough approximate: x * sigmoid(1.702 * x) => gelu(x)";
    let model = "func.func @main(%x: tensor<n x f32>) {
      %slope = prim.constant {value = 1.702} : tensor<f32>
      %logit = prim.mul %slope, %x
      %gate = prim.sigmoid %logit
      %y = prim.mul %x, %gate
      return %y
    }";
    let fused = with_rules(rules, &["--approximate", "--fusion", "quick_gelu=off"], model).success();
    assert!(fused.contains("nn.gelu "), "{fused}");
}

#[test]
fn a_typical_size_decides_the_order_of_products() {
    let model = "func.func @main(%x: tensor<n x 512 x f32>, %a: tensor<512 x 512 x f32>, %b: tensor<512 x 512 x f32>) {
      %h = prim.matmul %x, %a
      %y = prim.matmul %h, %b
      return %y
    }";
    let merges =
        |size: &str| ir_opt(&["--fuse", "--dim", size], model).success().contains("prim.matmul %a, %b");
    assert_eq!(["n=1", "n=256", "n=4096"].map(merges), [false, false, true]);
    let misspelled = ir_opt(&["--fuse", "--dim", "m=1"], model);
    assert!(misspelled.stderr.contains("no dimension called \"m\""), "{}", misspelled.stderr);
}

#[test]
fn a_budget_that_stops_a_search_is_the_reason_given() {
    let explained = |factors: usize| {
        let params: String = (0..factors).map(|at| format!(", %f{at}: tensor<8 x f32>")).collect();
        let steps: String =
            (0..factors).map(|at| format!("%p{} = prim.mul %p{at}, %f{at}\n", at + 1)).collect();
        let model = format!(
            "func.func @main(%x: tensor<n x 8 x f32>{params}) {{
               %p0 = prim.sigmoid %x
               {steps} %y = prim.mul %p{factors}, %x
               return %y
             }}"
        );
        ir_opt(&["--fuse", "--explain"], model).stderr
    };
    assert!(explained(6).contains("1 x nn.silu"), "{}", explained(6));
    assert!(explained(12).contains("1 x nn.silu"), "{}", explained(12));
    assert!(explained(20).contains("stopped at the budget of 16 factors in a product"), "{}", explained(20));
    assert!(!explained(20).contains("not the gate's own input"), "{}", explained(20));
}

#[test]
fn a_users_rule_leads_to_a_fusion() {
    let model = "func.func @main(%x: tensor<n x f32>) {
      %one = prim.constant {value = 1.0} : tensor<f32>
      %half = prim.constant {value = 0.5} : tensor<f32>
      %a = prim.mul %x, %half
      %b = prim.tanh %a
      %c = prim.min %b, %one
      %d = prim.add %c, %one
      %y = prim.mul %d, %a
      return %y
    }";
    assert!(!ir_opt(&["--fuse"], model).success().contains("nn.silu"));
    let rules = "eggfuse-rules 1\nrule tanh-is-bounded exact: min(tanh(x), 1) => tanh(x)\n";
    let outcome = with_rules(rules, &["--explain"], model);
    assert!(outcome.stderr.contains("tanh-is-bounded, sigmoid-from-tanh"), "{}", outcome.stderr);
    assert!(outcome.success().contains("nn.silu"));
    assert!(with_rules(rules, &["--list-rules"], "").success().contains("min(tanh(x), 1) => tanh(x)"));
}

#[test]
fn an_approximate_rule_is_off_unless_asked_for() {
    let (rules, model) =
        ("eggfuse-rules 1\nrule fast approximate: gelu(x) => quick_gelu(x)", read("examples/gelu.mlir"));
    assert!(with_rules(rules, &[], &model).success().contains("nn.gelu "));
    assert!(with_rules(rules, &["--approximate"], &model).success().contains("nn.quick_gelu "));
}

#[test]
fn a_rule_that_never_saturates_hits_the_budget() {
    let outcome = with_rules("eggfuse-rules 1\nrule grow exact: abs(x) => abs(-x)", &[], MODEL);
    assert!(outcome.stderr.contains("hit its budget"), "{}", outcome.stderr);
    assert_eq!(outcome.success(), ir_opt(&["--fuse"], MODEL).success());
}

#[test]
fn wrong_rules_are_refused() {
    let deep = format!("r exact: {}x => x", "(".repeat(100_000));
    for (rule, message) in [
        ("r rounding: sqrt(x * x) => x", "does not hold as rounding: for x = -"),
        ("r rounding: x * 0 => 0", "for x = NaN the left side gives NaN and the right side 0"),
        ("r rounding: x / x => 1", "the left side gives NaN"),
        ("r exact: (x + y) + z => x + (y + z)", "does not hold as exact"),
        ("r rounding: gelu(x) => gelu_tanh(x)", "does not hold as rounding"),
        ("r rounding: sigmoid(x) => exp(x) / (1 + exp(x))", "the right side NaN"),
        ("r rounding: reduce_sum(x * y) => reduce_sum(x) * reduce_sum(y)", "along the axes"),
        ("r exact: matmul(a, b) => matmul(b, a)", "rule `r`"),
        ("r exact: exp(x, x) => x", "is ill-typed: prim.exp: expected the operands (x), found 2"),
        ("r exact: lt(x, y) => x", "expected both sides to be floats"),
        ("r exact: exp(x) => y", "`y` is on the right side but not on the left"),
        ("r exact: x => x * 1", "the left side must be an op"),
        ("r exact: sigmod(x) => x", "did you mean `sigmoid`?"),
        ("r nearly: exp(x) => x", "my.rules:2:8"),
        ("r exact: exp(x) = x", "expected `=>`, found `=`"),
        ("r exact: exp(x) => exp(x)\nrule r exact: sin(x) => sin(x)", "has the name of another rule"),
        ("r exact: exp(transpose(x)) => transpose(exp(x))", "before version 2"),
        (&deep, "at most 128 parts"),
    ] {
        with_rules(&format!("eggfuse-rules 1\nrule {rule}\n"), &[], MODEL).fails(1, message);
    }
    with_rules("eggfuse-rules 3\n", &[], MODEL)
        .fails(1, "expected version 1 or 2 of the rule format, found `3`");
    with_rules("", &[], MODEL).fails(1, "expected `eggfuse-rules 1` or `eggfuse-rules 2` on the first line");
}

#[test]
fn a_rule_may_have_the_name_of_a_built_in_one() {
    with_rules("eggfuse-rules 1\nrule gelu exact: abs(abs(x)) => abs(x)", &[], MODEL).success();
}

#[test]
fn the_manual_has_every_rule_and_its_example_loads() {
    let page = read("docs/rules.md");
    for example in page.split("```rules\n").skip(1) {
        with_rules(example.split_once("```").unwrap().0, &[], MODEL).success();
    }
    let list = ir_opt(&["--list-rules"], "").success();
    assert!(page.contains(&list), "docs/rules.md is stale: paste the output of `ir-opt --list-rules`");
}

#[test]
fn control_characters_in_names_are_shown_as_text() {
    let text = r#"func @main(%x: tensor<$"n\1B" x f32> {name = "x\1B"}) { %y = prim.neg %x return %y }"#;
    for flags in [&["--fuse", "--dot"][..], &["--print-memory-plan"]] {
        let shown = ir_opt(flags, text).success();
        assert!(shown.contains("u{1b}") && !shown.contains('\x1b'), "{shown}");
    }
}

#[test]
fn a_rule_file_may_have_tabs() {
    let rules = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&rules, "eggfuse-rules 1\nrule\ttwice\texact:\tx + x => 2 * x\n").unwrap();
    let listed = ir_opt(&["--list-rules", "--rules", rules.path().to_str().unwrap()], "").success();
    assert!(listed.contains("twice"), "{listed}");
}
