//! Quantised products, from their spellings down to each instruction set.

use std::fs;

use eggfuse::{DType, Model, Options, Precision, Tensor, TensorView};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::models::{BACKENDS, compile, floats, run_model, uniform};
use crate::support::{EGGFUSE, check_on_every_cpu, read, run};

fn folder_of_weights() -> TempDir {
    let (folder, mut bytes) = (tempfile::tempdir().unwrap(), [0u8; 8000]);
    SmallRng::seed_from_u64(0).fill(&mut bytes[..]);
    fs::write(folder.path().join("bytes.bin"), bytes).unwrap();
    fs::write(folder.path().join("floats.bin"), uniform(&[256 * 80], 1).as_bytes()).unwrap();
    folder
}

#[test]
fn every_spelling_agrees_with_the_reference_on_every_instruction_set() {
    let folder = folder_of_weights();
    let path = folder.path().join("model.mlir");
    let text = read("tests/ir/fusion/quantized.mlir");
    for function in text.split("func.func").skip(1) {
        fs::write(&path, format!("func.func{function}")).unwrap();
        println!("{function}");
        for rows in ["n=1", "n=37"] {
            check_on_every_cpu(&path, &["--dim", rows]);
        }
    }
}

#[test]
fn integer_sums_are_exact_at_the_ends_of_the_range() {
    let mut random = SmallRng::seed_from_u64(0);
    let types = [("i8", DType::I8), ("ui8", DType::U8)];
    for ((left, left_type), (right, right_type)) in types.iter().flat_map(|&a| types.map(|b| (a, b))) {
        let text = format!(
            "func @main(%a: tensor<2 x m x k x {left}>, %a_zero: tensor<m x 1 x {left}>,
                        %b: tensor<k x n x {right}>, %b_zero: tensor<n x {right}>) {{
               %y = quant.int_matmul %a, %a_zero, %b, %b_zero
               return %y
             }}"
        );
        let models = BACKENDS.map(|own| compile(&text, own));
        let mut extreme = |dtype, shape: &[usize]| {
            let ends = (0..shape.iter().product()).map(|_| [0, 127, 128, 255][random.random_range(0..4)]);
            TensorView::from_bytes(dtype, shape, &ends.collect::<Vec<u8>>()).unwrap().to_tensor().unwrap()
        };
        for [m, k, n] in [[1, 900, 5], [19, 67, 70], [3, 0, 2], [0, 4, 4]] {
            let inputs = [
                ("a", extreme(left_type, &[2, m, k])),
                ("a_zero", extreme(left_type, &[m, 1])),
                ("b", extreme(right_type, &[k, n])),
                ("b_zero", extreme(right_type, &[n])),
            ];
            let [native, interp, reference] = models.each_ref().map(|own| run_model(own, &inputs).unwrap());
            assert_eq!([native[0].as_bytes(), interp[0].as_bytes()], [reference[0].as_bytes(); 2]);
        }
    }
}

const LAYER: &str = r#"func @main(%x: tensor<n x 256 x f32>) {
  %w = prim.weight {file = "floats.bin", offset = 0} : tensor<256 x 80 x f32>
  %y = prim.matmul %x, %w
  return %y
}"#;

#[test]
fn int8_is_close_and_a_row_does_not_depend_on_its_batch() {
    let folder = folder_of_weights();
    let path = folder.path().join("layer.mlir");
    fs::write(&path, LAYER).unwrap();
    let [exact, rounded] = [Precision::F32, Precision::Int8]
        .map(|precision| Model::load_with(&path, &Options::new().precision(precision)).unwrap());
    let product = |model, rows: &[f32]| {
        let x = Tensor::new(&[rows.len() / 256, 256], rows).unwrap();
        floats(&run_model(model, &[("x", x)]).unwrap()[0]).to_vec()
    };
    let mut rows = floats(&uniform(&[40, 256], 2)).to_vec();
    rows[256..].iter_mut().for_each(|x| *x *= 1000.0);
    let alone = product(&rounded, &rows[..256]);
    assert_eq!(alone, product(&rounded, &rows)[..80]);

    let expected = product(&exact, &rows[..256]);
    let error: f32 = alone.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
    let share = (error / expected.iter().map(|y| y * y).sum::<f32>()).sqrt();
    assert!((1e-4..0.02).contains(&share), "{share}");

    let profile = run(EGGFUSE, &["run", path.to_str().unwrap(), "--precision", "int8", "--profile"], "");
    assert!(profile.success().contains("% int8"));
}
