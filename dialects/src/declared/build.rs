//! From an expression to ops.

use std::collections::BTreeMap;

use eggfuse_ir::{
    Attr, AttrKind, Attrs, Builder, Dim, Elem, OpKind, Result, Shape, Sizes, Type, Types, Value,
};

use super::{Call, Expr, Name, SHAPE};
use crate::prim::{self, Binary, Prim, Unary};
use crate::shapes::last_two_swapped;

/// Where ops go: a function, or an e-graph. An error is a type error.
pub trait Target {
    type Value: Copy;

    fn type_of(&self, value: Self::Value) -> Type;
    fn add_number(&mut self, elem: Elem, number: f64) -> Result<Self::Value>;
    fn add_op(
        &mut self,
        kind: OpKind,
        operands: &[Self::Value],
        attrs: Attrs,
        declared: &[Type],
    ) -> Result<Self::Value>;
}

impl Target for Builder<'_> {
    type Value = Value;

    fn type_of(&self, value: Value) -> Type {
        self.ty(value)
    }

    fn add_number(&mut self, elem: Elem, number: f64) -> Result<Value> {
        self.scalar(elem, number)
    }

    fn add_op(&mut self, kind: OpKind, operands: &[Value], attrs: Attrs, declared: &[Type]) -> Result<Value> {
        let op = self.build(kind, operands, attrs, &[], declared)?;
        Ok(self.function[op].result())
    }
}

/// All that an expression depends on, apart from the elements of its tensors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Given {
    pub shapes: BTreeMap<Name, Shape>,
    pub attrs: BTreeMap<Name, Attr>,
    /// Those of each call that [shares](Call::shares_axes) them.
    pub axes: Option<Sizes>,
}

impl Given {
    /// Adds `expr` to `target`, with numbers of type `elem`.
    pub fn build<T: Target>(
        &self,
        target: &mut T,
        expr: &Expr,
        values: &BTreeMap<Name, T::Value>,
        elem: Elem,
    ) -> Result<T::Value> {
        match expr {
            Expr::Tensor(name) | Expr::Attribute(name) if values.contains_key(name) => Ok(values[name]),
            Expr::Call(call) => {
                let operands = call.operands.iter().map(|x| self.build(target, x, values, elem));
                let operands = operands.collect::<Result<Vec<_>, _>>()?;
                let (attrs, declared) = self.attrs_of(call, &target.type_of(operands[0]))?;
                target.add_op(call.kind, &operands, attrs, &declared)
            }
            _ => target.add_number(elem, self.number(expr)?),
        }
    }

    /// The attributes of `call`, whose first operand is an `x`, and its result type if it declares one.
    pub fn attrs_of(&self, call: &Call, x: &Type) -> Result<(Attrs, Types)> {
        let (mut attrs, mut declared) = (Attrs::default(), Types::new());
        if call.kind == &prim::TRANSPOSE {
            attrs = attrs.with("perm", &last_two_swapped(x.rank())[..]);
        }
        if let Some(axes) = self.axes.as_ref().filter(|_| call.shares_axes()) {
            attrs = call.kind.with_axes(attrs, axes);
        }
        for (name, value) in &call.attrs {
            let kind = call.kind.attrs.iter().find(|def| def.name == *name).map(|def| def.kind);
            attrs = match (kind, value) {
                (_, Expr::Word(word)) => attrs.with(name, word.clone()),
                _ if *name == SHAPE && call.kind.declares_types => {
                    declared.push(x.with_shape(self.shape(value, x)?));
                    attrs
                }
                _ if call.kind.axes_attr() == Some(name) => {
                    let mut axes = self.axes_in(value, x.rank())?;
                    axes.sort_unstable();
                    call.kind.with_axes(attrs, &axes)
                }
                (Some(AttrKind::Indices), _) => attrs.with(name, &self.axes_in(value, x.rank())?[..]),
                (Some(AttrKind::Dim | AttrKind::Int), _) => attrs.with(name, self.dim(value)?),
                _ => attrs.with(name, self.number(value)?),
            };
        }
        if call.kind == &prim::SLICE && attrs.get("step") == Some(&1i64.into()) {
            attrs = attrs.filtered(|name, _| name != "step");
        }
        if call.kind.declares_types && declared.is_empty() {
            return Err(format!("{}: expected the attribute `{SHAPE}`", call.kind.name).into());
        }
        Ok((attrs, declared))
    }

    /// The value of an expression that has no tensor in it.
    pub fn number(&self, expr: &Expr) -> Result<f64> {
        let found = match expr {
            Expr::Number(number) => Some(*number),
            Expr::Attribute(name) if let Some(number) = self.attrs.get(name).and_then(Attr::as_float) => {
                Some(number)
            }
            Expr::Attribute(_) | Expr::Measure(..) => self.dim(expr)?.as_constant().map(|size| size as f64),
            Expr::Call(call) => {
                let operands = call.operands.iter().map(|x| self.number(x)).collect::<Result<Vec<_>, _>>()?;
                let is_float = |elem: Option<Elem>| elem == Some(Elem::F64);
                match (Unary::of(call.kind), Binary::of(call.kind), &operands[..]) {
                    (Some(op), _, &[x]) if is_float(op.result_elem(Elem::F64)) => {
                        Some(op.apply(Elem::F64, x.into()).to_f64())
                    }
                    (_, Some(op), &[a, b]) if is_float(op.result_elem(Elem::F64)) => {
                        Some(op.apply(a.into(), b.into()).to_f64())
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        Ok(found.ok_or_else(|| format!("expected a fixed number, found `{expr}`"))?)
    }

    /// The value of an integer expression. Its divisions round down.
    pub fn dim(&self, expr: &Expr) -> Result<Dim> {
        /// Every integer up to this is a float.
        const LARGEST: f64 = (1u64 << 53) as f64;
        let found = match expr {
            Expr::Number(number) if number.fract() == 0.0 && number.abs() <= LARGEST => {
                Some((*number as i64).into())
            }
            Expr::Attribute(name) => self.attrs.get(name).and_then(Attr::as_dim).cloned(),
            Expr::Measure(name, axis) => match (self.shapes.get(name), axis) {
                (Some(shape), Some(axis)) => Some(shape[position(*axis, shape.len())?].clone()),
                (shape, _) => shape.map(|shape| shape.len().into()),
            },
            Expr::Call(call) => {
                let operands = call.operands.iter().map(|x| self.dim(x)).collect::<Result<Vec<_>, _>>()?;
                match (Binary::of(call.kind), &operands[..]) {
                    (_, [x]) if call.kind == Unary::Neg.kind() => Some(-x),
                    (Some(Binary::Add), [a, b]) => Some(a + b),
                    (Some(Binary::Sub), [a, b]) => Some(a - b),
                    (Some(Binary::Mul), [a, b]) => Some(a * b),
                    (Some(Binary::Div), [a, b]) if *b != 0 => Some(a.floor_div(b)),
                    (Some(Binary::Rem), [a, b]) if *b != 0 => Some(a - &(&a.floor_div(b) * b)),
                    (Some(Binary::Min), [a, b]) => Some(a.minimum(b)),
                    (Some(Binary::Max), [a, b]) => Some(a.maximum(b)),
                    _ => None,
                }
            }
            _ => None,
        };
        let found = found.ok_or_else(|| format!("expected an integer, found `{expr}`"))?;
        found.check_limits().map(|()| found)
    }

    /// A list of integers, or one alone.
    fn dims(&self, expr: &Expr) -> Result<Shape> {
        match expr {
            Expr::List(items) => items.iter().map(|item| self.dim(item)).collect(),
            Expr::Attribute(name) if let Some(dims) = self.attrs.get(name).and_then(Attr::as_dims) => {
                Ok(dims)
            }
            _ => Ok([self.dim(expr)?].into_iter().collect()),
        }
    }

    fn axes_in(&self, expr: &Expr, rank: usize) -> Result<Sizes> {
        let axis =
            |dim: &Dim| position(dim.as_constant().ok_or(format!("expected an axis, found {dim}"))?, rank);
        self.dims(expr)?.iter().map(axis).collect()
    }

    /// A size of -1 is what the others leave of the elements of `x`.
    fn shape(&self, expr: &Expr, x: &Type) -> Result<Shape> {
        let mut shape = self.dims(expr)?;
        if let Some(at) = shape.iter().position(|size| *size == -1) {
            shape[at] = Dim::ONE;
            let others = Some(shape.iter().product::<Dim>()).filter(|others| *others != 0);
            let size = others.and_then(|others| x.element_count().exact_div(&others));
            shape[at] = size.ok_or_else(|| format!("cannot reshape {x} to `{expr}`"))?;
        }
        Ok(shape)
    }
}

/// A negative axis counts from the end.
fn position(axis: i64, rank: usize) -> Result<usize> {
    let position = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    Ok(position
        .filter(|&at| at < rank)
        .ok_or_else(|| format!("a tensor of rank {rank} has no axis {axis}"))?)
}
