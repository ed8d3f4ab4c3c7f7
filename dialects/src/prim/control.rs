//! Ops that rewrites do not cross: branches, loops, chance, sizes that a run finds, and nodes that eggfuse does not understand.

use std::hash::{BuildHasher, RandomState};

use eggfuse_ir::{
    AttrDef, AttrKind, Attrs, Diagnostic, Dim, Elem, Form, Infer, OpDef, OperandDef, SYMBOL, Semantics,
    Trait, Type, Types, attributes,
};
use smallvec::smallvec;

attributes! { pub struct Turns { count: Dim, conditional: bool } }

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

pub static LOOP: OpDef = OpDef {
    name: "prim.loop",
    doc: "Runs its region `count` times, on the turn's number as an i64 and on the states, which start as the operands. \
          The region yields the next states, and then any rows. The results are the last states, and each row stacked \
          along a new first axis. If `conditional`, there are no rows, and it stops once the first state is false.",
    operands: &[OperandDef::variadic("states")],
    attrs: Turns::ATTRS,
    regions: 1,
    infer: infer_loop,
    ..OpDef::DEFAULT
};

pub static SEED: OpDef = OpDef {
    name: "prim.seed",
    doc: "A ui64 that differs each time it runs. It is the only source of chance.",
    has_effects: true,
    infer: |_| Ok(smallvec![Type::tensor(Elem::U64, [Dim::ONE; 0])]),
    semantics: Semantics::Eval(|_, out| {
        // A forked child would otherwise repeat its parent's.
        out[0].data.copy_from_slice(&RandomState::new().hash_one(std::process::id()).to_le_bytes());
        Ok(())
    }),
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

fn infer_loop(op: &Infer<'_>) -> Result<Types, String> {
    let (states, Turns { count, conditional }, (args, yields)) =
        (op.tensors()?, Turns::of(op.attrs), &op.regions[0]);
    if args.split_first() != Some((&Type::tensor(Elem::I64, [Dim::ONE; 0]), states)) {
        return Err(format!("expected a region that takes a tensor<i64> and {states:?}, found {args:?}"));
    }
    let rows = yields.strip_prefix(states).filter(|rows| rows.iter().all(Type::is_tensor));
    let rows =
        rows.ok_or_else(|| format!("expected the region to yield {states:?} and tensors, found {yields:?}"))?;
    let is_flag = |ty: &Type| ty.elem() == Elem::Bool && ty.element_count() == 1;
    if conditional && !(states.first().is_some_and(is_flag) && rows.is_empty()) {
        return Err("expected a conditional loop to have one i1 as its first state, and no rows".into());
    }
    if count.is_below(&Dim::ZERO) || yields.is_empty() {
        return Err(format!(
            "expected a count of 0 or more and something to yield, found {count} and {yields:?}"
        ));
    }
    let stack = |row: &Type| row.with_shape([&count].into_iter().chain(row.shape()));
    Ok(states.iter().cloned().chain(rows.iter().map(stack)).collect())
}

/// Why a `prim.opaque` stops a run.
pub fn cannot_run(attrs: &Attrs) -> Diagnostic {
    let (op_type, opset) = (attrs.str("op_type"), attrs.int("opset"));
    Diagnostic::unsupported(match attrs.str("domain") {
        "" => format!("unsupported operator {op_type} (opset {opset})"),
        domain => format!("unsupported operator {op_type} (domain {domain}, opset {opset})"),
    })
}
