//! The declarations of the `loop` ops. What involves more than one op is checked by [`super::Program::read`].

use eggfuse_ir::{
    Attr, AttrDef, AttrKind, Attrs, Elem, Form, Infer, OpDef, OpKind, OperandDef, Semantics, Type, Types,
};
use smallvec::smallvec;

use super::{MAX_BATCH_RANK, MAX_MATMUL_SIDES};
use crate::nn::Attention;
use crate::prim::{self, Reduction};

const EXTENTS: AttrDef = AttrDef::required("extents", AttrKind::Dims);
const OFFSET: AttrDef = AttrDef::optional("offset", AttrKind::Dim);
const STRIDES: AttrDef = AttrDef::required("strides", AttrKind::Dims);
/// One offset and one list of strides for each buffer operand.
const OFFSETS: AttrDef = AttrDef::optional("offsets", AttrKind::Dims);
const STRIDE_LISTS: AttrDef = AttrDef::required("strides", AttrKind::Any);

const BUFFER: OpDef = OpDef {
    declares_types: true,
    // Two buffers are different memory, however alike they look.
    has_effects: true,
    infer: |op| Ok(smallvec![op.declared(&[Form::Buffer])?.clone()]),
    ..OpDef::DEFAULT
};
const STEP: OpDef = OpDef { has_effects: true, ..OpDef::DEFAULT };

pub(super) static ALLOC: OpDef = OpDef {
    name: "loop.alloc",
    doc: "A temporary in the arena. `live` is the first and the last step that need it, counting from 0, a \
          `loop.if` before its arms. Temporaries that are never live together share memory.",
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
    infer: |op| {
        expect_rank(op, 1, eggfuse_ir::MAX_RANK + 1)?;
        expect_regions(op, 0)
    },
    ..STEP
};

pub(super) static MATMUL: OpDef = OpDef {
    name: "loop.matmul",
    doc: "Multiplies `lhs: [batch.., m, depth]` by each `rhs: [batch.., depth, n]` in f32. Its body runs over \
          `extents = [batch.., m, n]` with one product for each `rhs`. A last operand of type `scratch` is for packing.",
    operands: &[OperandDef::one("lhs"), OperandDef::one("rhs"), OperandDef::variadic("more")],
    attrs: &[EXTENTS, AttrDef::required("depth", AttrKind::Dim), OFFSETS, STRIDE_LISTS],
    regions: 1,
    infer: |op| {
        let buffers = expect_views(op, expect_rank(op, 2, MAX_BATCH_RANK + 2)?)?;
        if let Some(other) = buffers.iter().find(|ty| ty.elem().widened() != Elem::F32) {
            return Err(format!("expected buffers of f32, f16 or bf16, found {other}"));
        }
        if !(2..=MAX_MATMUL_SIDES + 1).contains(&buffers.len()) {
            return Err(format!("expected 1 to {MAX_MATMUL_SIDES} right-hand sides"));
        }
        expect_regions(op, buffers.len() - 1)
    },
    ..STEP
};

pub(super) static ATTENTION: OpDef = OpDef {
    name: "loop.attention",
    doc: "`nn.attention` in blocks, over `extents = [batch.., S, T, D, E]`. After `v` may come the bias, `keep` and \
          `scratch`. Each operand's last stride is 1.",
    operands: &[
        OperandDef::one("result"),
        OperandDef::one("q"),
        OperandDef::one("k"),
        OperandDef::one("v"),
        OperandDef::variadic("more"),
    ],
    attrs: &[EXTENTS, OFFSETS, STRIDE_LISTS, Attention::SCALE, Attention::CAUSAL, Attention::ZERO_ROWS],
    infer: |op| {
        let buffers = expect_views(op, expect_rank(op, 4, MAX_BATCH_RANK + 4)? - 2)?;
        let elems = [Elem::F32, Elem::F32, Elem::F32, Elem::F32, Elem::F32, Elem::Bool];
        if !(4..=6).contains(&buffers.len()) || buffers.iter().zip(elems).any(|(ty, elem)| ty.elem() != elem)
        {
            return Err(format!(
                "expected four or five buffers of f32, then perhaps one of i1, found {buffers:?}"
            ));
        }
        Ok(smallvec![])
    },
    ..STEP
};

pub(super) static CALL: OpDef = OpDef {
    name: "loop.call",
    doc: "Computes the primitive `op` from whole buffers into `result`. `attrs` lists its attributes as name, value, ...",
    operands: &[OperandDef::one("result"), OperandDef::variadic("operands")],
    attrs: &[AttrDef::required("op", AttrKind::Str), AttrDef::optional("attrs", AttrKind::Any)],
    infer: |op| {
        let (kind, attrs) = callee(op.attrs)?;
        let tensors = (0..op.operands.len()).map(|at| Ok(op.buffer(at)?.with_form(Form::Tensor)));
        let tensors = tensors.collect::<Result<Types, String>>()?;
        let (result, operands) = tensors.split_at(1);
        let inferred =
            kind.result_types(&Infer { operands, attrs: &attrs, declared: result, regions: &[] })?;
        if inferred[..] != *result {
            return Err(format!("expected a buffer for {inferred:?}, found {}", op.operands[0]));
        }
        Ok(smallvec![])
    },
    ..STEP
};

pub(super) static IF: OpDef = OpDef {
    name: "loop.if",
    doc: "Runs the first region if the buffer `condition` holds true, or the dimension `when` is not 0; else the second.",
    operands: &[OperandDef::optional("condition")],
    attrs: &[AttrDef::optional("when", AttrKind::Dim)],
    regions: 2,
    infer: |op| match (op.operands, op.attrs.get("when")) {
        ([], Some(_)) => expect_regions(op, 0),
        ([flag], None) if flag.elem() == Elem::Bool && op.buffer(0)?.element_count() == 1 => {
            expect_regions(op, 0)
        }
        _ => Err("expected either a buffer of one i1, or the attribute `when`".into()),
    },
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

/// The primitive that a `loop.call` names, and its attributes.
pub(super) fn callee(attrs: &Attrs) -> Result<(OpKind, Attrs), String> {
    let name = attrs.str("op");
    let kind =
        prim::DIALECT.ops().find(|kind| kind.name == name && matches!(kind.semantics, Semantics::Eval(_)));
    let kind = kind.ok_or_else(|| format!("expected the name of a primitive, found {name:?}"))?;
    let list = attrs.get("attrs").map_or(Some(&[][..]), Attr::as_list);
    let entry = |pair: &[Attr]| {
        let def = kind.attrs.iter().find(|def| Some(def.name) == pair[0].as_str())?;
        Some((def.name, pair.get(1)?.clone()))
    };
    match list.and_then(|list| list.chunks(2).map(entry).collect()) {
        Some(attrs) => Ok((kind, attrs)),
        None => Err(format!("expected `attrs` to list attributes of {name} as name, value, ...")),
    }
}

fn expect_scalar(ty: &Type, elem: Elem) -> Result<Types, String> {
    if *ty == Type::scalar(elem) {
        Ok(smallvec![ty.clone()])
    } else {
        Err(format!("expected {elem}, found {ty}"))
    }
}

fn expect_rank(op: &Infer<'_>, least: usize, most: usize) -> Result<usize, String> {
    let rank = op.attrs.dims("extents").len();
    if (least..=most).contains(&rank) {
        Ok(rank)
    } else {
        Err(format!("expected {least} to {most} extents, found {rank}"))
    }
}

fn expect_regions(op: &Infer<'_>, arguments: usize) -> Result<Types, String> {
    let fits = |(args, yields): &(Types, Types)| {
        yields.is_empty() && *args == Types::from_elem(Type::scalar(Elem::F32), arguments)
    };
    if op.regions.iter().all(fits) {
        return Ok(smallvec![]);
    }
    Err(format!("expected regions with {arguments} f32 arguments that yield nothing"))
}

/// The operands before a kernel's scratch: buffers, each with an offset and `rank` strides.
fn expect_views<'a>(op: &Infer<'a>, rank: usize) -> Result<&'a [Type], String> {
    let buffers = op.operands.strip_suffix(&[Type::scratch()]).unwrap_or(op.operands);
    (0..buffers.len()).try_for_each(|at| op.buffer(at).map(drop))?;
    let has_rank = |strides: &Attr| strides.as_dims().is_some_and(|strides| strides.len() == rank);
    let strides = op.attrs.get("strides").and_then(Attr::as_list).filter(|lists| lists.iter().all(has_rank));
    let offsets = op.attrs.get("offsets").and_then(Attr::as_list).map_or(buffers.len(), <[Attr]>::len);
    if strides.map(<[Attr]>::len) != Some(buffers.len()) || offsets != buffers.len() {
        return Err(format!(
            "expected an offset and a list of {rank} strides for each of {} buffers",
            buffers.len()
        ));
    }
    Ok(buffers)
}
