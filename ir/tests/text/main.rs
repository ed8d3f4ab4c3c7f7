//! Tests of both syntaxes, on a dialect that allows anything.

mod generic;
mod ordinary;

use eggfuse_ir::{AttrDef, AttrKind, Dialect, Module, OpDef, OperandDef};

const FREE: OpDef = OpDef {
    operands: &[OperandDef::variadic("inputs")],
    attrs: &[AttrDef::optional("any", AttrKind::Any), AttrDef::optional("scale", AttrKind::Float)],
    declares_types: true,
    ..OpDef::DEFAULT
};
static ANY: OpDef = OpDef { name: "t.any", ..FREE };
static ONCE: OpDef = OpDef { name: "t.once", regions: 1, ..FREE };
static TWICE: OpDef = OpDef { name: "t.twice", regions: 2, ..FREE };
static TAKEN: OpDef = OpDef { name: "quant.any", ..FREE };
static SAME: OpDef =
    OpDef { name: "t.same", declares_types: false, infer: |op| Ok(op.operands.into()), ..FREE };
static TEST: Dialect =
    Dialect { name: "t", doc: "", tables: &[&[&ANY, &ONCE, &TWICE, &TAKEN, &SAME]], declare: None };

fn parse(text: &str) -> Module {
    eggfuse_ir::parse(text, "in.mlir", &[&TEST])
        .unwrap_or_else(|error| panic!("{}", error.render("in.mlir", text)))
}

fn refusal(text: &str) -> String {
    eggfuse_ir::parse(text, "in.mlir", &[&TEST]).unwrap_err().to_string()
}
