//! The ordinary text form, the verifier and the pass manager.

use eggfuse_ir::{
    Attr, Bindings, Builder, Dim, Elem, Function, Module, Pass, PrintOptions, Relation, Type, attrs, print,
};

use crate::{SAME, TEST, parse, refusal};

const WITH_LOCATIONS: PrintOptions = PrintOptions { locations: true, generic: false };

fn param_type(ty: &str) -> String {
    let module = parse(&format!("func @f(%s: tensor<n x batch x f32>, %x: {ty}) {{ return }}"));
    module.functions[0].typed_params().last().unwrap().1.to_string()
}

const EVERYTHING: &str = r#"module version 1 attributes {producer = "a \"b\"\n\01", "two words" = [1, [true], hex"00ff"]} {
  func.func @main(
    %x: tensor<n x $"x" x $"a b" x f32>,
    %arg1: tensor<i64> {name = "a/b", binds = $"min"},
    %größe: buffer<(2*n + 1) x ui8>
  ) -> (
    tensor<n x $"x" x $"a b" x f32> {name = "y", tied = %x},
    opaque
  ) {
    guard n <= 512 loc(fused["a", "b"])
    guard floordiv(n, 2) == max($"min", 3)
    t.any
    %0, %1 = t.any %x, %größe {any = [-9223372036854775808, -n + 1, -0.0, 1e-7, -inf]} : tensor<* x f16>, opaque
    t.any %0
    %2 = t.twice %1 : scratch (%3: i64) {
      t.once {
      }
      yield %3, %x
    } {
      %4 = t.same %x {scale = nan} : tensor<n x $"x" x $"a b" x f32>
    }
    return %x, %1
  }
  func.func @"no name"() {
    return
  }
}
"#;

#[test]
fn every_construct_prints_as_it_was_read() {
    let module = parse(EVERYTHING);
    assert_eq!(module.to_string(), EVERYTHING);
    let located = print(&module, WITH_LOCATIONS);
    assert!(located.contains(r#"t.any %0 loc("in.mlir":14:5)"#), "{located}");
    assert_eq!(print(&parse(&located), WITH_LOCATIONS), located);
}

#[test]
fn line_endings_tabs_and_a_bom_change_nothing() {
    let messy = format!("\u{feff}// héllo\n{EVERYTHING}").replace('\n', "\r\n").replace("  ", "\t");
    assert_eq!(parse(&messy).to_string(), EVERYTHING);
    assert_eq!(parse(&EVERYTHING.replace('\n', " ")).to_string(), EVERYTHING);
}

#[test]
fn floats_keep_their_bits() {
    let bits = [0, 1, 1 << 63, 0x7ff0 << 48, 0xfff8 << 48, (0x7ff0 << 48) + 1, u64::MAX, f64::MAX.to_bits()];
    let spread = (0..2000u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut module = Module::default();
    module.attrs.insert("floats".into(), Attr::list(bits.into_iter().chain(spread).map(Attr::Float)));
    assert_eq!(parse(&module.to_string()).attrs, module.attrs);
}

#[test]
fn any_name_survives_printing() {
    let names = [
        "",
        "0",
        "arg0",
        "arg9",
        "x",
        "f32",
        "inf",
        "loc",
        "a.b",
        "%",
        "\"\\",
        "\0\r\u{85}",
        "é",
        "😀",
        "hex",
    ];
    let mut function = Function::new("");
    for name in names {
        let value = function.add_param(name, Type::tensor(Elem::F32, [Dim::symbol(name)]));
        let attrs = attrs! { any: Attr::list([name.into(), Attr::from(Dim::symbol(name))]) };
        let copy = Builder::new(&mut function).op(&SAME, &[value], attrs).unwrap();
        function.add_output(name, copy);
    }
    let mut module = Module::from(function);
    module.attrs.extend(names.map(|name| (name.to_owned(), Attr::from(name))));
    let read = parse(&module.to_string());
    assert_eq!(read.to_string(), module.to_string());
    assert!(read.functions[0].params.iter().map(|param| &*param.name).eq(names));
    assert!(read.functions[0].outputs.iter().map(|output| &*output.name).eq(names));
}

#[test]
fn names_and_types_have_defaults() {
    let module = parse("func @f(%x: f32) { %y, %7 = t.same %x, %x {scale = 2} return %y, %7 }");
    let expected = "func.func @f(%x: f32) -> (f32 {name = \"y\"}, f32) {\n  \
                    %0, %1 = t.same %x, %x {scale = 2.0} : f32, f32\n  return %0, %1\n}\n";
    assert_eq!(module.functions[0].to_string(), expected);
    assert_eq!(&*module.functions[0].outputs[1].name, "output_1");
}

#[test]
fn shapes_may_be_written_without_spaces() {
    assert_eq!(param_type("tensor<0x4x8xbf16>"), "tensor<0 x 4 x 8 x bf16>");
    assert_eq!(param_type("tensor<batchx8xnxf32>"), "tensor<batch x 8 x n x f32>");
    assert_eq!(param_type("buffer<(n+1)x2xi1>"), "buffer<(n + 1) x 2 x i1>");
    assert_eq!(param_type("tensor<*xf32>"), "tensor<* x f32>");
    assert!(refusal("func @f(%x: tensor<max_lenx4xf32>) { return }").contains("put spaces around"));
}

#[test]
fn deep_nesting_is_refused() {
    let deep = |open: &str, close: &str| format!("{}{}", open.repeat(100_000), close.repeat(100_000));
    for body in [
        deep("t.once {", "}"),
        format!("t.any {{any = {}}}", deep("[", "]")),
        format!("guard {}", deep("min(", ")")),
    ] {
        assert!(refusal(&format!("func @f() {{ {body} return }}")).contains("nest deeper than the limit"));
    }
    let regions = |depth| format!("func @f() {{ {}{} return }}", "t.once {".repeat(depth), "}".repeat(depth));
    parse(&parse(&regions(eggfuse_ir::MAX_REGION_DEPTH)).to_string());
    assert!(refusal(&regions(eggfuse_ir::MAX_REGION_DEPTH + 1)).contains("regions nest deeper"));
}

#[test]
fn polynomials_cannot_explode() {
    let (power, sum) =
        (["z"; 250].join("*"), (0..250).map(|index| format!("a{index} + ")).collect::<String>());
    assert!(
        refusal(&format!("func @f() {{ guard floordiv({power}, {sum}z) == 1 return }}")).contains("limit")
    );
    let sums: Vec<_> = (0..16).map(|index| format!("(a{index} + b{index} + c{index} + 1)")).collect();
    assert!(refusal(&format!("func @f() {{ guard {} == 1 return }}", sums.join("*"))).contains("limit"));
    assert!(
        refusal(&format!("func @f(%x: tensor<{} x f32>) {{ return }}", sums.join(" x "))).contains("limit")
    );
}

#[test]
fn long_chains_and_long_tokens_are_read() {
    const OPS: usize = 200_000;
    let chain: String = (0..OPS).map(|index| format!("%{} = t.same %{index} ", index + 1)).collect();
    let bytes = "ab".repeat(1 << 20);
    let text = format!(
        "//{bytes}\nfunc @{bytes}(%0: f32) {{ {chain} t.any {{any = hex\"{bytes}\"}} return %{OPS} }}"
    );
    assert_eq!(parse(&parse(&text).to_string()).functions[0].body().ops.len(), OPS + 1);
}

#[test]
fn many_guards_and_long_sums_take_linear_time() {
    const COUNT: usize = 200_000;
    let mut function = Function::new("f");
    let mut b = Builder::new(&mut function);
    for bound in (1..=COUNT).chain(1..=COUNT) {
        b.guard(bound.into(), Relation::AtMost, Dim::symbol("n"));
    }
    assert_eq!(function.guards.len(), COUNT);
    let sum: Dim = (0..COUNT).map(|index| Dim::symbol(format!("n{index}")) + 1).sum();
    assert_eq!(sum.terms().count(), COUNT + 1);
}

#[test]
fn a_guard_without_symbols_fails_with_a_whole_sentence() {
    let module = parse("func @f() { guard 1 <= 0 return }");
    let error = module.functions[0].guards[0].check(&Bindings::default()).unwrap_err();
    assert_eq!(error.to_string(), "in.mlir:1:13: expected 1 <= 0, which never holds");
}

#[test]
fn a_very_long_name_gets_no_suggestion() {
    let known = "ab".repeat(1 << 16);
    assert_eq!(eggfuse_ir::closest(&format!("{known}c"), [&*known]), "");
}

#[test]
fn no_prefix_of_a_file_panics() {
    let module_start = 1..EVERYTHING.trim_end().len();
    for end in module_start.filter(|&end| EVERYTHING.is_char_boundary(end)) {
        let error = eggfuse_ir::parse(&EVERYTHING[..end], "in.mlir", &[&TEST]).unwrap_err();
        assert!(error.render("in.mlir", &EVERYTHING[..end]).contains("--> in.mlir:"), "{error}");
    }
}

#[test]
fn a_diagnostic_shows_its_line() {
    let text = "\u{feff}func @f(%é: f32) {\r\n  t.any %é, %missing\r\n  return\r\n}";
    let error = eggfuse_ir::parse(text, "in.mlir", &[&TEST]).unwrap_err();
    let expected = "error: %missing is not defined here\n --> in.mlir:2:13\n  |\n\
                    2 |   t.any %é, %missing\n  |             ^^^^^^^^";
    assert_eq!(error.render("in.mlir", text), expected);
}

#[test]
fn a_pass_that_breaks_the_ir_is_named() {
    let breaking = |run: fn(&mut Function)| {
        let mut module = parse("func @f(%x: f32, %n: i64) { %a = t.same %x  %b = t.same %a  return %b }");
        let pass = Pass::new("faulty", "", move |function| {
            run(function);
            Ok(())
        });
        let mut seen = Vec::new();
        let passes = [Pass::new("idle", "", |_| Ok(())), pass];
        let error = module.run_passes(&passes, |report| seen.push(report.pass.name)).unwrap_err();
        assert_eq!(seen, ["idle", "faulty"]);
        error.message.strip_prefix("internal error: the pass faulty left invalid IR: ").unwrap().to_owned()
    };
    assert_eq!(
        breaking(|f| f[Function::BODY].ops.reverse()),
        "t.same: operand 0 is not defined before its use"
    );
    assert_eq!(breaking(|f| f[Function::BODY].ops.extend_from_within(..1)), "t.same: listed twice");
    assert!(breaking(|f| f[Function::BODY].ops.clear()).contains("is not defined there"));
    assert!(breaking(|f| f.outputs.clear()).contains("expected an output for each"));
    let retype = |f: &mut Function| {
        let (first, integer) = (f.body().ops[0], f.body().args[1]);
        f[first].operands[0] = integer;
    };
    assert_eq!(breaking(retype), "t.same: expected the result types [i64], found [f32]");
}
