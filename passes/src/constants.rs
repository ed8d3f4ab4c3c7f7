//! What the passes know about constant values.

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_ir::{Builder, Function, Operation, Result, Scalar, Tensor, Type, Value};

/// No larger literal is read or made, so that the IR stays small.
pub(crate) const MAX_ELEMENTS: usize = 1 << 16;

/// The `prim.constant` that `value` is, or is a broadcast of.
pub(crate) fn literal(function: &Function, value: Value) -> Option<&Operation> {
    let op = function.producer(value)?;
    let source = if op.is(&prim::BROADCAST) { function.producer(op.operands[0])? } else { op };
    source.is(&prim::CONSTANT).then_some(source)
}

/// The number in every element of `value`, if it is a literal that is written as one number.
pub(crate) fn splat(function: &Function, value: Value) -> Option<Scalar> {
    literal(function, value).and_then(|op| prim::splat(&op.attrs, function.ty(op.result())))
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
