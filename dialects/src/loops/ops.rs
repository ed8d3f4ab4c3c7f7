//! The `loop` ops other than kernels. What involves more than one op is checked by [`super::Program::verify`].

use eggfuse_ir::{
    Attr, AttrDef, AttrKind, Attrs, Elem, Form, Infer, OpDef, OperandDef, SYMBOL, Trait, Type, Types,
};
use smallvec::smallvec;

use crate::prim::{Reduction, Turns};

pub(super) const EXTENTS: AttrDef = AttrDef::required("extents", AttrKind::Dims);
const OFFSET: AttrDef = AttrDef::optional("offset", AttrKind::Dim);
const STRIDES: AttrDef = AttrDef::required("strides", AttrKind::Dims);
/// One offset and one list of strides for each buffer operand.
pub(super) const OFFSETS: AttrDef = AttrDef::optional("offsets", AttrKind::Dims);
pub(super) const STRIDE_LISTS: AttrDef = AttrDef::required("strides", AttrKind::Any);

const BUFFER: OpDef = OpDef {
    declares_types: true,
    // Two buffers are different memory, however alike they look.
    has_effects: true,
    infer: |op| Ok(smallvec![op.declared(&[Form::Buffer])?.clone()]),
    ..OpDef::DEFAULT
};
const STEP: OpDef = OpDef { has_effects: true, infer: infer_step, ..OpDef::DEFAULT };
pub(super) const KERNEL: OpDef = OpDef { operands: &[OperandDef::variadic("views")], ..STEP };

pub(super) const SCORED_KERNEL: OpDef = OpDef {
    regions: 1,
    infer: |op| match op.regions {
        [(args, yields)] if args == yields && args[..] == [Type::scalar(Elem::F32)] => Ok(smallvec![]),
        _ => Err("expected a region from one f32 to one f32".into()),
    },
    ..KERNEL
};

pub(super) static ALLOC: OpDef = OpDef {
    name: "loop.alloc",
    doc: "A temporary in the arena. `live` is the first and the last step that need it, counting from 0, a \
          `loop.if` or a `loop.for` before the steps in it; a step outside them that uses it extends that. Temporaries that are \
          never live together share memory.",
    attrs: &[AttrDef::optional("live", AttrKind::Indices)],
    infer: |op| {
        if let Some(live) = op.attrs.get("live").and_then(Attr::as_indices)
            && !matches!(live[..], [first, last] if first <= last)
        {
            return Err(format!("expected `live` to be [first, last], found {live:?}"));
        }
        Ok(smallvec![op.declared(&[Form::Buffer, Form::Scratch])?.clone()])
    },
    ..BUFFER
};

pub(super) static GLOBAL: OpDef = OpDef {
    name: "loop.global",
    doc: "A buffer computed from weights alone. The steps that write it run once, at load.",
    ..BUFFER
};

pub(super) static OUTPUT: OpDef =
    OpDef { name: "loop.output", doc: "The caller's memory for one of the function's results.", ..BUFFER };

pub(super) static NEST: OpDef = OpDef {
    name: "loop.nest",
    doc: "Runs its body for every index of `extents`. The last axis runs along a row, and a row's loads come before \
          its stores. With `tile`, tasks of about that many points run in parallel.",
    attrs: &[EXTENTS, AttrDef::optional("tile", AttrKind::Index)],
    regions: 1,
    ..STEP
};

pub(super) static IF: OpDef = OpDef {
    name: "loop.if",
    doc: "Runs the first region if the buffer `condition` holds true, or the dimension `when` is not 0; else the second.",
    operands: &[OperandDef::optional("condition")],
    attrs: &[AttrDef::optional("when", AttrKind::Dim)],
    regions: 2,
    infer: |op| match (op.operands, op.attrs.get("when")) {
        ([], Some(_)) | ([_], None) => infer_step(op),
        _ => Err("expected either a buffer of one i1, or the attribute `when`".into()),
    },
    ..STEP
};

pub(super) static FOR: OpDef = OpDef {
    name: "loop.for",
    doc: "As `prim.loop`. Before each turn it writes the turn's number to `index`. Its region ends with a `loop.yield`, \
          whose buffers it copies to the first `states` of the `carried` buffers, and to a row of each of the rest.",
    operands: &[OperandDef::one("index"), OperandDef::variadic("carried")],
    attrs: &[Turns::ATTRS[0], Turns::ATTRS[1], AttrDef::required("states", AttrKind::Index)],
    regions: 1,
    infer: |op| match op.attrs.index("states") {
        states if states < op.operands.len() && op.regions[0].0.is_empty() => infer_step(op),
        states => {
            Err(format!("expected a buffer for each of {states} states, and a region without arguments"))
        }
    },
    ..STEP
};

pub(super) static YIELD: OpDef = OpDef {
    name: "loop.yield",
    doc: "Names what a `loop.for` takes from one turn.",
    operands: &[OperandDef::variadic("buffers")],
    ..STEP
};

pub(super) static BIND: OpDef = OpDef {
    name: "loop.bind",
    doc: "As `prim.bind`, from a buffer of one i64. It ends a stage: the steps after it are fitted once it has run. \
          No step before it may write an output.",
    operands: &[OperandDef::one("size")],
    attrs: &[SYMBOL.def()],
    traits: &[Trait::Binds],
    ..STEP
};

pub(super) static LOAD: OpDef = OpDef {
    name: "loop.load",
    doc: "Reads an element; a 16-bit float becomes an f32. `index`, from a `prim.check_index`, adds \
          `index * index_stride` to the access.",
    operands: &[OperandDef::one("buffer"), OperandDef::optional("index")],
    attrs: &[OFFSET, STRIDES, AttrDef::optional("index_stride", AttrKind::Dim)],
    infer: |op| match (op.operands.get(1), op.attrs.get("index_stride")) {
        (Some(_), None) | (None, Some(_)) => Err("expected an index and `index_stride` together".into()),
        _ => Ok(smallvec![Type::scalar(op.buffer(0)?.elem().widened())]),
    },
    ..OpDef::DEFAULT
};

pub(super) static STORE: OpDef = OpDef {
    name: "loop.store",
    doc: "Writes an element; an f32 rounds to a 16-bit float. With a last stride of 0 it writes once for each row.",
    operands: &[OperandDef::one("value"), OperandDef::one("buffer")],
    attrs: &[OFFSET, STRIDES],
    infer: |op| expect_scalar(&op.operands[0], op.buffer(1)?.elem().widened()).map(|_| smallvec![]),
    ..STEP
};

pub(super) static INDEX: OpDef = OpDef {
    name: "loop.index",
    doc: "The i64 `offset + strides[0] i0 + ...` itself.",
    attrs: &[OFFSET, STRIDES],
    infer: |_| Ok(smallvec![Type::scalar(Elem::I64)]),
    ..OpDef::DEFAULT
};

pub(super) static REDUCE: OpDef = OpDef {
    name: "loop.reduce",
    doc: "Combines `x` over the row, in any order. The result is the same for the whole row.",
    operands: &[OperandDef::one("x")],
    attrs: &[AttrDef::required("kind", AttrKind::OneOf(&["sum", "prod", "max", "min"]))],
    infer: |op| {
        let x = &op.operands[0];
        reduction(op.attrs)
            .combiner()
            .result_elem(x.elem())
            .ok_or_else(|| format!("does not apply to {x}"))?;
        expect_scalar(x, x.elem())
    },
    ..OpDef::DEFAULT
};

pub(super) static ROUND: OpDef = OpDef {
    name: "loop.round",
    doc: "The f32 nearest to `x` that the 16-bit float type `to` can hold.",
    operands: &[OperandDef::one("x")],
    attrs: &[AttrDef::required("to", AttrKind::OneOf(&["f16", "bf16"]))],
    infer: |op| expect_scalar(&op.operands[0], Elem::F32),
    ..OpDef::DEFAULT
};

pub(super) fn reduction_name(reduction: Reduction) -> &'static str {
    reduction.kind().mnemonic().trim_start_matches("reduce_")
}

pub(super) fn reduction(attrs: &Attrs) -> Reduction {
    let named = |reduction: &Reduction| reduction_name(*reduction) == attrs.str("kind");
    Reduction::ALL.iter().copied().find(named).expect("the attribute is one of the names")
}

fn expect_scalar(ty: &Type, elem: Elem) -> Result<Types, String> {
    if *ty == Type::scalar(elem) {
        Ok(smallvec![ty.clone()])
    } else {
        Err(format!("expected {elem}, found {ty}"))
    }
}

/// A step has no results. Its regions yield nothing, and their arguments are accumulators.
fn infer_step(op: &Infer<'_>) -> Result<Types, String> {
    let fits = |(args, yields): &(Types, Types)| {
        yields.is_empty() && args.iter().all(|arg| [Elem::F32, Elem::I32].map(Type::scalar).contains(arg))
    };
    if op.regions.iter().all(fits) {
        return Ok(smallvec![]);
    }
    Err("expected regions that yield nothing, and whose arguments are f32 or i32".into())
}
