//! Weights in ggml's block formats.

use std::fs;

use eggfuse::{Backend, Model, Options, Tensor, TensorView};
use eggfuse_dialects::quant::{BLOCK_FORMATS, BlockFormat};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::models::{assert_close, compile, floats, uniform};
use crate::support::check_on_every_cpu;

/// The sums are those of the `gguf` package's values, each times its place from 1.
#[test]
fn each_format_decodes_as_ggml_does() {
    for (name, expected) in [
        ("q4_0", 361),
        ("q4_1", 2970),
        ("q5_0", 127),
        ("q5_1", 6520),
        ("q8_0", -3584),
        ("q2_k", 1288568),
        ("q3_k", 84073),
        ("q4_k", 11972112),
        ("q5_k", 20439728),
        ("q6_k", 6729872),
    ] {
        let format = BlockFormat::named(name).unwrap();
        let mut block = Vec::from_iter((0..format.bytes).map(|at| (at * at * 7 + at * 29 + 3) as u8));
        for (term, high) in format.terms().zip([0x3c, 0xc2]) {
            block[term.step..][..2].copy_from_slice(&[0, high]);
        }
        let text = format!(
            "func @main(%w: tensor<{} x ui8>) {{ %y = quant.decode %w {{format = \"{name}\"}} return %y }}",
            block.len()
        );
        for backend in [Backend::Reference, Backend::Native] {
            let values = compile(&text, backend)
                .run(&[("w", TensorView::new(&[block.len()], &block).unwrap())])
                .unwrap();
            let sum: f64 = floats(&values[0])
                .iter()
                .zip(1..)
                .map(|(&value, place)| f64::from(value) * f64::from(place))
                .sum();
            assert_eq!(sum, f64::from(expected), "{name} on {backend}");
        }
    }
}

/// 70 random rows, deep enough for several chunks.
fn matrix(format: &BlockFormat) -> (Vec<u8>, [usize; 2]) {
    let (blocks, mut random) = (if format.size == 32 { 27 } else { 5 }, SmallRng::seed_from_u64(0));
    let mut bytes = Vec::from_iter((0..70 * blocks * format.bytes).map(|_| random.random::<u8>()));
    for block in bytes.chunks_mut(format.bytes) {
        format.terms().for_each(|term| block[term.step + 1] &= 0x8f);
    }
    (bytes, [blocks * format.size, blocks * format.bytes])
}

#[test]
fn products_agree_with_the_reference_and_a_row_does_not_depend_on_its_batch() {
    let folder = tempfile::tempdir().unwrap();
    for format in &BLOCK_FORMATS {
        let ((bytes, [depth, row]), name) = (matrix(format), format.name);
        let path = folder.path().join(format!("{name}.mlir"));
        let text = format!(
            "func @main(%x: tensor<n x {depth} x f32>) {{ %w = prim.weight {{file = \"{name}\", offset = 0}} : tensor<70 x {row} x ui8> \
             %d = quant.decode %w {{format = \"{name}\"}}  %t = prim.transpose %d {{perm = [1, 0]}}  %y = prim.matmul %x, %t  return %y }}"
        );
        fs::write(folder.path().join(name), bytes).and(fs::write(&path, text)).unwrap();
        for flags in [&["--dim", "n=1"][..], &["--dim", "n=9"], &["--dim", "n=3", "--precision", "f32"]] {
            for report in check_on_every_cpu(&path, flags) {
                assert!(report.contains("1 block_matmul"), "{name} {flags:?}: {report}");
            }
        }
        // Rounding to 8 bits loses nothing of these.
        let x = Vec::from_iter(
            (0..9 * depth).map(|at| if at % 16 == 0 { 127.0 } else { (at * at % 201) as f32 - 100.0 }),
        );
        let run = |options: Options, rows: usize| {
            let model = Model::load_with(&path, &options).unwrap();
            floats(
                &model.run(&[("x", TensorView::new(&[rows, depth], &x[..rows * depth]).unwrap())]).unwrap()
                    [0],
            )
            .to_vec()
        };
        let all = run(Options::new(), 9);
        let expected = run(Options::new().backend(Backend::Reference), 9);
        let largest = expected.iter().fold(0.0, |most, value| value.abs().max(most));
        assert!(
            all.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-5 * largest),
            "{name}"
        );
        assert_eq!(all[..70], run(Options::new(), 1), "{name}");
    }
}

#[test]
fn blocks_need_not_be_constant() {
    let (bytes, [depth, row]) = matrix(&BLOCK_FORMATS[0]);
    let text = format!(
        "func @main(%x: tensor<2 x {depth} x f32>, %w: tensor<70 x {row} x ui8>) {{ \
         %y = quant.block_matmul %x, %w {{format = \"q4_0\"}} return %y }}"
    );
    let (x, w) = (uniform(&[2, depth], 1), Tensor::new(&[70, row], &bytes).unwrap());
    let [found, expected] = [Backend::Native, Backend::Reference]
        .map(|backend| compile(&text, backend).run(&[("x", x.view()), ("w", w.view())]).unwrap());
    assert_close(floats(&found[0]), floats(&expected[0]), "q4_0");
}
