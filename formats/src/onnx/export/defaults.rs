//! The defaults of a function's parameters, as initialisers that are also inputs.

use eggfuse_dialects::prim;
use eggfuse_ir::{Function, Result, WeightSource};

use super::write::{Data, Initializer};

pub(super) fn initializers(function: &Function, weights: &dyn WeightSource) -> Result<Vec<Initializer>> {
    let mut initializers = Vec::new();
    for (param, ty) in function.typed_params() {
        let Some((kind, attrs)) = param.default.as_ref().and_then(prim::default_op) else { continue };
        let bytes = if kind == &prim::WEIGHT {
            weights.read(&prim::weight_ref(&attrs, ty))?
        } else {
            prim::constant_value(&attrs, ty)?.data().clone()
        };
        initializers.push(Initializer::new(&param.name, ty, Data::Bytes(bytes)));
    }
    Ok(initializers)
}
