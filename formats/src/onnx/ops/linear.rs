//! Matrix products and einsum.

use eggfuse_dialects::einsum::Equation;
use eggfuse_dialects::prim::{self, Prim};
use eggfuse_ir::{Dim, Elem, Result, Shape, Value, attrs};

use super::{Node, Operator, op};

pub(super) const OPERATORS: &[Operator] =
    &[op("MatMul", |n| matmul(n, n.input(0)?, n.input(1)?)), op("Gemm", gemm), op("Einsum", einsum)];

/// NumPy's `matmul`.
pub(super) fn matmul(n: &mut Node, a: Value, b: Value) -> Result<Value> {
    with_vectors_as_matrices(n, a, b, |n, a, b| n.matmul(a, b))
}

/// A product of matrices in which a vector is a row on the left and a column on the right.
pub(super) fn with_vectors_as_matrices(
    n: &mut Node,
    a: Value,
    b: Value,
    multiply: impl FnOnce(&mut Node, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let (is_row, is_column) = (n.rank(a) == 1, n.rank(b) == 1);
    let a = if is_row { n.unsqueeze(a, 0)? } else { a };
    let b = if is_column { n.unsqueeze(b, 1)? } else { b };
    let product = multiply(n, a, b)?;
    let mut shape = n.shape(product);
    if is_row {
        shape.remove(shape.len() - 2);
    }
    if is_column {
        shape.pop();
    }
    n.reshape(product, &shape)
}

/// `x`, with its last two axes swapped if the attribute `flag` says so.
pub(super) fn transposed_if(n: &mut Node, flag: &str, x: Value) -> Result<Value> {
    let rank = n.rank(x);
    if n.flag(flag, false)? && rank >= 2 { n.move_axis(x, rank - 1, rank - 2) } else { Ok(x) }
}

pub(super) fn gemm(n: &mut Node) -> Result<Value> {
    let [a, b] = n.inputs()?;
    n.shape_of::<2>("B", b)?;
    let a = transposed_if(n, "transA", a)?;
    let b = transposed_if(n, "transB", b)?;
    let alpha = n.float("alpha")?.unwrap_or(1.0);
    let beta = n.float("beta")?.unwrap_or(1.0);
    let is_exact = n.elem(a).is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0);
    let elem = if is_exact { n.elem(a) } else { Elem::F64 };
    let term = |n: &mut Node, x: Value, factor: f64| n.cast(x, elem).and_then(|x| n.scaled(x, factor));
    let product = matmul(n, a, b)?;
    let product = term(n, product, alpha)?;
    let bias = n.optional(2).filter(|_| beta != 0.0).map(|c| term(n, c, beta)).transpose()?;
    let sum = n.biased(product, bias)?;
    n.cast_like(sum, a)
}

fn einsum(n: &mut Node) -> Result<Value> {
    let text = n.string("equation")?.ok_or("expected the attribute `equation`")?;
    let mut operands = n.variadic()?;
    let equation = Equation::parse(&text, operands.iter().map(|&x| n.rank(x)))?;
    // The axes of one label must be spelled alike.
    let mut sizes = vec![Dim::ONE; equation.label_count()];
    for (&x, labels) in operands.iter().zip(&equation.inputs) {
        for (size, &label) in n.shape(x).into_iter().zip(labels) {
            sizes[label] = n.broadcast_shape(&[&sizes[label..=label], &[size]])?.remove(0);
        }
    }
    for (x, labels) in operands.iter_mut().zip(&equation.inputs) {
        *x = n.fitted(*x, &labels.iter().map(|&label| sizes[label].clone()).collect::<Shape>())?;
    }
    n.op(&prim::EINSUM, &operands, attrs! { equation: &*text })
}
