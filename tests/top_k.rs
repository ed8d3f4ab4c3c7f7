//! The selection kernel against the op's definition.

use eggfuse::{Backend, DType, ErrorKind, Tensor, TensorView};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::models::{BACKENDS, compile, run_model, uniform};

const TYPES: [(&str, DType); 12] = [
    ("f16", DType::F16),
    ("bf16", DType::Bf16),
    ("f32", DType::F32),
    ("f64", DType::F64),
    ("i8", DType::I8),
    ("i16", DType::I16),
    ("i32", DType::I32),
    ("i64", DType::I64),
    ("ui8", DType::U8),
    ("ui16", DType::U16),
    ("ui32", DType::U32),
    ("ui64", DType::U64),
];

/// Few different bytes make many ties, both zeros, NaNs and extreme integers.
fn hard(dtype: DType, shape: &[usize], random: &mut SmallRng) -> Tensor {
    let is_varied = random.random();
    let mut bytes = Tensor::zeros(dtype, shape).unwrap().as_bytes().to_vec();
    let special = [0, 0, 0, 0x80, 0x7f, 0xff, 0x7c, 0xf0];
    bytes.fill_with(
        || if is_varied { random.random() } else { special[random.random_range(0..special.len())] },
    );
    TensorView::from_bytes(dtype, shape, &bytes).unwrap().to_tensor().unwrap()
}

#[test]
fn every_type_layout_and_size_gives_the_definitions_bits() {
    let mut random = SmallRng::seed_from_u64(0);
    for ((elem, dtype), smallest) in TYPES.into_iter().flat_map(|ty| [(ty, false), (ty, true)]) {
        let text = format!(
            "func @main(%x: tensor<b x m x n x {elem}>, %count: tensor<k x f32>) {{
               %values, %indices = prim.top_k %x {{k = min(k, n), smallest = {smallest}}}
               %turned = prim.transpose %x {{perm = [0, 2, 1]}}
               %down, %rows = prim.top_k %turned {{k = min(k, m), smallest = {smallest}}}
               return %values, %indices, %down, %rows
             }}"
        );
        let models = [Backend::Native, Backend::Reference].map(|backend| compile(&text, backend));
        for [b, m, n, k] in [
            [2, 19, 5, 1],
            [1, 33, 70, 8],
            [1, 3, 700, 2],
            [1, 9, 300, 40],
            [2, 2, 9, 9],
            [0, 2, 3, 1],
            [1, 2, 3, 0],
        ] {
            let inputs = [("x", hard(dtype, &[b, m, n], &mut random)), ("count", uniform(&[k], 0))];
            let [found, expected] = models.each_ref().map(|model| run_model(model, &inputs).unwrap());
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found.as_bytes(), expected.as_bytes(), "{elem}, {:?}, {smallest}", [b, m, n, k]);
            }
        }
    }
}

#[test]
fn more_elements_than_a_row_has_are_refused() {
    let text =
        "func @main(%x: tensor<n x f32>) { %values, %indices = prim.top_k %x {k = 4}  return %values }";
    for backend in BACKENDS {
        let error = run_model(&compile(text, backend), &[("x", uniform(&[3], 0))]).unwrap_err();
        assert!(error.to_string().contains("cannot take 4 elements from an axis of size 3"), "{error}");
        assert_eq!(error.kind(), ErrorKind::Input, "{backend}");
    }
}
