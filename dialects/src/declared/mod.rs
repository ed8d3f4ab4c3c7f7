//! Fused ops that users declare: `my.swish(x; beta) = x * sigmoid(beta * x)`.
//!
//! A declaration gives an [`OpDef`] like any other, so no pass tells it from a built-in op. Rule files and IR text
//! both hold declarations, and rules are written in the same [`Expr`]. `docs/rules.md` describes the language.

mod build;
mod expr;
mod inline;
mod parse;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use eggfuse_ir::{
    AXES, AttrDef, AttrKind, Attrs, Builder, Declaration, Indexing, OpDef, OpKind, OperandDef, Result,
    Semantics, Trait, Value, Values,
};
use smallvec::smallvec;

use crate::prim::Prim;
pub use build::{Given, Target};
pub use expr::{Call, Expr, Name, SHAPE};
pub use parse::{Line, Version};

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    /// With its domain.
    pub name: Name,
    pub operands: Vec<Name>,
    /// The attributes that hold a number. An op that works along axes has `axes` too.
    pub numbers: Vec<Name>,
    pub definition: Expr,
    /// An equal expression that is computed in its place, since it overflows less or keeps more digits.
    pub computed: Option<Expr>,
}

impl Declared {
    pub fn of(kind: OpKind) -> Option<&'static Declared> {
        let Semantics::Declared(declaration) = kind.semantics else { return None };
        (declaration as &dyn Any).downcast_ref()
    }

    /// What the op computes.
    pub fn body(&self) -> &Expr {
        self.computed.as_ref().unwrap_or(&self.definition)
    }

    /// The op. It lasts as long as the process does, so equal declarations share one.
    pub fn kind(self) -> OpKind {
        static KINDS: Mutex<BTreeMap<Name, Vec<OpKind>>> = Mutex::new(BTreeMap::new());
        let mut kinds = KINDS.lock().unwrap_or_else(PoisonError::into_inner);
        let namesakes = kinds.entry(self.name.clone()).or_default();
        if let Some(&kind) = namesakes.iter().find(|&&kind| Declared::of(kind) == Some(&self)) {
            return kind;
        }
        let kind = Box::leak(Box::new(Box::leak(Box::new(self)).op_def()));
        namesakes.push(kind);
        kind
    }

    fn op_def(&'static self) -> OpDef {
        let numbers = self.numbers.iter().map(|name| AttrDef::required(name, AttrKind::Float));
        let axes = self.definition.has_axes().then(|| AXES.def());
        let is_elementwise = self.body().parts().all(|part| match part {
            Expr::Call(call) => call.kind.has(Trait::Elementwise),
            _ => !matches!(part, Expr::Measure(..)),
        });
        OpDef {
            name: &self.name,
            operands: Vec::from_iter(self.operands.iter().map(|name| OperandDef::one(name))).leak(),
            attrs: Vec::from_iter(numbers.chain(axes)).leak(),
            traits: if is_elementwise { &[Trait::Elementwise] } else { &[] },
            indexing: if is_elementwise { Indexing::broadcast } else { Indexing::unknown },
            semantics: Semantics::Declared(self),
            ..OpDef::DEFAULT
        }
    }

    /// Builds `body`, in which an attribute stands for the tensor in `numbers` if it has one there. As in an `nn` op,
    /// 16-bit floats are computed in f32.
    pub fn build(
        &self,
        b: &mut Builder<'_>,
        body: &Expr,
        operands: &[Value],
        attrs: &Attrs,
        numbers: BTreeMap<Name, Value>,
    ) -> Result<Value> {
        let roles = body.tensors();
        let floats = self.operands.iter().zip(operands).filter(|(name, _)| roles.get(*name) == Some(&false));
        let elems: Vec<_> = floats.map(|(_, &x)| b.elem(x)).collect();
        let elem = *elems.first().ok_or_else(|| b.error("expected an operand that is not a condition"))?;
        if let Some(other) = elems.iter().find(|&&other| other != elem || !other.is_float()) {
            return Err(b.error(format!("expected operands of one float type, found {other}")));
        }
        let mut given = Given { axes: attrs.get("axes").map(|_| attrs.axes()), ..Given::default() };
        let stored = self.numbers.iter().filter(|name| !numbers.contains_key(*name));
        given.attrs.extend(stored.map(|name| (name.clone(), attrs.float(name).into())));
        let mut values = numbers;
        for (name, &x) in self.operands.iter().zip(operands) {
            given.shapes.insert(name.clone(), b.shape(x));
            values.insert(name.clone(), b.cast(x, b.elem(x).widened())?);
        }
        let result = given.build(b, body, &values, elem.widened()).map_err(|error| error.or_at(&b.loc))?;
        match b.elem(result).is_float() {
            true => b.cast(result, elem),
            false => Err(b.error(format!("expected a result of floats, found {}", b.elem(result)))),
        }
    }
}

impl Declaration for Declared {
    fn means(&self, b: &mut Builder<'_>, operands: &[Value], attrs: &Attrs) -> Result<Values> {
        Ok(smallvec![self.build(b, self.body(), operands, attrs, BTreeMap::new())?])
    }

    fn uses(&self) -> Vec<OpKind> {
        let calls = [&self.definition].into_iter().chain(&self.computed).flat_map(Expr::calls);
        calls.map(|call| call.kind).collect()
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({}", self.name, self.operands.join(", "))?;
        if !self.numbers.is_empty() {
            write!(f, "; {}", self.numbers.join(", "))?;
        }
        write!(f, ") = {}", self.definition)?;
        self.computed.iter().try_for_each(|computed| write!(f, " => {computed}"))
    }
}

/// The op that `text` declares. It may use those that were declared `earlier`.
pub fn declare(text: &str, earlier: &[OpKind]) -> Result<OpKind, String> {
    let mut line = Line::new(&"".into(), 1, text, Version::Two, earlier);
    let declared = line.declaration().and_then(|declared| line.end("the declaration").map(|()| declared));
    declared.map(Declared::kind).map_err(|error| error.into_message())
}
