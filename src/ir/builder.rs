//! Building a graph, an op at a time.

use std::fmt;
use std::sync::Arc;

use eggfuse_dialects::loops::Program;
use eggfuse_dialects::{DIALECTS, prim};
use eggfuse_formats::WeightFiles;
use eggfuse_ir::{Attrs, Diagnostic, Function, Location, OpKind, RegionId, Type, closest};

use super::op::Owner;
use super::{Attribute, Module, Op, Size, Value};
use crate::error::invalid;
use crate::host::shielded;
use crate::load::{Loaded, NamedText};
use crate::{DType, Error, Result, TensorView};

/// Builds a function from the ops in `docs/ops.md` that have no regions. Each op is checked, and its type inferred,
/// as it is added.
///
/// ```
/// use eggfuse::DType;
/// use eggfuse::ir::{Builder, Size};
///
/// let mut builder = Builder::new();
/// let x = builder.input("x", DType::F32, &[Size::symbol("rows"), 64.into()])?;
/// let sums = builder.op("prim.reduce_sum", &[&x], &[("axes", [1].into())])?;
/// assert_eq!(sums.shape(), [Size::symbol("rows"), 1.into()]);
/// let module = builder.finish(&[("sums", &sums)])?;
/// assert_eq!(module.ops().count(), 1);
/// # Ok::<(), eggfuse::Error>(())
/// ```
pub struct Builder {
    pub(super) function: Function,
    pub(super) region: RegionId,
    pub(super) loc: Location,
    pub(super) owner: Owner,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder::new()
    }
}

impl Builder {
    /// A function `@main` with nothing in it.
    pub fn new() -> Builder {
        let (function, region) = (Function::new("main"), Function::BODY);
        Builder { function, region, loc: Location::Unknown, owner: Owner::new() }
    }

    /// Sets the place that errors and explanations give for the ops from here on. Both numbers count from 1.
    pub fn locate(&mut self, file: &str, line: u32, column: u32) {
        self.loc = Location::Source { file: file.into(), line, column };
    }

    /// Adds an input.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Size]) -> Result<Value> {
        let ty = tensor_type(dtype, shape);
        ty.check_limits().map_err(|error| self.error(format!("input {name:?}: {error}")))?;
        let id = self.function.add_param(name, ty);
        Ok(self.owner.value(&self.function, id))
    }

    /// Adds a copy of `tensor`. A matrix that is multiplied by is packed once, as a model's weights are.
    pub fn constant(&mut self, tensor: TensorView<'_>) -> Result<Value> {
        let attrs = prim::constant_attrs(&tensor.as_ir().to_tensor().map_err(invalid)?);
        let ty = Type::tensor(tensor.dtype().elem(), tensor.shape().iter().copied());
        self.build(&prim::CONSTANT, &[], attrs, &[ty]).map(|mut results| results.remove(0))
    }

    /// Adds an op that has one result, and infers its type.
    pub fn op(&mut self, name: &str, operands: &[&Value], attributes: &[(&str, Attribute)]) -> Result<Value> {
        match <[Value; 1]>::try_from(self.op_with_types(name, operands, attributes, &[])?) {
            Ok([result]) => Ok(result),
            Err(results) => Err(self.error(format!("{name}: expected one result, found {}", results.len()))),
        }
    }

    /// Adds an op with any number of results. `types` are theirs: an op such as `prim.reshape` needs them, and for any
    /// other they are checked unless there are none.
    pub fn op_with_types(
        &mut self,
        name: &str,
        operands: &[&Value],
        attributes: &[(&str, Attribute)],
        types: &[(DType, &[Size])],
    ) -> Result<Vec<Value>> {
        let kinds = || DIALECTS.iter().flat_map(|dialect| dialect.ops());
        let kind = kinds().find(|kind| kind.name == name).ok_or_else(|| {
            self.error(format!("unknown op `{name}`{}", closest(name, kinds().map(|kind| kind.name))))
        })?;
        let attribute = |(key, value): &(&str, Attribute)| kind.attribute(key, value.to_ir());
        let attrs =
            attributes.iter().map(attribute).collect::<Result<_, _>>().map_err(|text| self.error(text))?;
        let types = Vec::from_iter(types.iter().map(|&(dtype, shape)| tensor_type(dtype, shape)));
        let results = self.build(kind, operands, attrs, &types)?;
        let inferred = Vec::from_iter(results.iter().map(|value| value.ty.clone()));
        if !types.is_empty() && types != inferred {
            return Err(self.error(format!("{name}: expected {inferred:?}, found {types:?}")));
        }
        Ok(results)
    }

    /// The op that gives `value`, unless that is an input.
    pub fn producer(&self, value: &Value) -> Option<Op> {
        Some(self.owner.op(&self.function, self.function.producer(self.own(value).ok()?)?))
    }

    /// Ends the function with these outputs, and verifies it.
    pub fn finish(mut self, outputs: &[(&str, &Value)]) -> Result<Module> {
        for &(name, value) in outputs {
            let id = self.own(value)?;
            self.function.add_output(name, id);
        }
        let module = eggfuse_ir::Module::from(self.function);
        shielded(|| module.verify().and_then(|()| Program::verify_loops_in(&module.functions[0])))
            .map_err(invalid)?;
        let (source, weights) = (NamedText::named("<builder>"), Arc::new(WeightFiles::new()));
        Ok(Module::new(Loaded { module, source, weights }))
    }

    pub(super) fn own(&self, value: &Value) -> Result<eggfuse_ir::Value> {
        let stranger = || self.error("expected a value of this builder, found one from elsewhere".into());
        (value.owner == self.owner).then_some(value.id).ok_or_else(stranger)
    }

    fn build(
        &mut self,
        kind: OpKind,
        operands: &[&Value],
        attrs: Attrs,
        types: &[Type],
    ) -> Result<Vec<Value>> {
        let operands = operands.iter().map(|value| self.own(value)).collect::<Result<Vec<_>>>()?;
        let mut builder =
            eggfuse_ir::Builder { function: &mut self.function, region: self.region, loc: self.loc.clone() };
        let id = builder.build(kind, &operands, attrs, &[], types).map_err(invalid)?;
        Ok(self.function[id].results.iter().map(|&id| self.owner.value(&self.function, id)).collect())
    }

    fn error(&self, message: String) -> Error {
        invalid(Diagnostic::at(&self.loc, message))
    }
}

fn tensor_type(dtype: DType, shape: &[Size]) -> Type {
    Type::tensor(dtype.elem(), shape.iter().map(|size| &size.0))
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
