//! Softmax and the normalisations, which ONNX has over trailing axes.

use eggfuse_dialects::prim::{Binary, Prim};
use eggfuse_dialects::shapes::inverse_permutation;
use eggfuse_ir::{Builder, Dim, Elem, Operation, Result, Value, attrs};

use super::{Declined, Selector, decline, node};

/// The one form that means the same in every opset.
pub(super) fn last_axis_softmax(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    let ty = b.ty(x);
    Ok(node(b, "Softmax", &[x], attrs! { axis: ty.rank() - 1 }, ty))
}

impl Selector<'_, '_> {
    pub(super) fn softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        let last = self.b.rank(x) - 1;
        // Before opset 13, all the axes from `axis` on count as one.
        if axis != last && self.opsets.require("Softmax", 13).is_ok() {
            return Ok(self.node("Softmax", &[x], attrs! { axis: axis }));
        }
        let rows = self.move_axis(x, axis, last)?;
        let weights = last_axis_softmax(self.b, rows)?;
        self.move_axis(weights, last, axis)
    }

    /// An addition before a norm, as `Sum`. ONNX Runtime merges an `Add` into a `SkipLayerNormalization`, which its
    /// CPU provider runs several times slower than the two.
    pub(super) fn residual(&mut self, op: &Operation) -> Option<Value> {
        let ty = self.b.ty(op.results[0]);
        let is_residual = op.is(Binary::Add.kind()) && op.operands.iter().all(|&x| self.b.ty(x) == ty);
        (is_residual && ty.elem() == Elem::F32).then(|| self.node("Sum", &op.operands, attrs! {}))
    }

    pub(super) fn norm(&mut self, op_type: &str, op: &Operation) -> Result<Value, Declined> {
        let x = op.operands[0];
        let axes = op.attrs.indices("axes");
        let epsilon = op.attrs.float("epsilon");
        let rank = self.b.rank(x);
        let elem = self.b.elem(x);
        if !(epsilon as f32).is_finite() {
            return decline("its epsilon is not a finite f32");
        }
        self.opsets.admit(op_type)?;
        let perm: Vec<usize> = (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.clone()).collect();
        let first = rank - axes.len();
        let rows = self.transpose(x, &perm)?;
        let row = self.b.shape(rows)[first..].to_vec();

        // A weight that differs from row to row is applied afterwards, and then so is the bias.
        let mut operands = vec![rows];
        for &affine in &op.operands[1..] {
            let padded = self.with_rank(affine, rank)?;
            let shape = self.b.shape(padded);
            if !perm[..first].iter().all(|&axis| shape[axis] == 1) {
                break;
            }
            let own: Vec<_> = axes.iter().map(|&axis| shape[axis].clone()).collect();
            let compact = self.regrouped(padded, &own)?;
            operands.push(self.broadcast(compact, &row)?);
        }
        let applied = operands.len() - 1;
        if applied == 0 {
            let one = self.scalar(elem, 1.0)?;
            operands.push(self.broadcast(one, &row)?);
        }
        let attrs = attrs! { axis: -(axes.len() as i64), epsilon: epsilon };
        let least = |size: &Dim| i64::from(row.contains(size)).into();
        let normal = self.nonempty_node(op_type, &operands, attrs, &self.b.ty(rows), least)?;
        let normal = self.transpose(normal, &inverse_permutation(&perm))?;
        let mut rest = op.operands[1..].iter().zip([Binary::Mul, Binary::Add]).skip(applied);
        Ok(rest.try_fold(normal, |y, (&operand, binary)| self.binary(binary, y, operand))?)
    }
}
