//! `ir-opt` as a command: its files, streams, flags and exit codes.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{IR_OPT, examples, ir_opt, read, run};

const REDUNDANT: &str = "func @main(%x: tensor<4xf32>) {
  %unused = prim.exp %x
  %y = prim.neg %x
  return %y
}";
const ILL_TYPED: &str = "func @main(%x: tensor<4xi32>) {\n  %y = prim.exp %x\n  return %y\n}\n";

/// What `ir-opt` prints for each example at each level.
fn examples_printed(flags: &[&str]) -> Vec<String> {
    const LEVELS: &[&str] = &["", "fuse", "lower", "fuse,lower"];
    let print = |example: &Path, level| {
        ir_opt(&[&[example.to_str().unwrap(), "--pass-pipeline", level], flags].concat(), "").success()
    };
    examples().iter().flat_map(|example| LEVELS.iter().map(|level| print(example, level))).collect()
}

#[test]
fn the_examples_read_back_at_each_level() {
    for flags in [&[][..], &["--print-locations"]] {
        for printed in examples_printed(flags) {
            assert_eq!(ir_opt(flags, &printed).success(), printed);
            let generic = ir_opt(&[flags, &["--print-generic"]].concat(), &printed).success();
            assert_eq!(ir_opt(flags, &generic).success(), printed);
        }
    }
}

#[test]
#[ignore = "needs mlir-opt-19, from Debian's mlir-19-tools"]
fn the_examples_survive_a_trip_through_mlir() {
    for printed in examples_printed(&["--print-generic", "--print-locations"]) {
        let expected = ir_opt(&[], &printed).success();
        for style in [&[][..], &["--mlir-print-op-generic"], &["--mlir-print-debuginfo"]] {
            let flags = [&["--allow-unregistered-dialect"], style].concat();
            assert_eq!(ir_opt(&[], run("mlir-opt-19", &flags, &printed).success()).success(), expected);
        }
    }
}

#[test]
fn passes_run_in_the_order_given() {
    let order = |args: &[&str]| {
        let outcome = ir_opt(&[args, &["--print-ir-after-all"]].concat(), REDUNDANT);
        let headers =
            outcome.stderr.lines().filter_map(|line| line.strip_prefix("// -----// IR Dump After "));
        headers.map(|rest| rest.split(' ').next().unwrap()).collect::<Vec<_>>().join(",")
    };
    assert_eq!(order(&["--dce", "--cse", "--dce", "--canonicalize"]), "dce,cse,dce,canonicalize");
    assert_eq!(
        order(&["--cse", "--pass-pipeline=builtin.module(func.func(dce, cse), dce)"]),
        "cse,dce,cse,dce"
    );
}

#[test]
fn timing_names_each_step() {
    let outcome = ir_opt(&["--dce", "--timing"], REDUNDANT);
    let steps: Vec<_> = outcome.stderr.lines().map(|line| line.rsplit(' ').next().unwrap()).collect();
    assert_eq!(steps, ["(read)", "dce", "(verify)", "(print)", "total"]);
    assert!(!outcome.success().contains("prim.exp"));
}

#[test]
fn bad_usage_exits_with_2() {
    ir_opt(&["--no-such-flag"], "").fails(2, "--no-such-flag");
    ir_opt(&["--pass-pipeline=canonicalise"], "").fails(2, "did you mean `canonicalize`?");
    ir_opt(&["--pass-pipeline=builtin.module(cse"], "").fails(2, "unmatched `(`");
    ir_opt(&["model.onnx", "--split-input-file"], "").fails(2, "need IR text");
    assert!(ir_opt(&["--help"], "").success().contains("Examples:"));
}

#[test]
fn bad_input_exits_with_1() {
    ir_opt(&["missing.mlir"], "").fails(1, "cannot read missing.mlir");
    ir_opt(&[], b"//\n\xff").fails(1, "<stdin>:2: expected IR text in UTF-8");
    ir_opt(&[], ILL_TYPED).fails(1, "--> <stdin>:2:8\n  |\n2 |   %y = prim.exp %x\n  |        ^^^^^^^^");
}

#[test]
fn each_part_of_a_split_file_reports_its_own_lines() {
    let outcome = ir_opt(&["--split-input-file"], [ILL_TYPED, REDUNDANT, ILL_TYPED].join("\n// -----\n"));
    for message in ["<stdin>:2:8", "<stdin>:14:8", "2 of the 3 parts of <stdin> failed"] {
        outcome.fails(1, message);
    }
}

#[test]
fn diagnostics_must_be_exactly_those_expected() {
    let verify =
        |comment: &str, text: &str| ir_opt(&["--verify-diagnostics"], format!("// {comment}\n{text}"));
    verify("expected-error @+2 {{does not apply}}", ILL_TYPED).success();
    verify("expected-error @+1 {{does not apply}}", ILL_TYPED).fails(1, "unexpected error");
    verify("expected-error @+2 {{another}}", ILL_TYPED).fails(1, "unexpected error");
    verify("expected-error @+2 {{does not apply}}", REDUNDANT).fails(1, "was not produced");
    verify("expected-error @nowhere {{x}}", REDUNDANT).fails(1, "expected `{{message}}`");
}

#[test]
fn a_failure_leaves_the_output_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.mlir");
    let path = path.to_str().unwrap();
    assert_eq!(ir_opt(&["-o", path], REDUNDANT).success(), "");
    ir_opt(&["-o", path], ILL_TYPED).fails(1, "does not apply");
    assert_eq!(fs::read_to_string(path).unwrap(), ir_opt(&[], REDUNDANT).success());

    ir_opt(&[path, "--dce", "-o", path], "").success();
    assert!(!fs::read_to_string(path).unwrap().contains("prim.exp"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    ir_opt(&["-o", &format!("{path}/below")], REDUNDANT).fails(1, "cannot write");
}

#[test]
fn weights_are_found_from_the_folder_of_the_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.mlir");
    fs::write(
        &path,
        r#"func @main() { %w = prim.weight {file = "w.bin", offset = 0} : tensor<2xf32> return %w }"#,
    )
    .unwrap();
    let printed = ir_opt(&[path.to_str().unwrap()], "").success();
    assert!(printed.contains(&format!("file = {:?}", folder.path().join("w.bin"))), "{printed}");
}

#[test]
fn a_lone_carriage_return_ends_a_comment() {
    let text = read("examples/gelu.mlir");
    assert_eq!(ir_opt(&[], text.replace('\n', "\r")).success(), ir_opt(&[], text).success());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        Command::new(IR_OPT).arg(&examples()[0]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let full = fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    let output = Command::new(IR_OPT).arg(&examples()[0]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write standard output"));
}

#[test]
fn a_pass_takes_options_for_itself_alone() {
    let gelu = |pipeline: &str| ir_opt(&["examples/gelu.mlir", "--pass-pipeline", pipeline], "");
    assert!(!gelu("func.func(fuse{approximate, gelu=off}),dce").success().contains("nn.gelu"));
    assert!(gelu("fuse{all=false gelu=true}").success().contains("nn.gelu"));
    assert!(gelu("saturate{gelu=false},fuse").success().contains("nn.gelu"));
    gelu("cse{approximate=true}").fails(2, "`cse` has no options");
    gelu("saturate{approximate=maybe}").fails(2, "expected `true` or `false` for `approximate`");
    gelu("saturate{aproximate=true}").fails(2, "approximate, all, found \"aproximate\"");
    gelu("saturate{gelu=off,cse").fails(2, "expected `}`");
}
