//! IR text that version 0.1.0 printed still runs. `released/` holds one model at each level, as its `ir-opt` wrote it.

use std::fs;

use eggfuse::{Backend, Model, Options, Tensor};

use crate::models::{assert_close, floats, run_model};
use crate::support::{ir_opt, root};

/// For each value of `%flag`, from the model written out in NumPy.
const EXPECTED: [(bool, [f32; 9]); 2] = [
    (true, [0.954839, 1.329966, 1.699527, 1.733413, 2.352226, 1.942267, 2.605925, 3.54375, 3.17373]),
    (false, [0.404618, 0.563579, 0.720183, 0.59537, 0.781716, 0.185622, 0.45375, 0.619653, 0.640423]),
];

/// Runs the file, and also what today's `ir-opt` makes of it with `flags`.
fn check(name: &str, flags: &[&str], backends: &[Backend]) {
    let folder = tempfile::tempdir().unwrap();
    let weights: Vec<f32> = (0..99).map(|at| f64::from(at * at).sin() as f32).collect();
    fs::write(folder.path().join("weights.bin"), bytemuck::cast_slice(&weights)).unwrap();
    let [stored, reprinted] = [name, "reprinted.mlir"].map(|name| folder.path().join(name));
    // The text names its weights by an absolute path.
    let text = fs::read_to_string(root().join("tests/released").join(name)).unwrap();
    fs::write(&stored, text.replace("/tmp/released", folder.path().to_str().unwrap())).unwrap();
    ir_opt(&[&[stored.to_str().unwrap(), "-o", reprinted.to_str().unwrap()], flags].concat(), "").success();

    let ids = Tensor::new(&[3], &[5i64, 0, 2]).unwrap();
    let x = Tensor::new(&[3, 4], &Vec::from_iter((0..12).map(|at| (at as f32).cos()))).unwrap();
    for path in [&stored, &reprinted] {
        for &backend in backends {
            let model = Model::load_with(path, &Options::new().backend(backend)).unwrap();
            for (flag, expected) in EXPECTED {
                let flag = Tensor::new(&[], &[flag]).unwrap();
                let outputs = run_model(&model, &[("ids", &ids), ("x", &x), ("flag", &flag)]).unwrap();
                assert_close(floats(&outputs[0]), &expected, &format!("{} on {backend}", path.display()));
            }
        }
    }
}

#[test]
fn primitives_and_fused_ops_run() {
    for name in ["prim.mlir", "fused.mlir"] {
        check(name, &["--fuse"], &[Backend::Native, Backend::Interp, Backend::Reference]);
    }
}

#[test]
fn loops_run() {
    check("loops.mlir", &[], &[Backend::Native, Backend::Interp]);
}
