//! A function as it would be if its 16-bit floats were never rounded.

use std::collections::HashMap;

use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{Builder, Elem, Function, Result, Rewritten, Type, Value};

fn is_narrow(ty: &Type) -> bool {
    ty.is_tensor() && matches!(ty.elem(), Elem::F16 | Elem::Bf16)
}

/// `function` with all its arithmetic on 16-bit floats done in f32, and the coarsest such type that it computes.
/// Its parameters and outputs keep their types. `None` if it computes none.
pub(super) fn widened(function: &Function) -> Result<Option<(Function, Elem)>> {
    let mut function = function.clone();
    let mut unrounded = HashMap::new();
    let mut coarsest = None;
    function.sweep(|b: &mut Builder<'_>, op| {
        let has_narrow = op.operands.iter().chain(&op.results).any(|&value| is_narrow(&b.ty(value)));
        if !has_narrow || op.operands.is_empty() || !op.regions.is_empty() {
            return Ok(Rewritten::Keep);
        }
        let widen = |&value: &Value| match unrounded.get(&value) {
            Some(&wide) => Ok(wide),
            None if is_narrow(&b.ty(value)) => b.cast(value, Elem::F32),
            None => Ok(value),
        };
        let operands = op.operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let types = b.function.types(&op.results);
        let wide_type = |ty: &Type| if is_narrow(ty) { ty.with_elem(Elem::F32) } else { ty.clone() };
        let wide_types: Vec<_> = types.iter().map(wide_type).collect();
        let wide = b.build(op.kind, &operands, op.attrs.clone(), &[], &wide_types)?;
        let mut results = b.function[wide].results.to_vec();
        for (result, ty) in results.iter_mut().zip(&types).filter(|(_, ty)| is_narrow(ty)) {
            let rounded = b.cast(*result, ty.elem())?;
            unrounded.insert(rounded, std::mem::replace(result, rounded));
            coarsest = coarsest.filter(|&elem| elem == Elem::Bf16).or(Some(ty.elem()));
        }
        Ok(Rewritten::With(results))
    })?;
    function.remove_dead_ops();
    Ok(coarsest.map(|elem| (function, elem)))
}
