//! What the passes know about constant values.

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_ir::{Attr, Builder, Dim, Function, Result, Scalar, Tensor, Type, Value};

/// The tensor that `value` holds, if it is a `prim.constant` of at most `limit` elements.
pub(crate) fn constant(function: &Function, value: Value, limit: usize) -> Option<Tensor> {
    let (op, ty) = (function.producer(value)?, function.ty(value));
    if !op.is(&prim::CONSTANT) || !ty.is_tensor() || ty.element_count().as_usize()? > limit {
        return None;
    }
    prim::constant_value(&op.attrs, ty).ok()
}

/// The number in every element of `value`, if it is a constant written as one number, or a broadcast of one.
pub(crate) fn splat(function: &Function, value: Value) -> Option<Scalar> {
    let source = broadcast_source(function, value).unwrap_or(value);
    let op = function.producer(source).filter(|op| op.is(&prim::CONSTANT))?;
    if matches!(op.attrs.get("value")?, Attr::List(_) | Attr::Bytes(_)) {
        return constant(function, source, 1)?.iter().next();
    }
    let scalar = Type::tensor(function.ty(source).elem(), [Dim::ONE]);
    Some(prim::constant_value(&op.attrs, &scalar).ok()?.get(0))
}

pub(crate) fn broadcast_source(function: &Function, value: Value) -> Option<Value> {
    function.producer(value).filter(|op| op.is(&prim::BROADCAST)).map(|op| op.operands[0])
}

/// A tensor of type `ty` that holds `number` everywhere, and takes no memory to speak of.
pub(crate) fn fill(b: &mut Builder<'_>, ty: &Type, number: Scalar) -> Result<Value> {
    match ty.static_sizes() {
        Some(sizes) if ty.element_count() == 1 => {
            b.constant(&Tensor::from_values(ty.elem(), &sizes, &[number])?)
        }
        _ => {
            let scalar = b.scalar(ty.elem(), number)?;
            b.broadcast(scalar, ty.shape())
        }
    }
}
