//! The builder, the walk over ops, and passes of one's own.

use eggfuse::ir::{Attribute, Builder, Module, Pass, Size, Value};
use eggfuse::{DType, Options, Result};

const TWICE_NEGATED: &str = "func @main(%x: tensor<n x f32>, %c: tensor<i1>) {
  %y = prim.if %c : tensor<n x f32> { %a = prim.neg %x %b = prim.neg %a yield %b } { yield %x }
  %s = prim.reduce_sum %y {axes = [0]}
  return %s
}";

fn vector(builder: &mut Builder) -> Value {
    builder.input("x", DType::F32, &[Size::symbol("n")]).unwrap()
}

#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: Result<T>, message: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn a_mistake_is_reported_where_it_is_made() {
    let (mut b, mut other) = (Builder::new(), Builder::new());
    let (x, stranger) = (vector(&mut b), vector(&mut other));
    b.locate("net.rs", 3, 9);
    fails(b.op("prim.ecp", &[&x], &[]), "net.rs:3:9: unknown op `prim.ecp`; did you mean `prim.exp`?");
    fails(b.op("prim.add", &[&x], &[]), "prim.add: expected");
    fails(b.op("prim.add", &[&x, &stranger], &[]), "one from elsewhere");
    fails(b.op("prim.reduce_sum", &[&x], &[("axis", 0.into())]), "did you mean `axes`?");
    fails(b.op("prim.reduce_sum", &[&x], &[("axes", [1].into())]), "prim.reduce_sum");
    fails(b.op("prim.reshape", &[&x], &[]), "prim.reshape");
    fails(b.op("prim.top_k", &[&x], &[("k", 1.into())]), "expected one result, found 2");
    fails(b.op_with_types("prim.exp", &[&x], &[], &[(DType::F64, &x.shape())]), "found [tensor<n x f64>]");
    let unbound = b.op("prim.iota", &[], &[("size", Size::symbol("m").into())]).unwrap();
    fails(b.finish(&[("y", &unbound)]), "no parameter binds the symbol m");
}

#[test]
fn a_walk_shows_how_ops_are_joined() {
    let ops = Vec::from_iter(Module::parse(TWICE_NEGATED).unwrap().ops());
    let named = |name: &str| ops.iter().find(|op| op.name() == name).unwrap();
    let sum = named("prim.reduce_sum");
    assert_eq!((ops.len(), sum.operands()), (4, named("prim.if").results()));
    assert_eq!((sum.attribute("axes"), sum.attribute("axis")), (Some(Attribute::from([0])), None));
    assert_eq!((sum.location(), sum.results()[0].shape()), ("<text>:3:8".into(), vec![1.into()]));
}

#[test]
fn a_pass_sees_producers_and_reaches_into_regions() {
    let cancel = Pass::new("cancel", |op, builder| {
        let inner = op.operands().first().and_then(|x| builder.producer(x));
        Ok(inner
            .filter(|inner| [op.name(), inner.name()] == ["prim.neg"; 2])
            .map(|inner| inner.operands().into()))
    });
    let mut module = Module::parse(TWICE_NEGATED).unwrap();
    fails(
        module.run_passes_among("dce", &Options::new(), std::slice::from_ref(&cancel)),
        "does not name `cancel`",
    );
    module.run_passes_among("cancel,dce", &Options::new(), &[cancel]).unwrap();
    assert!(module.ops().all(|op| op.name() != "prim.neg"), "{module}");
}

#[test]
fn a_pass_that_changes_a_type_leaves_the_module_as_it_was() {
    let skip = Pass::new("skip", |op, _| Ok((op.name() == "prim.reduce_sum").then(|| op.operands().into())));
    let mut module = Module::parse(TWICE_NEGATED).unwrap();
    let before = module.to_string();
    fails(
        module.run_passes_among("skip", &Options::new(), &[skip]),
        "3:8: skip: expected [tensor<1 x f32>] in place of",
    );
    assert_eq!(module.to_string(), before);
}
