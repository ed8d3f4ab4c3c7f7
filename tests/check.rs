//! `eggfuse run --check`.

use crate::support::{EGGFUSE, Outcome, ir_opt, read, run};

fn check(text: &str, flags: &[&str]) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    run(EGGFUSE, &[&["run", file.path().to_str().unwrap(), "--check"], flags].concat(), "")
}

#[test]
fn the_rounding_of_16_bit_floats_raises_no_alarm() {
    // Results in f32, a sum that cancels, and squares that overflow f16.
    let bodies = [
        "%a = prim.exp %x  %b = prim.mul %a, %x  %c = prim.tanh %b  %y = prim.cast %c : tensor<8 x 64 x f32>",
        "%k = prim.constant {value = 300.0} : tensor<T>  %a = prim.add %x, %k  %y = prim.sub %a, %k",
        "%k = prim.constant {value = 600.0} : tensor<T>  %a = prim.mul %x, %k  %b = prim.mul %a, %a  %y = prim.sqrt %b",
    ];
    for (body, elem) in bodies.into_iter().flat_map(|body| [(body, "f16"), (body, "bf16")]) {
        let text = format!("func @main(%x: tensor<8 x 64 x T>) {{ {body} return %y }}").replace('T', elem);
        for backend in ["native", "interp"] {
            assert!(check(&text, &["--backend", backend]).success().contains("check: agrees"), "{text}");
        }
    }
}

#[test]
fn a_wrong_export_of_a_16_bit_model_is_still_caught() {
    let folder = tempfile::tempdir().unwrap();
    let (rules, output) = (folder.path().join("wrong.rules"), folder.path().join("out.onnx"));
    std::fs::write(&rules, "eggfuse-rules 1\nrule careless approximate: 0.96 * x => x\n").unwrap();
    let text = "func @main(%x: tensor<8 x 64 x f16>) { 
        %k = prim.constant {value = 0.96} : tensor<f32>
        %y = prim.tanh %x  %wide = prim.cast %y : tensor<8 x 64 x f32>  %z = prim.mul %k, %wide
        return %z
    }";
    let flags = ["--fuse", "--approximate", "--check", "--rules", rules.to_str().unwrap(), "-o"];
    ir_opt(&[&flags[..], &[output.to_str().unwrap()]].concat(), text).fails(1, "the check failed");
}

#[test]
fn nothing_is_compared_with_itself() {
    let loops = ir_opt(&["examples/gelu.mlir", "--lower"], "").success().replace("prim.erf", "prim.tanh");
    check(&loops, &[]).fails(2, "loop IR has none");
    let outcome = check(&read("examples/gelu.mlir"), &["--backend", "reference"]);
    assert!(outcome.stderr.contains("--check has no effect") && !outcome.success().contains("agrees"));
}
