//! Every integer op and every cast, on all the values at which a type ends or a conversion changes its way.

use std::fmt::Write;

use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::{Elem, Scalar, Tensor};
use eggfuse_runtime::{Engine, Isa};

use super::{assert_same, compile, has_jit, machine, native_machines, run};

pub(crate) fn edge_values(elem: Elem) -> Vec<Scalar> {
    let powers = [0, 1, 7, 8, 15, 16, 24, 31, 32, 51, 52, 53, 62, 63, 64].map(|bits| 1i128 << bits);
    let mut values: Vec<Scalar> = if elem.is_float() {
        let around = |power| [(power as f32).next_down(), power as f32, (power as f32).next_up()];
        let special = [0.0, 0.5, 2.5, 255.5, 1e-40, 7e4, 5e9, 3e38, f32::INFINITY, f32::NAN];
        let magnitudes = powers.into_iter().flat_map(around).chain(special);
        magnitudes.flat_map(|x| [x, -x]).map(|x| Scalar::Float(x.into())).collect()
    } else {
        // Half way between two floats, and next to that, where rounding twice goes wrong.
        let ties = |power: i128| [power, power + (power >> 24), power + 3 * (power >> 24)];
        let magnitudes = powers.into_iter().flat_map(ties).flat_map(|n| [n - 1, n, n + 1]);
        magnitudes.flat_map(|n| [n, -n]).map(|n| elem.convert(Scalar::Int(n))).collect()
    };
    values.sort_by_key(|value| (value.to_i64(), value.to_f64().to_bits()));
    values.dedup_by_key(|value| (value.to_i64(), value.to_f64().to_bits()));
    values
}

/// Runs `ops`, which may read `%a` for each of `rows` and `%b` for each edge value, and compares all results.
fn check(elem: Elem, rows: &[Scalar], ops: impl Iterator<Item = (String, Elem)>) {
    let columns = edge_values(elem);
    let (m, n, held) = (rows.len(), columns.len(), elem.widened());
    let (mut buffers, mut body, mut types, mut outputs) =
        (String::new(), String::new(), Vec::new(), Vec::new());
    for (index, (op, result)) in ops.enumerate() {
        types.push(format!("buffer<{m} x {n} x {result}>"));
        outputs.push(Tensor::from_fn(result, &[m, n], |_| 0).unwrap());
        writeln!(buffers, "%out{index} = loop.output : {}", types[index]).unwrap();
        writeln!(body, "%{index} = {op} : {}", result.widened()).unwrap();
        writeln!(body, "loop.store %{index}, %out{index} {{strides = [{n}, 1]}}").unwrap();
    }
    let names: Vec<String> = (0..types.len()).map(|index| format!("%out{index}")).collect();
    let text = format!(
        "func.func @main(%rows: buffer<{m} x {elem}>, %columns: buffer<{n} x {elem}>) -> ({}) {{
           {buffers}
           loop.nest {{extents = [{m}, {n}]}} {{
             %a = loop.load %rows {{strides = [1, 0]}} : {held}
             %b = loop.load %columns {{strides = [0, 1]}} : {held}
             {body}
           }}
           return {}
         }}",
        types.join(", "),
        names.join(", "),
    );
    assert!(Isa::available().all(|isa| compile(&text, isa).machine_code().is_some() == has_jit(isa)));
    let inputs =
        [rows, &columns].map(|values| Tensor::from_fn(elem, &[values.len()], |at| values[at]).unwrap());
    let expected = run(&machine(Engine::Interpreter, Isa::Scalar, 1), &text, &inputs, &outputs).unwrap();
    for machine in native_machines(1) {
        let got = run(&machine, &text, &inputs, &outputs).unwrap();
        assert_same(&got, &expected, || format!("on {}:\n{text}", machine.cpu().isa));
    }
}

#[test]
fn integer_ops_are_exact_on_every_pair_of_edge_values() {
    for elem in Elem::ALL.into_iter().filter(|elem| elem.is_integer()) {
        let unary = Unary::ALL.iter().map(|op| (format!("{} %b", op.kind().name), op.result_elem(elem)));
        let binary =
            Binary::ALL.iter().map(|op| (format!("{} %a, %b", op.kind().name), op.result_elem(elem)));
        check(elem, &edge_values(elem), unary.chain(binary).filter_map(|(op, result)| Some((op, result?))));
    }
}

#[test]
fn casts_are_exact_on_every_edge_value() {
    let elems = || Elem::ALL.into_iter().filter(|&elem| elem != Elem::F64);
    for from in elems() {
        check(from, &[0.into()], elems().map(|to| ("prim.cast %b".to_owned(), to)));
    }
}
