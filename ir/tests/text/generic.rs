//! Reading MLIR's generic syntax, as eggfuse prints it and in the styles of `mlir-opt`.

use eggfuse_ir::{Attr, MAX_REGION_DEPTH, Module, PrintOptions, print};

use crate::{TEST, parse, refusal};

fn generic(module: &Module) -> String {
    print(module, PrintOptions { locations: false, generic: true })
}

/// A function of `%x: tensor<4xf32>` whose second line is `ops`.
fn function(ops: &str) -> String {
    format!("func.func @f(%x: tensor<4xf32>) {{\n{ops}\nreturn\n}}")
}

const ORDINARY: &str = r#"module version 1 attributes {z = "é\n\"", "" = hex"00ff"} {
  func.func @"a b"(
    %x: tensor<n x 4 x f32>,
    %arg1: tensor<i64> {name = "a/b", binds = $"min"},
    %w: buffer<0 x 2 x f32> {default = ["w.bin", 8, "abc"]}
  ) -> (
    tensor<n x 4 x f32> {name = "y", tied = %x},
    opaque
  ) {
    guard n <= 512 loc(fused["a", "b"])
    %0, %1 = t.any %x {any = [-n + 1, 0.5, -inf, 1e300, -7, true]} : tensor<* x f16>, opaque
    %2 = t.once %0 : scratch (%3: tensor<(2*n + 1) x i1>) {
      yield %3, %1
    }
    return %x, %1
  }
}
"#;

const CUSTOM: &str = r#"#loc1 = loc("in.py":3:8)
module attributes {eggfuse.attrs = [["z", "\C3\A9\0A\22"], ["", #eggfuse.bytes<"00ff">]], eggfuse.version = 1 : i64} {
  func.func @"a b"(%arg0: tensor<?x4xf32> loc("in.py":3:8), %arg1: tensor<i64>, %arg2: memref<0x2xf32>) -> (tensor<?x4xf32>, !eggfuse.opaque)
      attributes {eggfuse.defaults = [[2, ["w.bin", 8, "abc"]]], eggfuse.guards = ["n <= 512 loc(fused[\22a\22, \22b\22])"], eggfuse.outputs = [["y", 0], ["output_1"]],
      eggfuse.params = [["x", [#eggfuse.dim<"n">, 4]], ["a/b", [], #eggfuse.dim<"$\"min\"">], ["w", [0, 2]]]} {
    %0:2 = "t.any"(%arg0) {any = [#eggfuse.dim<"-n + 1">, 5.000000e-01, 0xFFF0000000000000 : f64, 1.000000e+300, -7, true]} : (tensor<?x4xf32>) -> (tensor<*xf16>, !eggfuse.opaque) loc(#loc4)
    %1 = "t.once"(%0#0) ({
    ^bb0(%arg3: tensor<?xi1> loc(unknown)):
      "eggfuse.yield"(%arg3, %0#1) : (tensor<?xi1>, !eggfuse.opaque) -> () loc(#loc)
    }) {eggfuse.arguments = [[#eggfuse.dim<"2*n + 1">]]} : (tensor<*xf16>) -> !eggfuse.scratch loc(callsite("f"("g.py":1:2 to :9) at #loc2))
    return %arg0, %0#1 : tensor<?x4xf32>, !eggfuse.opaque loc(#loc)
  } loc(#loc)
} loc(#loc)
#loc = loc(unknown)
#loc2 = loc("node")
#loc4 = loc(fused[#loc2, #loc1])
"#;

#[test]
fn what_is_printed_reads_back() {
    let module = parse(ORDINARY);
    assert_eq!(parse(&generic(&module)).to_string(), ORDINARY);
    let located = |module: &Module, generic| print(module, PrintOptions { locations: true, generic });
    assert_eq!(located(&parse(&located(&module, true)), false), located(&module, false));
    assert!(parse(&generic(&Module::default())).functions.is_empty());
}

#[test]
fn the_custom_syntax_and_aliases_are_read() {
    let module = parse(CUSTOM);
    assert_eq!(module.to_string(), ORDINARY);
    let located = print(&module, PrintOptions { locations: true, generic: false });
    assert!(located.contains(r#"opaque loc(fused["node", "in.py":3:8])"#), "{located}");
    assert!(located.contains(r#"} loc(fused["f", "g.py":1:2, "node"])"#), "{located}");
}

#[test]
fn ops_keep_out_of_the_dialects_of_mlir() {
    let module = parse("func @f() { quant.any return }");
    assert!(generic(&module).contains(r#""eggfuse.quant.any"()"#));
    assert_eq!(parse(&generic(&module)).to_string(), module.to_string());
}

#[test]
fn line_endings_and_a_bom_change_nothing() {
    assert_eq!(parse(&format!("\u{feff}// é\n{CUSTOM}").replace('\n', "\r\n")).to_string(), ORDINARY);
}

#[test]
fn static_shapes_need_no_attributes() {
    let text = r#"module attributes {to = 2 : i32} { func.func private @f(%x: f32) -> (f32, f32) {
        %y, %z:2 = "t.same"(%x, %x, %x) <{any}> : (f32, f32, f32) -> (f32, f32, f32)
        func.return %y, %z#1 : f32, f32
    } }"#;
    let same = "module attributes {to = 2} { func @f(%x: f32) { \
                %y, %1, %2 = t.same %x, %x, %x {any = true} return %y, %2 } }";
    assert_eq!(parse(text).to_string(), parse(same).to_string());
}

#[test]
fn a_state_has_the_shape_of_its_operand() {
    let text = r#"func.func @f(%x: tensor<?xf32>) attributes {eggfuse.params = [["x", [#eggfuse.dim<"n">]]]} {
        "t.once"(%x) ({ ^bb0(%i: tensor<i64>, %s: tensor<?xf32>): }) : (tensor<?xf32>) -> ()
        return
    }"#;
    assert!(parse(text).to_string().contains("(%0: tensor<i64>, %1: tensor<n x f32>)"));
}

#[test]
fn numbers_mean_what_they_do_in_mlir() {
    let read =
        |attr| parse(&format!("\"builtin.module\"() ({{}}) {{a = {attr}}} : () -> ()")).attrs[0].clone();
    assert_eq!(read("1.000000e-01 : f32"), Attr::from(f64::from(0.1f32)));
    assert_eq!(read("0xFF800000 : f32"), Attr::from(f64::NEG_INFINITY));
    assert_eq!(read("0x3C00 : f16"), Attr::from(1.0));
    assert_eq!(read("-9223372036854775808 : i64"), Attr::from(i64::MIN));
    assert_eq!(read("1 : i1"), Attr::from(true));
    assert_eq!(read("array<i64: 0x10, -2>"), Attr::list([16i64, -2]));

    let bits = (0..2000u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut module = Module::default();
    module.attrs.insert("floats".into(), Attr::list(bits.chain([1, 1 << 63, u64::MAX]).map(Attr::Float)));
    assert_eq!(parse(&generic(&module)).attrs, module.attrs);
}

#[test]
fn a_mistake_has_a_place_and_a_cause() {
    let cases = [
        (r#""t.anny"() : () -> ()"#, "1: unknown op `t.anny`; did you mean `t.any`?"),
        (r#""t.any"(%x#1) : (f32) -> ()"#, "9: %x#1 is not defined here"),
        (r#""t.any"(%x) : (f32) -> ()"#, "16: expected the types (tensor<4xf32>), found (f32)"),
        (r#"%y = "t.same"(%x) : (tensor<4xf32>) -> f32"#, "40: t.same: expected tensor<4 x f32>, found f32"),
        (
            r#"%y:4000000000 = "t.any"() : () -> f32"#,
            "17: t.any: expected a name for each result: 1, found 4000000000",
        ),
        (
            r#"%y = "t.any"() : () -> tensor<?xf32>"#,
            "24: expected `eggfuse.shapes` to say what `?` is in tensor<?xf32>",
        ),
        (
            r#"%y = "t.any"() {eggfuse.shapes = [[3]]} : () -> tensor<4xf32>"#,
            "49: `eggfuse.shapes` gives the shape [3], which does not fit tensor<4xf32>",
        ),
        (
            r#""t.any"() {eggfuse.shapes = 1} : () -> ()"#,
            "12: expected `eggfuse.shapes` to be a list of shapes",
        ),
        (r#""t.any"() {any = 1 : f64} : () -> ()"#, "18: this number is not a valid f64"),
        (r#""t.any"() {any, any} : () -> ()"#, "17: `any` is given twice"),
        (
            r#""t.any"() {any = dense<1> : i8} : () -> ()"#,
            "18: expected a boolean, a number, a string or a list, found `dense`",
        ),
        (
            r#""t.any"() {any = #eggfuse.dim<"f(1, 2)">} : () -> ()"#,
            "31: in a dimension: expected `min`, `max` or `floordiv`, found `f`",
        ),
        (r#""t.any"() : () -> () loc(#gone)"#, "26: #gone is not defined here"),
        (r#""func.return"() : () -> ()"#, "1: func.return: expected only at the end of a function"),
    ];
    for (op, expected) in cases {
        assert_eq!(refusal(&function(op)), format!("in.mlir:2:{expected}"));
    }
    assert!(refusal("module attributes {eggfuse.version = 2 : i64} {}").contains("this is IR version 2"));
    assert!(refusal("module attributes {eggfuse.opps = []} {}").contains("unexpected attribute"));
    assert!(refusal("#a = loc(#a)").contains("#a is not defined here"));
    assert!(refusal(&CUSTOM.replace(r#"["y", 0]"#, r#"["y", 3]"#)).contains("expected `eggfuse.outputs`"));
    assert!(refusal(&CUSTOM.replace(r#", ["w", [0, 2]]"#, "")).contains("to have 3 items, found 2"));
}

#[test]
fn a_generic_op_in_ordinary_text_is_the_mistake() {
    let error = refusal(&function("t.any\n\"t.any\"() : () -> ()"));
    assert!(error.starts_with("in.mlir:3:1: expected"), "{error}");
}

#[test]
fn no_damage_to_a_file_panics() {
    for text in [CUSTOM, &generic(&parse(ORDINARY))] {
        for (at, character) in text.char_indices() {
            for rest in ["", &text[at + character.len_utf8()..]] {
                let damaged = format!("{}{rest}", &text[..at]);
                if let Err(error) = eggfuse_ir::parse(&damaged, "in.mlir", &[&TEST]) {
                    error.render("in.mlir", &damaged);
                }
            }
        }
    }
}

#[test]
fn nesting_has_the_same_limits() {
    let deep = |open: &str, close: &str, depth| format!("{}{}", open.repeat(depth), close.repeat(depth));
    let regions = |depth| deep("\"t.once\"() ({", "}) : () -> ()", depth);
    for op in [
        regions(100_000),
        format!("\"t.any\"() {{any = {}}}", deep("[", "]", 100_000)),
        format!("\"t.any\"() {{any = #eggfuse.dim<\"{}\">}}", deep("(", ")", 100_000)),
        format!("\"t.any\"() : () -> () loc({})", deep("\"a\"(", ")", 100_000)),
    ] {
        assert!(refusal(&function(&op)).contains("nest deeper than the limit"));
    }
    parse(&generic(&parse(&function(&regions(MAX_REGION_DEPTH)))));
    assert!(refusal(&function(&regions(MAX_REGION_DEPTH + 1))).contains("regions nest deeper"));
}

#[test]
fn many_functions_and_aliases_take_linear_time() {
    const COUNT: usize = 50_000;
    let functions = (0..COUNT).map(|index| format!("func @f{index}() {{ guard 1 <= 2 t.any return }}"));
    let mut text =
        generic(&parse(&functions.collect::<String>())) + &format!("#a0 = loc({:?})", "a".repeat(1 << 22));
    text.extend((0..COUNT).map(|index| format!("#a{} = loc(fused[#a{index}, #a{index}])", index + 1)));
    assert_eq!(parse(&text).functions.len(), COUNT);
}
