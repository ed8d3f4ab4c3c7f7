//! An error's kind says what is at fault, on every back end.

use eggfuse::{Backend, Error, ErrorKind, Model, Options, Tensor};

use crate::models::{BACKENDS, parse, run_model};

/// What goes wrong with `body`, given `%x` of 3 floats and `%i` holding 7.
fn kinds(body: &str) -> [ErrorKind; 3] {
    let text = format!("func @main(%x: tensor<n x f32>, %i: tensor<1 x i64>) {{ {body}  return %y }}");
    let inputs =
        [("x", Tensor::new(&[3], &[1f32, 2.0, 3.0]).unwrap()), ("i", Tensor::new(&[1], &[7i64]).unwrap())];
    BACKENDS.map(|backend| {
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
#[cfg(target_os = "linux")]
fn neither_is_at_fault_when_memory_runs_out() {
    // A thousand outputs of 48 GiB each. Loops know that before they start.
    let sines: String = (0..1000).map(|at| format!("%v{} = prim.sin %v{at}\n", at + 1)).collect();
    let outputs: Vec<_> = (1..=1000).map(|at| format!("%v{at}")).collect();
    let module = parse(&format!(
        "func @main(%x: tensor<n x 1 x 1 x f32>) {{
           %v0 = prim.broadcast %x : tensor<n x 65536 x 65536 x f32>  {sines}  return {} }}",
        outputs.join(", ")
    ));
    let inputs = [("x", Tensor::new(&[3, 1, 1], &[1f32, 2.0, 3.0]).unwrap())];
    for backend in [Backend::Native, Backend::Interp] {
        let model = Model::from_module(&module, &Options::new().backend(backend)).unwrap();
        assert_eq!(run_model(&model, &inputs).unwrap_err().kind(), ErrorKind::OutOfMemory, "{backend}");
    }
    // The reference asks for one tensor at a time, and none is sure to be too large for this machine.
    let refusal = eggfuse_ir::allocate_bytes(1 << 60).unwrap_err();
    assert_eq!(Error::from(refusal).kind(), ErrorKind::OutOfMemory);
    // The largest tensor there is. Its pages are never touched, if a machine does grant them.
    if let Err(refusal) = eggfuse_ir::Tensor::build(eggfuse_ir::Elem::U8, &[1 << 36], |_| Ok(())) {
        assert_eq!(Error::from(refusal).kind(), ErrorKind::OutOfMemory);
    }
}
