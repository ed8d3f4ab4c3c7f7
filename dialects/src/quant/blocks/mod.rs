//! Weights in blocks that carry their own scales.

mod reader;
mod table;

use eggfuse_ir::{
    AttrDef, AttrKind, Attrs, Builder, Dim, Elem, Indexing, Infer, Instance, OpDef, OperandDef, Read, Result,
    Semantics, Tensor, Type, Types, Value, attrs,
};
use smallvec::smallvec;

pub use reader::BlockReader;
pub use table::{BLOCK_FORMATS, BlockFormat};
use table::{Field, Term};

use super::products::product_type;
use crate::prim::{Binary, Prim};
use crate::shapes::last_two_swapped;

const NAMES: [&str; BLOCK_FORMATS.len()] = {
    let (mut names, mut index) = ([""; BLOCK_FORMATS.len()], 0);
    while index < names.len() {
        names[index] = BLOCK_FORMATS[index].name;
        index += 1;
    }
    names
};
pub(crate) const BLOCK_FORMAT: AttrDef = AttrDef::required("format", AttrKind::OneOf(&NAMES));

pub static DECODE: OpDef = OpDef {
    name: "quant.decode",
    doc: "The f32 values that the ui8 `blocks` stand for, in one of ggml's formats. The last axis holds whole blocks.",
    operands: &[OperandDef::one("blocks")],
    attrs: &[BLOCK_FORMAT],
    infer: |op| Ok(smallvec![BlockFormat::of(op.attrs).decoded(op.tensor(0)?)?]),
    indexing: |op| Indexing::along(op, op.rank() - 1),
    semantics: Semantics::Means(|b, operands, attrs| {
        Ok(smallvec![BlockFormat::of(attrs).decode(b, operands[0])?])
    }),
    ..OpDef::DEFAULT
};

pub static BLOCK_MATMUL: OpDef = OpDef {
    name: "quant.block_matmul",
    doc: "`x` times the transpose of what `quant.decode` makes of `blocks`, in f32.",
    operands: &[OperandDef::one("x"), OperandDef::one("blocks")],
    attrs: &[BLOCK_FORMAT],
    infer: infer_block_matmul,
    indexing: block_matmul_indexing,
    semantics: Semantics::Means(|b, operands, attrs| {
        let (rows, rank) = (BlockFormat::of(attrs).decode(b, operands[1])?, b.rank(operands[1]));
        let columns = b.transpose(rows, &last_two_swapped(rank))?;
        Ok(smallvec![b.matmul(operands[0], columns)?])
    }),
    ..OpDef::DEFAULT
};

fn infer_block_matmul(op: &Infer<'_>) -> Result<Types, String> {
    let (x, rows) = (op.tensor(0)?, BlockFormat::of(op.attrs).decoded(op.tensor(1)?)?);
    match rows.shape() {
        [batch @ .., n, depth] if x.elem() == Elem::F32 => {
            product_type(x, &rows.with_shape(batch.iter().chain([depth, n])), Elem::F32)
        }
        _ => Err(format!("expected f32 and a matrix of blocks, found {x} and {}", op.tensor(1)?)),
    }
}

fn block_matmul_indexing(op: &Instance<'_>) -> Indexing {
    let [x, blocks] = [0, 1].map(|at| op.operands[at].rank());
    let map = Indexing::broadcast(op).reading(0, [x - 1], |_| Read::Unknown);
    map.reading(1, [blocks - 1], |_| Read::Unknown).reading(1, [blocks - 2], |_| Read::Follows(op.rank() - 1))
}

impl BlockFormat {
    /// That of a [`DECODE`] or a [`BLOCK_MATMUL`].
    pub fn of(attrs: &Attrs) -> &'static BlockFormat {
        BlockFormat::named(attrs.str("format")).expect("inference has checked the name")
    }

    pub fn attrs(&self) -> Attrs {
        attrs! { format: self.name }
    }

    fn decoded(&self, blocks: &Type) -> Result<Type, String> {
        let bytes = blocks.shape().last().and_then(Dim::as_usize);
        match bytes.filter(|bytes| blocks.elem() == Elem::U8 && bytes.is_multiple_of(self.bytes)) {
            Some(bytes) => {
                Ok(blocks.with_dim(blocks.rank() - 1, bytes / self.bytes * self.size).with_elem(Elem::F32))
            }
            None => {
                Err(format!("expected ui8 in rows of whole blocks of {} bytes, found {blocks}", self.bytes))
            }
        }
    }

    fn decode(&self, b: &mut Builder<'_>, blocks: Value) -> Result<Value> {
        let (ty, groups) = (self.decoded(&b.ty(blocks))?, self.size / self.group);
        let (depth, rows) = ty.shape().split_last().expect("inference has seen an axis");
        let count = rows.iter().product::<Dim>() * depth.floor_div(&self.size.into());
        let list = b.reshape(blocks, &[count.clone(), self.bytes.into()])?;
        let values = self.values.decode(b, list, self.size)?;
        let mut numbers = b.reshape(values, &[count, groups.into(), self.group.into()])?;
        for (term, joins) in self.terms().zip([Binary::Mul, Binary::Add]) {
            let each_group = term.decode(b, list, groups).and_then(|term| b.unsqueeze(term, 2))?;
            numbers = b.binary(joins, numbers, each_group)?;
        }
        b.reshape(numbers, ty.shape())
    }
}

fn listed(b: &mut Builder<'_>, elem: Elem, count: usize, value: impl Fn(usize) -> f64) -> Result<Value> {
    b.constant(&Tensor::from_fn(elem, &[count], value)?)
}

impl Field {
    /// The first `count` of each block of a `list`, as f32.
    fn decode(&self, b: &mut Builder<'_>, list: Value, count: usize) -> Result<Value> {
        let mut sum = b.scalar(Elem::F32, -f64::from(self.bias))?;
        for (part, below) in self.stacked() {
            let shift = |index| (part.at)(index) % 8;
            let places = listed(b, Elem::I32, count, |index| ((part.at)(index) / 8) as f64)?;
            let masks =
                listed(b, Elem::U8, count, |index| f64::from(u8::MAX >> (8 - part.width) << shift(index)))?;
            let worth = listed(b, Elem::F32, count, |index| (below as f64 - shift(index) as f64).exp2())?;
            let mut bytes = b.gather(list, places, 1)?;
            if self.is_twos_complement {
                bytes = b.binary_scalar(Binary::Xor, bytes, i64::from(self.bias))?;
            }
            let bits = b.binary(Binary::And, bytes, masks).and_then(|bits| b.cast(bits, Elem::F32))?;
            sum = b.mul(bits, worth).and_then(|part| b.add(part, sum))?;
        }
        Ok(sum)
    }
}

impl Term {
    /// `[blocks, groups]`, or `[blocks, 1]`. A step that is NaN counts as infinite.
    fn decode(&self, b: &mut Builder<'_>, list: Value, groups: usize) -> Result<Value> {
        // An f16's high byte gives its sign, its exponent, and all of its significand but the low byte.
        let exponent = |high: usize| (high >> 2 & 31) as i32;
        let unit = |high: usize| {
            let size =
                if exponent(high) == 31 { f64::INFINITY } else { 2f64.powi(exponent(high).max(1) - 25) };
            if (high >= 128) == self.is_negated { size } else { -size }
        };
        let leading = |high: usize| (high % 4 * 256 + usize::from(exponent(high) > 0) * 1024) as f64;
        let low = b.slice(list, 1, self.step, 1).and_then(|low| b.cast(low, Elem::F32))?;
        let high = b.slice(list, 1, self.step + 1, 1).and_then(|high| b.cast(high, Elem::I32))?;
        let units = listed(b, Elem::F32, 256, unit).and_then(|table| b.gather(table, high, 0))?;
        let leading = listed(b, Elem::F32, 256, leading).and_then(|table| b.gather(table, high, 0))?;
        let step = b.add(leading, low).and_then(|significand| b.mul(significand, units))?;
        let multiples = self.multiples.as_ref().map(|field| field.decode(b, list, groups)).transpose()?;
        multiples.map_or(Ok(step), |multiples| b.mul(step, multiples))
    }
}
