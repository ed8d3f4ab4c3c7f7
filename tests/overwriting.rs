//! No output takes the place of a file that its command reads, and none is left half written.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use eggfuse::{OnnxOptions, ir};
use eggfuse_formats::arrays::npy_bytes;
use eggfuse_ir::{Elem, Tensor};
use serde_json::json;
use tempfile::TempDir;

use crate::changing_files::{embedder, save};
use crate::checkpoints::sentences::bert;
use crate::checkpoints::tiny::Tiny;
use crate::support::{EGGFUSE, IR_OPT, Outcome, run};

/// Of the regular files, links followed.
fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let paths =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    paths.map(|path| (path.file_name().unwrap().display().to_string(), fs::read(&path).unwrap())).collect()
}

/// Runs a command line in which `@` stands for `folder`.
fn command(folder: &Path, line: &str) -> Outcome {
    let words: Vec<_> =
        line.split(' ').map(|word| word.replace('@', &format!("{}/", folder.display()))).collect();
    let program = if words[0] == "ir-opt" { IR_OPT } else { EGGFUSE };
    run(program, &Vec::from_iter(words[1..].iter().map(String::as_str)), "")
}

#[test]
fn an_output_may_not_replace_an_input() {
    let checkpoint = Tiny::new(json!({})).save(1);
    let folder = checkpoint.path();
    save(folder, embedder(1, false), true);
    command(folder, "ir-opt @model.onnx -o @model.mlir").success();
    let ids = Tensor::from_values(Elem::I64, &[2], &[1i64, 2]).unwrap();
    fs::write(folder.join("output_0.npy"), npy_bytes(ids.view())).unwrap();
    fs::write(folder.join("own.rules"), "eggfuse-rules 1\nrule twice exact: abs(abs(x)) => abs(x)\n")
        .unwrap();
    for (link, target) in
        [("link.txt", "model.onnx"), ("data.onnx", "weights.bin"), ("ids.onnx", "output_0.npy")]
    {
        symlink(target, folder.join(link)).unwrap();
    }
    fs::hard_link(folder.join("model.onnx"), folder.join("hard.json")).unwrap();
    let before = contents(folder);

    for line in [
        "eggfuse run @model.onnx --trace @model.onnx",
        "eggfuse run @model.onnx --trace @link.txt",
        "eggfuse run @model.onnx --trace @hard.json",
        "eggfuse run @model.onnx --trace @weights.bin",
        "eggfuse run @model.mlir --trace @model.mlir",
        "eggfuse run @model.mlir --trace @weights.bin",
        "eggfuse run @ --trace @config.json",
        "eggfuse run @model.onnx --input ids=@output_0.npy --output-dir @",
        "eggfuse run @model.onnx --input @output_0.npy --output-dir @new/..",
        "ir-opt @model.onnx -o @link.txt",
        "ir-opt @model.onnx --fuse --dot -o @weights.bin",
        "ir-opt @model.mlir --print-memory-plan=svg -o @weights.bin",
        "ir-opt @model.mlir --print-memory-plan -o @model.mlir",
        "ir-opt @model.mlir --split-input-file --fuse --dot -o @model.mlir",
        "ir-opt @model.mlir --fuse --rules @own.rules -o @own.rules",
        "ir-opt @ -o @model.safetensors",
        "ir-opt @model.onnx -o @data.onnx",
        "ir-opt @model.mlir -o @data.onnx",
        "ir-opt @model.onnx --check --input @output_0.npy -o @ids.onnx",
    ] {
        command(folder, line).fails(2, "it would replace the input");
        assert!(contents(folder) == before, "{line}");
    }
    let module = ir::Module::load(folder.join("model.onnx")).unwrap();
    let error = module.save_onnx(folder.join("data.onnx"), &OnnxOptions::new()).unwrap_err();
    assert!(error.to_string().contains("it would replace the input") && contents(folder) == before);

    command(folder, "ir-opt @model.mlir --fuse --lower -o @model.mlir").success();
    assert_ne!(contents(folder)["model.mlir"], before["model.mlir"]);
    command(folder, "eggfuse run @model.mlir").success();
}

#[test]
fn an_output_may_not_replace_the_file_behind_standard_input() {
    let folder = bert("BertModel");
    let file = folder.path().join("text");
    let text = "func @main(%x: tensor<4 x f32>) { return %x }";
    fs::write(&file, text).unwrap();
    for (program, args) in
        [(EGGFUSE, &["embed", "."][..]), (EGGFUSE, &["embed", ".", "-"]), (IR_OPT, &["--print-memory-plan"])]
    {
        let mut tool = Command::new(program);
        tool.args(args).args(["-o", "text"]).current_dir(&folder).stdin(fs::File::open(&file).unwrap());
        Outcome::from(tool.output().unwrap()).fails(2, "it would replace the input");
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}

#[test]
fn text_is_not_exported_over_its_own_weights() {
    let folder = TempDir::new().unwrap();
    save(folder.path(), embedder(1, false), false);
    command(folder.path(), "ir-opt @model.onnx -o @model.mlir").success();
    command(folder.path(), "ir-opt @model.mlir -o @model.onnx").fails(2, "it would replace the input");
}

#[test]
fn a_killed_export_leaves_no_temporary_file() {
    let folder = TempDir::new().unwrap();
    save(folder.path(), embedder(1, false), true);
    // The check waits for its input from a pipe, with the export's three files under their temporary names.
    assert!(Command::new("mkfifo").arg(folder.path().join("ids.npy")).status().unwrap().success());
    let before = contents(folder.path());
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut export = Command::new(IR_OPT);
        export.args(["model.onnx", "-o", "out.onnx", "--check", "--input", "ids.npy"]).current_dir(&folder);
        #[expect(unsafe_code)]
        // SAFETY: `signal` may be called between fork and exec. A shell's background job starts with SIGINT ignored.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut export, move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = export.spawn().unwrap();
        while fs::read_dir(&folder).unwrap().count() < before.len() + 1 + 3 {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(5));
        }
        #[expect(unsafe_code)]
        // SAFETY: it touches no memory, and the child has not been waited for.
        unsafe {
            libc::kill(child.id() as i32, signal)
        };
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert!(contents(folder.path()) == before);
    }
}
