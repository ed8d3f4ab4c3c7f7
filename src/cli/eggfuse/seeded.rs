//! Made-up inputs, the same in every run.

use eggfuse_ir::{Bindings, Function, Scalar};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::cli::dims::{self, DimArgs};
use crate::cli::output;
use crate::error::misfit;
use crate::{Model, Result, Tensor};

pub(super) fn inputs(model: &Model, dims: &DimArgs) -> Result<Vec<(String, Tensor)>> {
    let Some(general) = &model.general else {
        return Err(misfit(
            "this model's shapes depend on its inputs, so they cannot be made up; give --input or --inputs",
        ));
    };
    let function = general.signature();
    let bindings = dims.bindings(function)?;
    if !function.params.is_empty() {
        let sizes = dims::clause("with", &bindings);
        output::note(format_args!("note: no inputs were given, so using seeded ones{sizes}"));
    }
    tensors(function, &bindings)
}

/// Floats have mean 0 and variance 1. Integers are 0 or 1, which any table has rows for, and a mask hides nothing.
fn tensors(function: &Function, bindings: &Bindings) -> Result<Vec<(String, Tensor)>> {
    let limit = 3f64.sqrt();
    let made_up = function.typed_params().zip(0..).map(|((param, ty), seed)| {
        let mut random = SmallRng::seed_from_u64(seed);
        let size = param.binds.as_ref().and_then(|symbol| bindings.get(symbol));
        let is_mask = param.name.contains("mask");
        let element = |_| match size {
            Some(size) => Scalar::from(size),
            None if ty.elem().is_float() => random.random_range(-limit..limit).into(),
            None => (is_mask || random.random()).into(),
        };
        let tensor = ty
            .sizes(bindings)
            .map_err(Into::into)
            .and_then(|sizes| eggfuse_ir::Tensor::from_fn(ty.elem(), &sizes, element));
        let tensor = tensor.map_err(|error| misfit(error.within(format!("input {:?}", param.name))))?;
        Ok((param.name.to_string(), Tensor::from_ir(tensor.view())?))
    });
    made_up.collect()
}
