//! Corners in which native code must treat a NaN or an infinity as the reference does.

use eggfuse::{Backend, Tensor};

use crate::models::{compile, floats, run_model};

#[test]
fn weights_of_zero_do_not_clear_a_value_that_is_not_finite() {
    let text = r#"func @main(%q: tensor<n x 1 x f32>, %k: tensor<2 x 1 x f32>, %v: tensor<2 x 3 x f32>) {
      %y = nn.attention %q, %k, %v {scale = 1.0, zero_rows = "nan"}
      return %y
    }"#;
    let k = Tensor::new(&[2, 1], &[1f32, 2.0]).unwrap();
    let v = Tensor::new(&[2, 3], &[f32::NAN, 1.0, 2.0, 3.0, 4.0, f32::INFINITY]).unwrap();
    // Few queries and many take different kernels.
    for (backend, queries) in [(Backend::Reference, 1), (Backend::Native, 1), (Backend::Native, 9)] {
        let q = Tensor::new(&[queries, 1], &vec![f32::NAN; queries]).unwrap();
        let y = run_model(&compile(text, backend), &[("q", &q), ("k", &k), ("v", &v)]).unwrap();
        for row in floats(&y[0]).chunks(3) {
            assert_eq!(format!("{row:?}"), "[NaN, 0.0, NaN]", "{queries} on {backend}");
        }
    }
}
