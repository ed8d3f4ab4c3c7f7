//! The files that `scripts/graphs_on_onnxruntime.py` checks another runtime with.

use std::fs;
use std::path::{Path, PathBuf};

use eggfuse_formats::arrays;
use eggfuse_ir::Tensor;

use super::expect::Expected;

/// The folder for one graph, if graphs are being saved.
pub(super) fn folder(name: &str) -> Option<PathBuf> {
    let folder = Path::new(&std::env::var_os("EGGFUSE_GRAPHS_DIR")?).join(name);
    fs::create_dir_all(&folder).unwrap();
    Some(folder)
}

pub(super) fn model(folder: &Path, name: &str, bytes: &[u8]) {
    fs::write(folder.join(name).with_extension("onnx"), bytes).unwrap();
}

/// The inputs and, if eggfuse takes them, each output and its tolerance.
pub(super) fn call(
    folder: &Path,
    index: usize,
    names: &[&str],
    inputs: &[Tensor],
    expected: Option<&[Expected]>,
) {
    let folder = folder.join(format!("call_{index}"));
    fs::create_dir_all(&folder).unwrap();
    let write = |name: &str, bytes: Vec<u8>| fs::write(folder.join(name), bytes).unwrap();
    for (index, (name, input)) in names.iter().zip(inputs).enumerate() {
        write(&format!("input_{index}.pb"), arrays::proto_bytes(name, input.view()));
    }
    let Some(expected) = expected else { return };
    for (index, output) in expected.iter().enumerate() {
        write(&format!("output_{index}.pb"), arrays::proto_bytes("", output.tensor.view()));
    }
    let tolerances: String = expected.iter().map(|output| format!("{}\n", output.tolerance)).collect();
    write("tolerances.txt", tolerances.into());
}
