//! Ops in which data says where to read or write.

use eggfuse_ir::{
    AXIS, AttrDef, AttrKind, Elem, Eval, Indexing, Infer, OpDef, OperandDef, Read, Scalar, Semantics,
    TensorMut, TensorRef, Type, Types, operands,
};
use smallvec::smallvec;

use super::elementwise::broadcast_type;
use super::{Binary, SIZE};
use crate::shapes::{expect_axis, split_at_axis};

operands! { struct Scatter { x, indices, updates } }

pub static CHECK_INDEX: OpDef = OpDef {
    name: "prim.check_index",
    doc: "Each index as an i64 in `0..size`, counting a negative one from the end. One out of range is an error.",
    operands: &[OperandDef::one("indices")],
    attrs: &[SIZE.def()],
    infer: |op| expect_indices(&op.operands[0]).and_then(|()| broadcast_type(op, Elem::I64)),
    indexing: Indexing::broadcast,
    cost: 2,
    semantics: Semantics::Eval(|op, out| {
        let size = op.bindings.size(&SIZE.of(op.attrs))?;
        for index in 0..out[0].len() {
            out[0].set(index, (check_index(op.operands[0].get(index), size)? as i64).into());
        }
        Ok(())
    }),
    ..OpDef::DEFAULT
};

pub static GATHER: OpDef = OpDef {
    name: "prim.gather",
    doc: "NumPy's `take`: the shape of `indices` replaces `axis`. Indices are read as by `prim.check_index`.",
    operands: &[OperandDef::one("x"), OperandDef::one("indices")],
    attrs: &[AXIS.def()],
    infer: |op| {
        let (x, indices, axis) = (op.tensor(0)?, op.tensor(1)?, AXIS.of(op.attrs));
        expect_axis(x, axis)?;
        expect_indices(indices)?;
        Ok(smallvec![x.with_shape([&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat())])
    },
    indexing: |op| {
        let axis = AXIS.of(op.attrs);
        let map =
            Indexing::broadcast(op).reading(0, 0..axis, Read::Follows).reading(0, [axis], |_| Read::Unknown);
        map.reading(1, 0..op.operands[1].rank(), |own| Read::Follows(axis + own))
    },
    semantics: Semantics::Eval(|op, out| {
        let (x, indices) = (op.operands[0], op.operands[1]);
        let (_, length, inner) = split_at_axis(x.sizes, AXIS.of(op.attrs));
        let run = inner * x.elem.bytes();
        for (at, target) in out[0].data.chunks_exact_mut(run.max(1)).enumerate() {
            let index = check_index(indices.get(at % indices.len()), length)?;
            target.copy_from_slice(&x.data[(at / indices.len() * length + index) * run..][..run]);
        }
        Ok(())
    }),
    ..OpDef::DEFAULT
};

pub static SCATTER: OpDef = OpDef {
    name: "prim.scatter",
    doc: "`x` with `updates[i]` written to `x[indices[i]]`, in order, or combined with it by `combine`.",
    operands: Scatter::OPERANDS,
    attrs: &[AttrDef::optional("combine", AttrKind::OneOf(&["add", "mul", "max", "min"]))],
    infer: infer_scatter,
    indexing: |op| {
        Indexing::along(op, 0).reading(1, [0], |_| Read::Unknown).reading(2, [0], |_| Read::Unknown)
    },
    cost: 1,
    semantics: Semantics::Eval(|op, out| Ok(eval_scatter(op, &mut out[0])?)),
    ..OpDef::DEFAULT
};

pub static NONZERO: OpDef = OpDef {
    name: "prim.nonzero",
    doc: "The row-major positions of the first `size` true elements, as i64. If there are fewer, the rest are the \
          number of elements.",
    operands: &[OperandDef::one("flags")],
    attrs: &[SIZE.def()],
    infer: |op| match op.tensor(0)? {
        flags if flags.elem() == Elem::Bool => Ok(smallvec![Type::tensor(Elem::I64, [SIZE.of(op.attrs)])]),
        other => Err(format!("expected i1, found {other}")),
    },
    cost: 1,
    semantics: Semantics::Eval(|op, out| {
        let (flags, (positions, _)) = (op.operands[0].data, out[0].data.as_chunks_mut::<8>());
        // Each position is written and only a true one kept, since a branch on data would be mispredicted.
        let mut found = 0;
        for (position, &flag) in (0u64..).zip(flags) {
            let Some(next) = positions.get_mut(found) else { break };
            *next = position.to_le_bytes();
            found += usize::from(flag != 0);
        }
        positions[found..].fill((flags.len() as u64).to_le_bytes());
        Ok(())
    }),
    ..OpDef::DEFAULT
};

/// The position in `0..size` that `index` names.
#[inline]
pub fn check_index(index: Scalar, size: usize) -> Result<usize, String> {
    match index {
        Scalar::Int(n) if (0..size as i128).contains(&n) => Ok(n as usize),
        Scalar::Int(n) if (-(size as i128)..0).contains(&n) => Ok((n + size as i128) as usize),
        _ => Err(format!("index {index} is out of range for an axis of size {size}")),
    }
}

fn expect_indices(ty: &Type) -> Result<(), String> {
    if ty.elem().is_integer() { Ok(()) } else { Err(format!("expected integer indices, found {ty}")) }
}

fn infer_scatter(op: &Infer<'_>) -> Result<Types, String> {
    let Scatter { x, indices, updates } = &Scatter::of(op.tensors()?);
    expect_axis(x, 0)?;
    expect_indices(indices)?;
    let [count] = indices.shape() else {
        return Err(format!("expected a vector of indices, found {indices}"));
    };
    if *updates != x.with_dim(0, count) {
        return Err(format!("expected updates of {}, found {updates}", x.with_dim(0, count)));
    }
    Ok(smallvec![x.clone()])
}

fn eval_scatter(op: &Eval<'_>, out: &mut TensorMut<'_>) -> Result<(), String> {
    let Scatter { x, indices, updates } = Scatter::of(op.operands);
    let name = op.attrs.get("combine").and_then(|combine| combine.as_str());
    let combine = Binary::ALL.iter().find(|binary| Some(binary.kind().mnemonic()) == name);
    let (_, length, inner) = split_at_axis(x.sizes, 0);
    out.data.copy_from_slice(x.data);
    let (elem, run) = (x.elem, inner * x.elem.bytes());
    let rows = Rows { indices, updates: updates.data, length, run };
    match (combine, elem) {
        (None, _) => rows.each(out.data, |old, new| old.copy_from_slice(new)),
        (Some(Binary::Add), Elem::F32) => rows.each_float(out.data, |old, new| old + new),
        (Some(Binary::Mul), Elem::F32) => rows.each_float(out.data, |old, new| old * new),
        (Some(Binary::Max), Elem::F32) => {
            rows.each_float(out.data, |old, new| if old.is_nan() || old > new { old } else { new })
        }
        (Some(Binary::Min), Elem::F32) => {
            rows.each_float(out.data, |old, new| if old.is_nan() || old < new { old } else { new })
        }
        (Some(combine), _) => rows.each(out.data, |old, new| {
            (0..inner)
                .for_each(|at| elem.write(old, at, combine.apply(elem.read(old, at), elem.read(new, at))));
        }),
    }
}

/// A scatter's updates, which are `run` bytes each, and go to an axis of `length`.
struct Rows<'a> {
    indices: TensorRef<'a>,
    updates: &'a [u8],
    length: usize,
    run: usize,
}

impl Rows<'_> {
    fn each_float(&self, out: &mut [u8], combine: impl Fn(f32, f32) -> f32) -> Result<(), String> {
        self.each(out, |old, new| {
            for (old, new) in old.as_chunks_mut().0.iter_mut().zip(new.as_chunks().0) {
                *old = combine(f32::from_le_bytes(*old), f32::from_le_bytes(*new)).to_le_bytes();
            }
        })
    }

    fn each(&self, out: &mut [u8], update: impl Fn(&mut [u8], &[u8])) -> Result<(), String> {
        for row in 0..self.indices.len() {
            let place = check_index(self.indices.get(row), self.length)?;
            update(&mut out[place * self.run..][..self.run], &self.updates[row * self.run..][..self.run]);
        }
        Ok(())
    }
}
