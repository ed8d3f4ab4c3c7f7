//! Ops with two results, and composites made of composites, through the evaluator and the passes.

use eggfuse_dialects::prim::{Binary, Prim};
use eggfuse_dialects::{nn, prim, reference};
use eggfuse_ir::{Attrs, Dialect, Elem, Function, NoWeights, OpDef, OperandDef, Semantics, Tensor};
use eggfuse_passes::{FusionOptions, canonicalize, cse, fold_constants, fuse};
use smallvec::smallvec;

const PAIR: OpDef = OpDef {
    operands: &[OperandDef::one("x")],
    infer: |op| Ok(smallvec![op.tensor(0)?.clone(); 2]),
    ..OpDef::DEFAULT
};

static PARTS: OpDef = OpDef {
    name: "test.parts",
    doc: "The positive and the negative part.",
    semantics: Semantics::Eval(|op, out| {
        for (out, part) in out.iter_mut().zip([Binary::Max, Binary::Min]) {
            (0..out.len()).for_each(|at| out.set(at, part.apply(op.operands[0].get(at), 0.0.into())));
        }
        Ok(())
    }),
    ..PAIR
};

static GATES: OpDef = OpDef {
    name: "test.gates",
    doc: "SiLU of the positive part, and the opposite of the negative one.",
    semantics: Semantics::Means(|b, operands, _| {
        let parts = b.build(&PARTS, operands, Attrs::default(), &[], &[])?;
        let parts = b.function[parts].results.clone();
        Ok(smallvec![b.op(&nn::SILU, &parts[..1], Attrs::default())?, b.neg(parts[1])?])
    }),
    ..PAIR
};

static TEST: Dialect = Dialect { name: "test", doc: "", tables: &[&[&PARTS, &GATES]], declare: None };

const TEXT: &str = "
func @main(%x: tensor<2 x f32>) {
  %c = prim.constant {value = [3.0, -4.0]} : tensor<2 x f32>
  %high, %low = test.parts %c
  %s = prim.sigmoid %x
  %y = prim.mul %x, %s
  %a, %b = test.parts %y
  %a2, %b2 = test.parts %y
  %t = prim.sigmoid %b2
  %z = prim.mul %b, %t
  %g, %h = test.gates %x
  return %high, %low, %a, %a2, %z, %g, %h
}";

fn parsed() -> Function {
    eggfuse_ir::parse(TEXT, "test", &[&prim::DIALECT, &TEST]).unwrap().functions.remove(0)
}

fn outputs(function: &Function) -> Vec<Vec<i64>> {
    function.verify().unwrap();
    let x = Tensor::from_values(Elem::F32, &[2], &[1.0, -2.0]).unwrap();
    let thousandths = |y: &Tensor| y.iter().map(|y| (y.to_f64() * 1e3).round() as i64).collect();
    reference::run(function, &[x], &NoWeights).unwrap().iter().map(thousandths).collect()
}

fn count(function: &Function, kind: &'static OpDef) -> usize {
    function.all_ops().filter(|op| op.is(kind)).count()
}

const EXPECTED: [[i64; 2]; 7] = [[3000, 0], [0, -4000], [731, 0], [731, 0], [0, -105], [731, 0], [0, 2000]];

#[test]
fn each_result_is_evaluated_folded_merged_and_fused_around() {
    let mut function = parsed();
    assert_eq!(outputs(&function), EXPECTED);
    for pass in [canonicalize, fold_constants, cse] {
        pass(&mut function).unwrap();
    }
    fuse(&mut function, &FusionOptions::default()).unwrap();
    assert_eq!([&PARTS, &nn::SILU].map(|kind| count(&function, kind)), [1, 2]);
    assert_eq!(outputs(&function), EXPECTED);
}

#[test]
fn a_composite_expands_through_the_composites_that_it_uses() {
    for keeps_silu in [false, true] {
        let mut function = parsed();
        function.sweep(|b, op| b.expand(op, &|_, op| keeps_silu && op.is(&nn::SILU))).unwrap();
        assert_eq!([&GATES, &nn::SILU].map(|kind| count(&function, kind)), [0, usize::from(keeps_silu)]);
        assert_eq!(outputs(&function), EXPECTED);
    }
}
