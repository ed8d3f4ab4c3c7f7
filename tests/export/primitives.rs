//! The form of each `prim` op.

use std::collections::HashSet;

use eggfuse::{Model, OnnxOptions};
use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_ir::{Elem, OpKind};

use super::{count, graph_of, operators, reference, round_trip};
use crate::models::{inputs_for, parse, run_model};

/// Ops with attributes, over `%x: tensor<n x 4 x f32>`. Each gives an f32 `%y`.
const BODIES: &[&str] = &[
    "%last, %y = prim.loop %x {count = 3} (%turn: tensor<i64>, %state: tensor<n x 4 x f32>) { \
       %next = prim.add %state, %x  %row = prim.gather %next, %turn {axis = 1}  yield %next, %row }",
    "%go = prim.constant {value = true} : tensor<1 x i1>  %two = prim.constant {value = 2} : tensor<1 x i64> \
     %on, %y = prim.loop %go, %x {count = 9, conditional = true} \
       (%turn: tensor<i64>, %flag: tensor<1 x i1>, %state: tensor<n x 4 x f32>) { \
       %next = prim.add %state, %x  %more = prim.lt %turn, %two  yield %more, %next }",
    "%s = prim.seed  %f = prim.cast %s : tensor<f32>  %m = prim.neg %f  %never = prim.lt %f, %m  %y = prim.select %never, %f, %x",
    "%z = prim.constant {value = 0.0} : tensor<f32>  %c = prim.lt %x, %z  %m = prim.neg %x  %y = prim.select %c, %m, %x",
    "%d = prim.dim {values = [2*n + 1, min(n, 4), max(n, 4), floordiv(n - 5, 2), floordiv(9, n - 3), 7]} \
     : tensor<2 x 3 x i64>  %y = prim.cast %d : tensor<2 x 3 x f32>",
    "%i = prim.iota {size = n + 1}  %y = prim.cast %i : tensor<(n + 1) x f32>",
    "%y = prim.cumsum %x {axis = 0}",
    "%y = prim.log1p %x",
    "%e = prim.exp %x  %y = prim.log1p %e",
    "%t = prim.transpose %x {perm = [1, 0]}  %y = prim.matmul %x, %t",
    "%y = prim.einsum %x, %x {equation = \"...A,bA\"}",
    "%y = prim.reshape %x : tensor<2 x 2 x n x f32>",
    "%b = prim.broadcast %x : tensor<n x n x 4 x f32>  %y = prim.reshape %b : tensor<4 x n x n x f32>",
    "%y = prim.slice %x {axis = 0, start = 1, size = n - 2}",
    "%y = prim.slice %x {axis = 0, start = n - 1, size = n, step = -1}",
    "%y = prim.slice %x {axis = 1, start = 3, size = 2, step = -2}",
    "%y = prim.slice %x {axis = 0, start = min(n, 2) - 1, size = min(n, 2), step = -1}",
    "%y = prim.slice %x {axis = 1, start = -1, size = 0, step = -1}",
    "%y = prim.slice %x {axis = 0, start = n - 2, size = 1, step = -9223372036854775808}",
    "%e = prim.slice %x {axis = 1, start = 0, size = 0}  %i = prim.cast %e : tensor<n x 0 x i8> \
     %m = prim.reduce_min %i {axes = [1]}  %y = prim.cast %m : tensor<n x 1 x f32>",
    "%h = prim.broadcast %x : tensor<1 x 0 x n x 4 x f32>  %y = nn.attention %h, %h, %h {scale = 0.5}",
    "%y = prim.window %x {axis = 0, size = 2, step = 2, dilation = 2}",
    "%y = prim.concat %x, %x {axis = 0}",
    "%u = prim.slice %x {axis = 0, start = 0, size = 1}  %y = prim.update_slice %x, %u {axis = 0, start = n - 2}",
    "%i = prim.constant {value = [-1, 0]} : tensor<2 x i8>  %c = prim.check_index %i {size = n} \
     %y = prim.cast %c : tensor<2 x f32>",
    "%i = prim.constant {value = [2, 0]} : tensor<2 x ui8>  %y = prim.gather %x, %i {axis = 0}",
    "%i = prim.constant {value = [2, 2]} : tensor<2 x i32>  %u = prim.slice %x {axis = 0, start = 0, size = 2} \
     %y = prim.scatter %x, %i, %u {combine = \"max\"}",
    "%f = prim.cast %x : tensor<n x 4 x i1>  %i = prim.nonzero %f {size = 5*n}  %y = prim.cast %i : tensor<5*n x f32>",
    "%z = prim.constant {value = 0.0} : tensor<f32>  %f = prim.lt %x, %z  %w = prim.cast %f : tensor<n x 4 x i64> \
     %c = prim.reduce_sum %w {axes = [0, 1]}  prim.bind %c {symbol = k}  %i = prim.nonzero %f {size = k} \
     %y = prim.cast %i : tensor<k x f32>",
    "%i = prim.argsort %x {descending = true}  %y = prim.cast %i : tensor<n x 4 x f32>",
    "%y, %i = prim.top_k %x {k = 3, smallest = true}",
    "%v, %i = prim.top_k %x {k = 2}  %y = prim.cast %i : tensor<n x 2 x f32>",
    "%y = prim.if {when = floordiv(n, 4)} : tensor<n x 4 x f32> { %e = prim.exp %x  yield %e } { yield %x }",
];

fn function(body: &str) -> String {
    format!("func.func @main(%x: tensor<n x 4 x f32>) {{ {body}  return %y }}")
}

/// `kind` on whole numbers from -9 to 9, in `elem`.
fn applied(kind: OpKind, operands: &str, elem: Elem) -> String {
    let name = kind.name;
    let ty = format!("tensor<n x 4 x {elem}>");
    let shape = if Reduction::of(kind).is_some() { "n x 1" } else { "n x 4" };
    function(&format!(
        "%ten = prim.constant {{value = 10.0}} : tensor<f32>  %s = prim.mul %x, %ten \
         %i = prim.cast %s : tensor<n x 4 x i32>  %a = prim.cast %i : {ty} \
         %b = prim.constant {{value = {}}} : tensor<4 x {elem}> \
         %r = {name} {operands}  %y = prim.cast %r : tensor<{shape} x f32>",
        if elem == Elem::Bool { "[true, false, true, false]" } else { "[1, 2, 3, 2]" }
    ))
}

#[test]
fn arithmetic_survives_in_every_type() {
    for elem in Elem::ALL {
        let unary = Unary::ALL.iter().filter(|op| op.result_elem(elem).is_some()).map(|op| (op.kind(), "%a"));
        let binary =
            Binary::ALL.iter().filter(|op| op.result_elem(elem).is_some()).map(|op| (op.kind(), "%a, %b"));
        let applies = |op: &&Reduction| {
            op.combiner().result_elem(elem).is_some() && (**op != Reduction::Mean || elem.is_float())
        };
        let reductions = Reduction::ALL.iter().filter(applies).map(|op| (op.kind(), "%a {axes = [1]}"));
        for (kind, operands) in unary.chain(binary).chain(reductions) {
            println!("{} of {elem}", kind.name);
            round_trip(&parse(&applied(kind, operands, elem)), &OnnxOptions::new());
        }
    }
}

#[test]
fn every_other_op_survives() {
    for body in BODIES {
        println!("{body}");
        round_trip(&parse(&function(body)), &OnnxOptions::new());
    }
    // Weights and opaque nodes come from files, and have tests of their own.
    let families = [Unary::KINDS, Binary::KINDS, Reduction::KINDS, &[&prim::WEIGHT, &prim::OPAQUE]].concat();
    let written: HashSet<&str> = BODIES.iter().flat_map(|body| body.split(' ')).collect();
    for op in prim::DIALECT.ops().filter(|op| !families.contains(op)) {
        assert!(written.contains(op.name), "{} is not tested", op.name);
    }
}

#[test]
fn an_old_opset_serves_or_names_what_it_lacks() {
    for (body, opset) in BODIES.iter().flat_map(|body| [9, 11, 13].map(|opset| (body, opset))) {
        let module = parse(&function(body));
        let options = OnnxOptions::new().opset(opset);
        match module.to_onnx(&options) {
            Ok(_) => assert_eq!(super::opset_of(&round_trip(&module, &options)), i64::from(opset)),
            Err(error) => {
                assert!(error.to_string().contains(&format!("capped at {opset}")), "{body}: {error}")
            }
        }
    }
}

#[test]
fn reshapes_need_no_shape_where_constants_will_do() {
    for to in ["n x 2 x 2", "4*n", "2 x 2*n", "1 x n x 4"] {
        let module = parse(&function(&format!("%y = prim.reshape %x : tensor<{to} x f32>")));
        assert_eq!(operators(&round_trip(&module, &OnnxOptions::new())), ["Reshape"], "{to}");
    }
}

#[test]
fn a_biased_product_is_a_gemm_with_its_weight_folded() {
    let body = "%w = prim.constant {value = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]} : tensor<2 x 4 x f32> \
                %t = prim.transpose %w {perm = [1, 0]}  %p = prim.matmul %x, %t \
                %b = prim.constant {value = [1.0, 2.0]} : tensor<2 x f32>  %y = prim.add %b, %p";
    let bytes = round_trip(&parse(&function(body)), &OnnxOptions::new());
    assert_eq!(operators(&bytes), ["Gemm"]);
    assert_eq!(graph_of(&bytes).initializer[0].dims, [4, 2]);
}

#[test]
fn a_guard_fails_the_run() {
    let bytes = round_trip(&parse(&function("guard n <= 6  %y = prim.exp %x")), &OnnxOptions::new());
    assert_eq!(count(&bytes, "ConstantOfShape"), 1);
    let export = Model::from_onnx_bytes(bytes, &reference()).unwrap();
    let error = run_model(&export, &inputs_for(&export, 7)).unwrap_err();
    assert!(error.to_string().contains("expect n <= 6"), "{error}");
}

#[test]
fn outputs_may_be_inputs_constants_or_each_other() {
    let text = r#"func.func @main(%x: tensor<n x f32>) -> (tensor<n x f32> {name = "a"}, tensor<n x f32> {name = "b"},
                      tensor<n x f32> {name = "c"}, tensor<f32> {name = "d"}) {
                    %e = prim.exp %x  %k = prim.constant {value = 2.0} : tensor<f32>  return %x, %e, %e, %k }"#;
    let graph = graph_of(&round_trip(&parse(text), &OnnxOptions::new()));
    assert_eq!(Vec::from_iter(graph.output.iter().map(|info| &info.name)), ["a", "b", "c", "d"]);
}

#[test]
fn a_primitive_with_no_node_is_spelled_out_within_an_expansion_too() {
    let text = r#"func.func @main(%x: tensor<n x 4 x f32>) {
                    %y = nn.pointwise_attention %x, %x, %x {scale = 1.0, score = "log1p(abs(s))"}  return %y }"#;
    assert_eq!(count(&round_trip(&parse(text), &OnnxOptions::new()), "Log"), 1);
}

#[test]
fn a_lowered_module_is_refused() {
    let mut module = parse(&function("%y = prim.exp %x"));
    module.run_passes("lower").unwrap();
    assert!(module.to_onnx(&OnnxOptions::new()).unwrap_err().to_string().contains("before lowering"));
}
