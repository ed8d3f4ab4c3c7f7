//! Ops, values and attributes as users of the library see them.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use eggfuse_ir::{Attr, Function, Operation, Type};

use super::Size;
use crate::DType;

/// Tells the values of one builder, pass or walk from those of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Owner(u64);

impl Owner {
    pub(super) fn new() -> Owner {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Owner(NEXT.fetch_add(1, Relaxed))
    }

    pub(super) fn value(self, function: &Function, id: eggfuse_ir::Value) -> Value {
        Value { owner: self, id, ty: function.ty(id).clone() }
    }

    pub(super) fn op(self, function: &Function, op: &Operation) -> Op {
        let values = |ids: &[eggfuse_ir::Value]| ids.iter().map(|&id| self.value(function, id)).collect();
        Op { operands: values(&op.operands), results: values(&op.results), op: op.clone() }
    }
}

/// An input, or the result of an op. It is equal to itself wherever it appears in one builder, pass or walk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(super) owner: Owner,
    pub(super) id: eggfuse_ir::Value,
    pub(super) ty: Type,
}

impl Value {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        DType::of(self.ty.elem())
    }

    /// Its dimensions. A scalar has none, nor has a value of unknown rank.
    pub fn shape(&self) -> Vec<Size> {
        self.ty.shape().iter().cloned().map(Size).collect()
    }
}

/// One op, to be read. `docs/ops.md` lists each op's operands and attributes.
#[derive(Clone)]
pub struct Op {
    op: Operation,
    operands: Vec<Value>,
    results: Vec<Value>,
}

impl Op {
    /// As in IR text: `prim.add`.
    pub fn name(&self) -> &str {
        self.op.kind.name
    }

    /// What it reads.
    pub fn operands(&self) -> &[Value] {
        &self.operands
    }

    /// What it gives.
    pub fn results(&self) -> &[Value] {
        &self.results
    }

    /// The attribute with this name, if it has one.
    pub fn attribute(&self, name: &str) -> Option<Attribute> {
        self.op.attrs.get(name).map(Attribute::of)
    }

    /// Where it came from, in words for a message.
    pub fn location(&self) -> String {
        self.op.loc.to_string()
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Op").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// What an op knows before any run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is what it holds")]
pub enum Attribute {
    Bool(bool),
    Int(Size),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Attribute>),
}

impl Attribute {
    fn of(attr: &Attr) -> Attribute {
        match attr {
            Attr::Bool(value) => Attribute::Bool(*value),
            Attr::Int(dim) => Attribute::Int(Size(dim.clone())),
            Attr::Float(bits) => Attribute::Float(f64::from_bits(*bits)),
            Attr::Str(text) => Attribute::Text(text.to_string()),
            Attr::Bytes(bytes) => Attribute::Bytes(bytes.to_vec()),
            Attr::List(items) => Attribute::List(items.iter().map(Attribute::of).collect()),
        }
    }

    pub(super) fn to_ir(&self) -> Attr {
        match self {
            Attribute::Bool(value) => (*value).into(),
            Attribute::Int(size) => (&size.0).into(),
            Attribute::Float(value) => (*value).into(),
            Attribute::Text(text) => text.as_str().into(),
            Attribute::Bytes(bytes) => Attr::Bytes(bytes.clone().into()),
            Attribute::List(items) => Attr::list(items.iter().map(Attribute::to_ir)),
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident,)*) => {$(
        impl From<$from> for Attribute {
            fn from(value: $from) -> Attribute {
                Attribute::$variant(value.into())
            }
        }
    )*};
}
conversions! {
    bool => Bool,
    i64 => Int,
    Size => Int,
    f64 => Float,
    &str => Text,
}

impl<T: Into<Attribute>, const N: usize> From<[T; N]> for Attribute {
    fn from(items: [T; N]) -> Attribute {
        Attribute::List(items.map(Into::into).into())
    }
}
