//! Ops that a user declared. Each is written as a call of a function in its own domain.

use std::collections::BTreeMap;

use eggfuse_dialects::declared::Declared;
use eggfuse_ir::{Attrs, Builder, Dim, Elem, Function, Operation, Result, Type, Types, Values};
use indexmap::IndexSet;

use super::{Declined, Selector, decline};

impl Selector<'_, '_> {
    /// Checks that `op` can be a function. The writer makes that.
    pub(super) fn admit_function(&mut self, declared: &Declared, op: &Operation) -> Result<(), Declined> {
        if !declared.numbers.is_empty() {
            if self.b.elem(op.result()) == Elem::F64 {
                return decline("a function's attributes are f32, and the values are f64");
            }
            self.opsets.require("a function with attributes", 12)?;
        }
        match function_body(declared, &self.b.function.types(&op.operands), &op.attrs) {
            Ok(_) => Ok(()),
            Err(error) => decline(&format!("it has no form as a function: {}", error.message)),
        }
    }
}

/// What `declared` computes from `operands`, in primitives. After those, it has a parameter for each number.
pub(in crate::onnx::export) fn function_body(
    declared: &Declared,
    operands: &Types,
    attrs: &Attrs,
) -> Result<Function> {
    let mut function = Function::new(declared.name.clone());
    // A function can read the sizes of its own inputs, and knows nothing of the model's symbols.
    let mut symbolic = IndexSet::new();
    let mut own = |dim: &Dim| match dim.as_constant() {
        Some(_) => dim.clone(),
        None => Dim::symbol(format!("size{}", symbolic.insert_full(dim.clone()).0)),
    };
    let param = |(name, ty): (&_, &Type)| {
        function.add_param(Clone::clone(name), ty.with_shape(ty.shape().iter().map(&mut own)))
    };
    let params: Values = declared.operands.iter().zip(operands).map(param).collect();
    let number = Type::tensor(Elem::F32, [Dim::ONE; 0]);
    let numbers: BTreeMap<_, _> = declared
        .numbers
        .iter()
        .map(|name| (name.clone(), function.add_param(name.clone(), number.clone())))
        .collect();
    let result = declared.build(
        &mut Builder::new(&mut function),
        &declared.body().inlined()?,
        &params,
        attrs,
        numbers,
    )?;
    let mut name = "output".to_owned();
    while function.params.iter().any(|param| *param.name == name) {
        name.push('_');
    }
    function.add_output(name, result);
    function.sweep(|b, op| b.expand(op, &|_, _| false))?;
    Ok(function)
}
