//! Sums of products: matmul and einsum.

use eggfuse_ir::{
    AttrDef, AttrKind, Cause, Diagnostic, Elem, Eval, Indexing, Infer, Instance, OpDef, OperandDef, Read,
    Result, Scalar, Semantics, Sizes, TensorMut, Trait, Type, Types,
};
use smallvec::smallvec;

use super::{Binary, Reduction};
use crate::einsum::Equation;
use crate::shapes::{Offsets, Strides, broadcast, broadcast_strides, expect_same_elem};

const CONTRACTION: OpDef = OpDef { traits: &[Trait::Contraction], cost: 1, ..OpDef::DEFAULT };

pub static MATMUL: OpDef = OpDef {
    name: "prim.matmul",
    doc: "`[.., m, k] x [.., k, n] -> [.., m, n]`. Leading axes broadcast. 16-bit floats accumulate in f32.",
    operands: &[OperandDef::one("a"), OperandDef::one("b")],
    infer: infer_matmul,
    indexing: |op| product_indexing(op, 1),
    semantics: Semantics::Eval(|op, out| eval_matmul(op, &mut out[0])),
    ..CONTRACTION
};

pub static EINSUM: OpDef = OpDef {
    name: "prim.einsum",
    doc: "An Einstein summation, as NumPy reads `equation`. Factors may be taken out of its sums, so an infinite \
          operand may give an infinity where the plain sum of products gives NaN.",
    operands: &[OperandDef::one("first"), OperandDef::variadic("rest")],
    attrs: &[AttrDef::required("equation", AttrKind::Str)],
    infer: |op| {
        let shapes: Vec<_> = op.tensors()?.iter().map(Type::shape).collect();
        let equation = Equation::parse(op.attrs.str("equation"), shapes.iter().map(|shape| shape.len()))?;
        let sizes = equation.label_sizes(&shapes)?;
        Ok(smallvec![Type::tensor(number_elem(op)?, equation.output.iter().map(|&label| &sizes[label]))])
    },
    indexing: einsum_indexing,
    semantics: Semantics::Eval(|op, out| Ok(eval_einsum(op, &mut out[0])?)),
    ..CONTRACTION
};

fn number_elem(op: &Infer<'_>) -> Result<Elem, String> {
    expect_same_elem(op.operands)?;
    Binary::Mul
        .result_elem(op.operands[0].elem())
        .ok_or_else(|| format!("does not apply to {}", op.operands[0]))
}

/// That of a matmul of the first operand and the one at `right`.
pub(crate) fn product_indexing(op: &Instance<'_>, right: usize) -> Indexing {
    let ([a, b], inner) = ([0, right].map(|at| op.operands[at].rank()), |_| Read::Reduced(op.rank()));
    Indexing::broadcast(op).reading(0, [a - 1], inner).reading(right, [b - 2], inner)
}

fn einsum_indexing(op: &Instance<'_>) -> Indexing {
    let equation = Equation::parse(op.attrs.str("equation"), op.operands.iter().map(|ty| ty.rank()));
    let Equation { inputs, output, .. } = equation.expect("inference has parsed it");
    let read = |label| {
        output.iter().position(|&kept| kept == label).map_or(Read::Reduced(op.rank() + label), Read::Follows)
    };
    let operands = inputs.iter().enumerate();
    operands.fold(Indexing::broadcast(op), |map, (at, labels)| {
        map.reading(at, 0..labels.len(), |axis| read(labels[axis]))
    })
}

fn infer_matmul(op: &Infer<'_>) -> Result<Types, String> {
    let (a, b) = (op.tensor(0)?, op.tensor(1)?);
    let ([a_batch @ .., m, k], [b_batch @ .., b_k, n]) = (a.shape(), b.shape()) else {
        return Err(format!("expected operands of rank 2 or more, found {a} and {b}"));
    };
    if k != b_k {
        return Err(format!("expected equal inner sizes, found {k} in {a} and {b_k} in {b}"));
    }
    let batch = broadcast(a_batch, b_batch)?;
    Ok(smallvec![Type::tensor(number_elem(op)?, batch.iter().chain([m, n]))])
}

fn eval_matmul(op: &Eval<'_>, out: &mut TensorMut<'_>) -> Result<()> {
    if out.elem.is_float() {
        multiply(op, out, Scalar::to_f64, |sum, a, b| sum + a * b)
    } else {
        multiply(op, out, Scalar::to_i64, |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)))
    }
}

/// Row by row, so that `--check` on a real model takes seconds rather than minutes.
fn multiply<T: Copy + Default + Into<Scalar>>(
    op: &Eval<'_>,
    out: &mut TensorMut<'_>,
    widen: impl Fn(Scalar) -> T,
    multiply_add: impl Fn(T, T, T) -> T,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (a, b) = (op.operands[0], op.operands[1]);
    let [(a_batch, _), (b_batch, &[k, n]), (batch, &[m, _])] =
        [a.sizes, b.sizes, out.sizes].map(|sizes| sizes.split_last_chunk().expect("the rank is 2 or more"));
    let (mut b_row, mut sums) = (zeros::<T>(n)?, zeros::<T>(m * n)?);
    let matrices = Offsets::broadcast(a_batch, batch).zip(Offsets::broadcast(b_batch, batch));
    for (index, (a_at, b_at)) in matrices.enumerate() {
        sums.fill(T::default());
        for inner in 0..k {
            for (column, x) in b_row.iter_mut().enumerate() {
                *x = widen(b.get((b_at * k + inner) * n + column));
            }
            for (row, sums) in sums.chunks_mut(n).enumerate() {
                let factor = widen(a.get((a_at * m + row) * k + inner));
                for (sum, &x) in sums.iter_mut().zip(&b_row) {
                    *sum = multiply_add(*sum, factor, x);
                }
            }
        }
        for (at, &sum) in sums.iter().enumerate() {
            out.set(index * m * n + at, sum.into());
        }
    }
    Ok(())
}

/// An error where `vec!` would abort: the sums take up to eight times the memory of the result.
fn zeros<T: Copy + Default>(count: usize) -> Result<Vec<T>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(count).map_err(|_| {
        Diagnostic::new(Cause::Memory, format!("out of memory: cannot allocate {count} sums"))
    })?;
    zeros.resize(count, T::default());
    Ok(zeros)
}

/// The definition itself: one product for each value of every label.
fn eval_einsum(op: &Eval<'_>, out: &mut TensorMut<'_>) -> Result<(), String> {
    let equation = Equation::parse(op.attrs.str("equation"), op.operands.iter().map(|x| x.sizes.len()))?;
    let summed = (0..equation.label_count()).filter(|label| !equation.output.contains(label));
    let order: Vec<usize> = equation.output.iter().copied().chain(summed).collect();
    let mut sizes = Sizes::from_elem(1, order.len());
    let mut strides = vec![Strides::from_elem(0, order.len()); op.operands.len()];
    for ((x, labels), strides) in op.operands.iter().zip(&equation.inputs).zip(&mut strides) {
        for ((label, &size), stride) in
            labels.iter().zip(x.sizes).zip(broadcast_strides(x.sizes, labels.len()))
        {
            let axis = order.iter().position(|other| other == label).expect("every label is listed");
            strides[axis] += stride;
            if size != 1 {
                sizes[axis] = size;
            }
        }
    }
    if sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1))).is_none() {
        return Err("too many products to evaluate one by one".into());
    }
    let mut offsets: Vec<_> = strides.into_iter().map(|strides| Offsets::new(&sizes, strides, 0)).collect();
    let terms: usize = sizes[equation.output.len()..].iter().product();
    let (zero, one) = (Reduction::Sum.identity(out.elem), Reduction::Prod.identity(out.elem));
    for index in 0..out.len() {
        let products = (0..terms).map(|_| {
            let factors = op.operands.iter().zip(&mut offsets).map(|(x, at)| x.get(at.next().unwrap_or(0)));
            factors.fold(one, |a, b| Binary::Mul.apply(a, b))
        });
        out.set(index, products.fold(zero, |a, b| Binary::Add.apply(a, b)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn sums_that_do_not_fit_in_memory_are_an_error() {
        assert_eq!(super::zeros::<f64>(1 << 58).unwrap_err().cause, super::Cause::Memory);
    }
}
