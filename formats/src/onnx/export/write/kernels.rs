//! The element types that operators can be given. Any other is cast to one that gives the same results.

use eggfuse_ir::Elem::{self, *};
use eggfuse_ir::{Result, attrs};

use super::Writer;
use super::graph::Name;
use crate::onnx::data_type_of;

/// The integer and boolean types that an operator allows and that ONNX Runtime runs it on; `None` for all of them.
fn integer_kernels(op_type: &str) -> Option<&'static [Elem]> {
    Some(match op_type {
        "Add" | "Sub" | "Mul" | "Div" | "MatMul" | "Max" | "Min" | "Less" | "LessOrEqual" => {
            &[I32, I64, U32, U64]
        }
        "Neg" => &[I8, I32, I64],
        "Equal" => &[Bool, I32, I64, U32, U64],
        "Where" => &[U8, I32, I64],
        "Pow" | "CumSum" | "Einsum" | "TopK" => &[I32, I64],
        _ if op_type.starts_with("Reduce") => &[I32, I64],
        _ => return None,
    })
}

/// The type in which `op_type` is applied to values of `elem`.
pub(super) fn carrier(op_type: &str, elem: Elem) -> Elem {
    // What wraps around gives the same bits for either sign.
    let ignores_sign =
        matches!(op_type, "Neg" | "Where" | "Pow" | "CumSum" | "Einsum" | "ReduceSum" | "ReduceProd");
    match (elem, integer_kernels(op_type)) {
        (Bf16, _) => F32,
        (_, Some(kernels)) if kernels.contains(&elem) => elem,
        (Bool | I8 | I16 | U8 | U16, Some(_)) => I32,
        (U32, Some(_)) => I64,
        (U64, Some(_)) if ignores_sign => I64,
        _ => elem,
    }
}

impl Writer<'_> {
    pub(super) fn cast(&mut self, x: Name, to: Elem) -> Result<Name> {
        self.node("Cast", &[x], attrs! { to: i64::from(data_type_of(to)) })
    }

    /// Has `write` apply `op_type` to `operands` of `elem`, in a type that it takes.
    pub(super) fn carried(
        &mut self,
        op_type: &str,
        operands: &[Name],
        elem: Elem,
        write: impl FnOnce(&mut Self, &[Name]) -> Result<Name>,
    ) -> Result<Name> {
        let wide = carrier(op_type, elem);
        if wide == elem {
            return write(self, operands);
        }
        let operands = operands.iter().map(|x| self.cast(x.clone(), wide)).collect::<Result<Vec<_>>>()?;
        let result = write(self, &operands)?;
        let keeps_type = !matches!(op_type, "Equal" | "Less" | "LessOrEqual" | "IsNaN");
        if keeps_type { self.cast(result, elem) } else { Ok(result) }
    }
}
