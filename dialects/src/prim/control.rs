//! Ops that rewrites do not cross: branches, sizes that a run finds, and nodes that eggfuse does not understand.

use eggfuse_ir::{
    AttrDef, AttrKind, Attrs, Elem, Form, Infer, OpDef, OperandDef, SYMBOL, Trait, Type, Types,
};

pub static IF: OpDef = OpDef {
    name: "prim.if",
    doc: "What the first region yields if the condition holds, else the second. The condition is a one-element i1 \
          operand, or else that the dimension `when` is not 0. Only under `when` may the branches' shapes differ.",
    operands: &[OperandDef::optional("condition")],
    attrs: &[AttrDef::optional("when", AttrKind::Dim)],
    regions: 2,
    declares_types: true,
    infer: infer_if,
    ..OpDef::DEFAULT
};

pub static BIND: OpDef = OpDef {
    name: "prim.bind",
    doc: "Gives a new `symbol` the value of one i64, so that the ops after it may have sizes that depend on data.",
    operands: &[OperandDef::one("size")],
    attrs: &[SYMBOL.def()],
    has_effects: true,
    traits: &[Trait::Binds],
    infer: |op| match op.tensor(0)? {
        size if size.elem() == Elem::I64 && size.element_count() == 1 => Ok(Types::new()),
        other => Err(format!("expected one i64, found {other}")),
    },
    ..OpDef::DEFAULT
};

pub static OPAQUE: OpDef = OpDef {
    name: "prim.opaque",
    doc: "An imported node that eggfuse does not know. It can be exported again but not run. `node` is its \
          encoding, and `names` are the operands' names in it, those that its subgraphs capture included. If \
          `guessed`, the results' shapes are only what the model declares, and an export checks them.",
    operands: &[OperandDef::variadic("operands")],
    attrs: &[
        AttrDef::required("op_type", AttrKind::Str),
        AttrDef::required("domain", AttrKind::Str),
        AttrDef::required("opset", AttrKind::Int),
        AttrDef::required("node", AttrKind::Bytes),
        AttrDef::required("names", AttrKind::Any),
        AttrDef::optional("guessed", AttrKind::Bool),
    ],
    declares_types: true,
    has_effects: true,
    ..OpDef::DEFAULT
};

fn infer_if(op: &Infer<'_>) -> Result<Types, String> {
    let by_dimension = match (op.operands, op.attrs.get("when")) {
        ([], Some(_)) => true,
        ([condition], None) if condition.elem() == Elem::Bool && op.tensor(0)?.element_count() == 1 => false,
        _ => return Err("expected either one i1 element as the condition, or the attribute `when`".into()),
    };
    let fits = |(found, declared): (&Type, &Type)| {
        let outline = |ty: &Type| (ty.form(), ty.elem(), ty.rank());
        let is_unknown = matches!(declared.form(), Form::Unranked | Form::Opaque);
        found == declared || is_unknown || (by_dimension && outline(found) == outline(declared))
    };
    for (args, yields) in op.regions {
        if !args.is_empty() {
            return Err("expected branches without arguments".into());
        }
        if yields.len() != op.declared.len() || !yields.iter().zip(op.declared).all(fits) {
            return Err(format!("expected each branch to yield {:?}, found {yields:?}", op.declared));
        }
    }
    Ok(op.declared.into())
}

/// Why a `prim.opaque` stops a run.
pub fn cannot_run(attrs: &Attrs) -> String {
    let (op_type, opset) = (attrs.str("op_type"), attrs.int("opset"));
    match attrs.str("domain") {
        "" => format!("unsupported operator {op_type} (opset {opset})"),
        domain => format!("unsupported operator {op_type} (domain {domain}, opset {opset})"),
    }
}
