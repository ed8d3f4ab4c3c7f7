//! An error's kind says what is at fault, on every back end.

use eggfuse::{Backend, DType, ErrorKind, Model, Options, Tensor};

use crate::models::{parse, run_model};

/// What goes wrong with `body`, given `%x` of 3 floats and `%i` holding 7.
fn kinds(body: &str) -> [ErrorKind; 3] {
    let text = format!("func @main(%x: tensor<n x f32>, %i: tensor<1 x i64>) {{ {body}  return %y }}");
    let inputs = [("x", Tensor::new(&[3], &[1f32, 2.0, 3.0]).unwrap()), ("i", Tensor::new(&[1], &[7i64]).unwrap())];
    [Backend::Native, Backend::Interp, Backend::Reference].map(|backend| {
        let model = Model::from_module(&parse(&text), &Options::new().backend(backend));
        model.and_then(|model| run_model(&model, &inputs)).unwrap_err().kind()
    })
}

const TABLE: &str = "%table = prim.constant {value = [1.0, 2.0]} : tensor<2 x f32>";
const FAR: &str = "%far = prim.constant {value = [5]} : tensor<1 x i64>";

#[test]
fn the_inputs_are_at_fault_for_their_values_and_sizes() {
    for body in [
        format!("{TABLE}  %y = prim.gather %table, %i {{axis = 0}}"),
        format!("{FAR}  %y = prim.gather %x, %far {{axis = 0}}"),
        "%y = prim.slice %x {axis = 0, start = 2, size = 4}".to_owned(),
    ] {
        assert_eq!(kinds(&body), [ErrorKind::Input; 3], "{body}");
    }
}

#[test]
fn the_model_is_at_fault_for_what_fails_whatever_the_inputs() {
    let body = format!("{TABLE}  {FAR}  %z = prim.gather %table, %far {{axis = 0}}  %y = prim.add %x, %z");
    assert_eq!(kinds(&body), [ErrorKind::Model; 3]);
}

#[test]
fn neither_is_at_fault_when_memory_runs_out() {
    let body = "%column = prim.reshape %x : tensor<n x 1 x f32>
                %y = prim.broadcast %column : tensor<n x 10000000000000 x f32>";
    assert_eq!(kinds(body), [ErrorKind::OutOfMemory; 3]);
    assert_eq!(Tensor::zeros(DType::F32, &[30_000_000_000_000]).unwrap_err().kind(), ErrorKind::OutOfMemory);
}
