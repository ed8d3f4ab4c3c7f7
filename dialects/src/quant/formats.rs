//! The ways in which small integers share bytes.

use eggfuse_ir::{
    AttrDef, AttrKind, Attrs, Builder, Elem, Indexing, OpDef, OperandDef, Result, Semantics, Type, Value,
    attrs,
};
use smallvec::smallvec;

use crate::prim::{Binary, Prim};

/// Integers of a few bits each, with the first of a byte in its lowest bits.
#[derive(Debug, PartialEq, Eq)]
pub struct Format {
    pub name: &'static str,
    pub bits: usize,
    /// In two's complement.
    pub is_signed: bool,
}

pub const FORMATS: [Format; 4] = [
    Format { name: "u4", bits: 4, is_signed: false },
    Format { name: "i4", bits: 4, is_signed: true },
    Format { name: "u2", bits: 2, is_signed: false },
    Format { name: "i2", bits: 2, is_signed: true },
];

const NAMES: [&str; FORMATS.len()] = {
    let (mut names, mut index) = ([""; FORMATS.len()], 0);
    while index < names.len() {
        names[index] = FORMATS[index].name;
        index += 1;
    }
    names
};

pub static UNPACK: OpDef = OpDef {
    name: "quant.unpack",
    doc: "The integers that the ui8 `bytes` hold along their last axis, lowest bits first, as ui8 or i8.",
    operands: &[OperandDef::one("bytes")],
    attrs: &[AttrDef::required("format", AttrKind::OneOf(&NAMES))],
    infer: |op| match op.tensor(0)? {
        bytes if bytes.elem() == Elem::U8 && bytes.rank() > 0 => {
            Ok(smallvec![Format::of(op.attrs).unpacked(bytes)])
        }
        other => Err(format!("expected ui8 with at least one axis, found {other}")),
    },
    indexing: |op| Indexing::along(op, op.rank() - 1),
    semantics: Semantics::Means(|b, operands, attrs| {
        Ok(smallvec![Format::of(attrs).decode(b, operands[0])?])
    }),
    ..OpDef::DEFAULT
};

impl Format {
    pub fn find(bits: usize, is_signed: bool) -> Option<&'static Format> {
        FORMATS.iter().find(|format| (format.bits, format.is_signed) == (bits, is_signed))
    }

    fn of(attrs: &Attrs) -> &'static Format {
        FORMATS
            .iter()
            .find(|format| format.name == attrs.str("format"))
            .expect("inference has checked the name")
    }

    /// Those of a [`UNPACK`].
    pub fn attrs(&self) -> Attrs {
        attrs! { format: self.name }
    }

    pub fn per_byte(&self) -> usize {
        8 / self.bits
    }

    /// The type that holds one.
    pub fn elem(&self) -> Elem {
        if self.is_signed { Elem::I8 } else { Elem::U8 }
    }

    /// The least value and the greatest.
    pub fn extremes(&self) -> [i64; 2] {
        let least = if self.is_signed { -(1 << (self.bits - 1)) } else { 0 };
        [least, least + (1 << self.bits) - 1]
    }

    fn unpacked(&self, bytes: &Type) -> Type {
        let last = bytes.rank() - 1;
        bytes.with_dim(last, &bytes.shape()[last] * self.per_byte()).with_elem(self.elem())
    }

    fn decode(&self, b: &mut Builder<'_>, bytes: Value) -> Result<Value> {
        let ([least, most], ty) = (self.extremes(), self.unpacked(&b.ty(bytes)));
        // One axis for all the bytes, so that the rank cannot pass its limit.
        let column = b.reshape(bytes, &[b.ty(bytes).element_count(), 1.into()])?;
        let field = |index: usize| {
            let shifted = b.binary_scalar(Binary::Div, column, 1i64 << (index * self.bits))?;
            let field = b.binary_scalar(Binary::And, shifted, most - least)?;
            if !self.is_signed {
                return Ok(field);
            }
            let biased =
                b.binary_scalar(Binary::Xor, field, -least).and_then(|biased| b.cast(biased, Elem::I8))?;
            b.binary_scalar(Binary::Add, biased, least)
        };
        let fields = (0..self.per_byte()).map(field).collect::<Result<Vec<_>>>()?;
        b.concat(&fields, 1).and_then(|all| b.reshape(all, ty.shape()))
    }
}
