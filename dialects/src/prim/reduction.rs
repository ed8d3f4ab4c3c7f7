//! Ops that combine the elements along axes.

use eggfuse_ir::{
    AXES, AXIS, Dim, Elem, Eval, Indexing, Infer, OpDef, OpKind, OperandDef, Read, Scalar, Semantics, Shape,
    Sizes, TensorMut, Trait, Types,
};
use smallvec::smallvec;

use super::{Binary, op_family};
use crate::shapes::{Offsets, broadcast_strides, expect_axes, expect_axis, split_at_axis};

op_family! {
    /// A reduction over `axes`, which stay in the result with size 1. 16-bit floats accumulate in f32 or wider.
    Reduction is Reduction, OpDef {
        operands: &[OperandDef::one("x")],
        attrs: &[AXES.def()],
        indexing: |op| Indexing::broadcast(op).reading(0, AXES.of(op.attrs), Read::Reduced),
        ..OpDef::DEFAULT
    };
    Sum "reduce_sum" 1 "The sum over `axes`, which keep size 1.",
    Mean "reduce_mean" 1 "The mean of floats over `axes`, which keep size 1.",
    Prod "reduce_prod" 1 "The product over `axes`, which keep size 1.",
    Max "reduce_max" 1 "The maximum over `axes`, which keep size 1; the type's least value if they are empty.",
    Min "reduce_min" 1 "The minimum over `axes`, which keep size 1; the type's greatest value if they are empty.",
}

pub static CUMSUM: OpDef = OpDef {
    name: "prim.cumsum",
    doc: "The running sum along `axis`, each element included.",
    operands: &[OperandDef::one("x")],
    attrs: &[AXIS.def()],
    infer: |op| {
        let x = op.tensor(0)?;
        expect_axis(x, AXIS.of(op.attrs))?;
        Binary::Add.result_elem(x.elem()).ok_or_else(|| format!("does not apply to {x}"))?;
        Ok(smallvec![x.clone()])
    },
    indexing: |op| Indexing::along(op, AXIS.of(op.attrs)),
    cost: 1,
    semantics: Semantics::Eval(|op, out| Ok(eval_cumsum(op, &mut out[0])?)),
    ..OpDef::DEFAULT
};

impl Reduction {
    /// The op that folds in one more element. A mean is a sum, divided afterwards.
    pub fn combiner(self) -> Binary {
        match self {
            Reduction::Sum | Reduction::Mean => Binary::Add,
            Reduction::Prod => Binary::Mul,
            Reduction::Max => Binary::Max,
            Reduction::Min => Binary::Min,
        }
    }

    /// What the fold starts from.
    pub fn identity(self, elem: Elem) -> Scalar {
        match self {
            Reduction::Sum | Reduction::Mean => elem.convert(0.into()),
            Reduction::Prod => elem.convert(1.into()),
            Reduction::Max => elem.extremes().0,
            Reduction::Min => elem.extremes().1,
        }
    }

    fn infer(self, op: &Infer<'_>) -> Result<Types, String> {
        let (x, axes) = (op.tensor(0)?, AXES.of(op.attrs));
        expect_axes(x, &axes)?;
        if self.combiner().result_elem(x.elem()).is_none()
            || (self == Reduction::Mean && !x.elem().is_float())
        {
            return Err(format!("does not apply to {x}"));
        }
        let mut shape = Shape::from(x.shape());
        axes.iter().for_each(|&axis| shape[axis] = Dim::ONE);
        Ok(smallvec![x.with_shape(shape)])
    }

    fn eval(self, op: &Eval<'_>, out: &mut TensorMut<'_>) -> Result<(), String> {
        let (x, axes) = (op.operands[0], AXES.of(op.attrs));
        let strides = broadcast_strides(x.sizes, x.sizes.len());
        let reduced: Sizes = axes.iter().map(|&axis| x.sizes[axis]).collect();
        let count = Scalar::Float(reduced.iter().product::<usize>() as f64);
        for (index, start) in Offsets::new(out.sizes, strides.clone(), 0).enumerate() {
            let elements =
                Offsets::new(&reduced, axes.iter().map(|&axis| strides[axis]).collect(), start as isize);
            let total =
                elements.fold(self.identity(x.elem), |total, at| self.combiner().apply(total, x.get(at)));
            out.set(index, if self == Reduction::Mean { Binary::Div.apply(total, count) } else { total });
        }
        Ok(())
    }
}

fn eval_cumsum(op: &Eval<'_>, out: &mut TensorMut<'_>) -> Result<(), String> {
    // The other axes of an empty tensor may be billions long.
    if out.is_empty() {
        return Ok(());
    }
    let (outer, length, inner) = split_at_axis(out.sizes, AXIS.of(op.attrs));
    for line in 0..outer * inner {
        let start = line / inner * length * inner + line % inner;
        let mut sum = Reduction::Sum.identity(out.elem);
        for index in (start..).step_by(inner).take(length) {
            sum = Binary::Add.apply(sum, op.operands[0].get(index));
            out.set(index, sum);
        }
    }
    Ok(())
}
