//! Inputs that have an initialiser, as parameters that have a default.

use std::collections::HashMap;

use eggfuse_dialects::prim;
use eggfuse_ir::{Attr, Function, Module, Result, Type, attrs};

use super::import::MAX_INLINED_ELEMENTS;
use super::proto::{TensorProto, ValueInfoProto};
use super::{ImportError, Model, Specialization};

impl Model {
    /// The inputs whose initialisers are meant to be overridden.
    pub fn inputs_with_defaults(&self) -> Vec<&ValueInfoProto> {
        // Before version 4 of the format, every initialiser had to be listed as an input.
        if self.proto.ir_version < 4 {
            return Vec::new();
        }
        let initializers = self.initializers();
        self.graph().input.iter().filter(|info| initializers.contains_key(&*info.name)).collect()
    }

    /// An import that is to stand for the model, in which a caller can still override its inputs' initialisers.
    /// Each such input has the shape of its default. One that a shape depends on stays a constant.
    pub fn import_with_defaults(&self) -> Result<Module, ImportError> {
        let initializers = self.initializers();
        let shape = |name: &String| Some((name.clone(), initializers.get(&**name)?.layout().ok()?.1));
        let mut given = Specialization::default();
        given.shapes.extend(self.inputs_with_defaults().into_iter().filter_map(|info| shape(&info.name)));
        while !given.shapes.is_empty() {
            let Ok(model) = self.overriding(&Vec::from_iter(given.shapes.keys().map(|name| &**name))) else {
                break;
            };
            match model.import(&given) {
                Ok(module) => return Ok(module),
                Err(ImportError::NeedsValue(names))
                    if names.iter().any(|name| given.shapes.contains_key(name)) =>
                {
                    given.shapes.retain(|name, _| !names.contains(name));
                }
                // The plain import says what is wrong.
                Err(_) => break,
            }
        }
        self.import(&Specialization::default())
    }

    /// Gives each parameter its initialiser, if that has the parameter's type.
    pub(super) fn add_defaults(&self, function: &mut Function) -> Result<()> {
        let initializers = self.initializers();
        for index in 0..function.params.len() {
            let Some(proto) = initializers.get(&*function.params[index].name) else { continue };
            let ty = function.ty(function.body().args[index]);
            if proto.layout().is_ok_and(|(elem, sizes)| Type::tensor(elem, sizes) == *ty) {
                function.params[index].default = Some(self.default(proto, ty)?);
            }
        }
        Ok(())
    }

    fn default(&self, proto: &TensorProto, ty: &Type) -> Result<Attr> {
        Ok(prim::default_of(&match self.storage.place(proto)? {
            Some(place) if place.length > MAX_INLINED_ELEMENTS * ty.elem().bytes() => {
                attrs! { file: place.file, offset: place.offset }
            }
            _ => prim::constant_attrs(&self.storage.tensor(proto)?),
        }))
    }

    pub(super) fn has_initializer(&self, name: &str) -> bool {
        self.graph().initializer.iter().any(|tensor| tensor.name == name)
    }

    fn initializers(&self) -> HashMap<&str, &TensorProto> {
        self.graph().initializer.iter().map(|tensor| (&*tensor.name, tensor)).collect()
    }
}
