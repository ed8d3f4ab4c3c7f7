//! Evaluating `prim` ops on tensors whose elements are dimensions. A boolean is 0 or 1.

use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_dialects::reference;
use eggfuse_dialects::shapes::Offsets;
use eggfuse_ir::{Bindings, Dim, Elem, Operation, Tensor};

use super::Importer;
use super::assume::symbol_count;
use super::known::Known;

/// A larger expression is left to be computed in the run, so that repeated products cannot blow up.
const MAX_SYMBOLS: usize = 48;
/// Arithmetic on dimensions saturates, so a larger coefficient may not be the true one.
const MAX_COEFFICIENT: u64 = 1 << 62;

impl Importer<'_> {
    pub(super) fn evaluate_symbolically(&mut self, op: &Operation, operands: &[Known]) -> Option<Vec<Dim>> {
        let moves = [&prim::RESHAPE, &prim::TRANSPOSE, &prim::BROADCAST, &prim::SLICE, &prim::CONCAT];
        let dims = if op.is(&prim::DIM) {
            prim::dim_values(&op.attrs).to_vec()
        } else if moves.contains(&op.kind) {
            self.moved(op, operands, None)?
        } else if let [data, Known::Constant(indices)] = operands
            && op.is(&prim::GATHER)
        {
            self.moved(op, std::slice::from_ref(data), Some(indices))?
        } else if let Some(reduction) = Reduction::of(op.kind) {
            vec![self.reduced(op, reduction, &operands[0].dims()?)?]
        } else {
            self.mapped(op, operands)?
        };
        dims.iter().all(is_small).then_some(dims)
    }

    /// Runs an op that only moves elements on their positions, which tells where each one goes.
    fn moved(&self, op: &Operation, data: &[Known], indices: Option<&Tensor>) -> Option<Vec<Dim>> {
        let (mut elements, mut operands) = (Vec::new(), Vec::new());
        for (known, &operand) in data.iter().zip(&op.operands) {
            let sizes = self.b.ty(operand).static_sizes()?;
            operands.push(Tensor::from_fn(Elem::I64, &sizes, |at| (elements.len() + at) as i64).ok()?);
            elements.extend(known.dims()?);
        }
        operands.extend(indices.cloned());
        let ty = self.b.ty(op.result()).with_elem(Elem::I64);
        let positions = reference::evaluate(op.kind, &op.attrs, &operands, &ty, &Bindings::default()).ok()?;
        Some(positions.iter().map(|at| elements[at.to_i64() as usize].clone()).collect())
    }

    fn reduced(&mut self, op: &Operation, reduction: Reduction, elements: &[Dim]) -> Option<Dim> {
        let ty = self.b.ty(op.result());
        if ty.element_count() != 1 || reduction == Reduction::Mean {
            return None;
        }
        let (first, rest) = elements.split_first()?;
        rest.iter().try_fold(first.clone(), |total, element| {
            self.binary(reduction.combiner(), ty.elem(), &total, element).filter(is_small)
        })
    }

    fn mapped(&mut self, op: &Operation, operands: &[Known]) -> Option<Vec<Dim>> {
        let is_elementwise = Unary::of(op.kind).is_some() || Binary::of(op.kind).is_some();
        if !is_elementwise && !op.is(&prim::SELECT) && !op.is(&prim::CAST) {
            return None;
        }
        let ty = self.b.ty(op.result());
        // In any other type a size may wrap or round.
        if !matches!(ty.elem(), Elem::Bool | Elem::I32 | Elem::I64 | Elem::F32 | Elem::F64) {
            return None;
        }
        let sizes = ty.static_sizes()?;
        // For each element of the result, that of each operand.
        let mut rows = vec![Vec::new(); sizes.iter().product()];
        for (known, &operand) in operands.iter().zip(&op.operands) {
            let elements = known.dims()?;
            let own = self.b.ty(operand).static_sizes()?;
            for (row, at) in rows.iter_mut().zip(Offsets::broadcast(&own, &sizes)) {
                row.push(elements[at].clone());
            }
        }
        rows.iter().map(|row| self.element(op, row)).collect()
    }

    fn element(&mut self, op: &Operation, operands: &[Dim]) -> Option<Dim> {
        let (from, to) = (self.b.elem(op.operands[0]), self.b.elem(op.result()));
        match (Unary::of(op.kind), operands) {
            (Some(Unary::Neg), [x]) => Some(-x),
            (Some(Unary::Abs), [x]) => Some(x.maximum(&-x)),
            (Some(Unary::Floor | Unary::Ceil | Unary::Round), [x]) => Some(x.clone()),
            (Some(Unary::Not), [x]) if from == Elem::Bool => Some(Dim::ONE - x),
            (Some(_), _) => None,
            (None, [a, b]) => self.binary(Binary::of(op.kind)?, from, a, b),
            (None, [condition, a, b]) => Some(condition * a + (Dim::ONE - condition) * b),
            (None, [x]) if to == Elem::Bool => Some(differ(x, &Dim::ZERO)),
            (None, [x]) => Some(x.clone()),
            _ => None,
        }
    }

    fn binary(&mut self, op: Binary, elem: Elem, a: &Dim, b: &Dim) -> Option<Dim> {
        Some(match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => self.quotient(elem, a, b)?,
            Binary::Rem => a - self.quotient(elem, a, b)? * b,
            Binary::Pow if *b == 2 => a * a,
            Binary::Max => a.maximum(b),
            Binary::Min => a.minimum(b),
            Binary::And if elem == Elem::Bool => a.minimum(b),
            Binary::Or if elem == Elem::Bool => a.maximum(b),
            Binary::Xor if elem == Elem::Bool => differ(a, b),
            Binary::Eq => Dim::ONE - differ(a, b),
            Binary::Lt => less(a, b),
            Binary::Le => Dim::ONE - less(b, a),
            Binary::Pow | Binary::And | Binary::Or | Binary::Xor => return None,
        })
    }

    /// Integers round towards zero, which is down only if neither is negative.
    fn quotient(&mut self, elem: Elem, a: &Dim, b: &Dim) -> Option<Dim> {
        if let Some(exact) = a.exact_div(b) {
            return self.assume_at_most(&Dim::ONE, b).then_some(exact);
        }
        let magnitude = |x: &Dim| if x.is_at_most(&Dim::ZERO) { (-x, -1) } else { (x.clone(), 1) };
        let ((a, a_sign), (b, b_sign)) = (magnitude(a), magnitude(b));
        (!elem.is_float() && self.assume_at_most(&Dim::ZERO, &a) && self.assume_at_most(&Dim::ONE, &b))
            .then(|| a.floor_div(&b) * (a_sign * b_sign))
    }
}

fn is_small(dim: &Dim) -> bool {
    let is_exact = dim.terms().all(|(_, coefficient)| coefficient.unsigned_abs() <= MAX_COEFFICIENT);
    dim.as_constant().is_some() || (is_exact && symbol_count(dim) <= MAX_SYMBOLS)
}

/// 1 if `a < b`, and otherwise 0.
fn less(a: &Dim, b: &Dim) -> Dim {
    if b.is_at_most(a) { Dim::ZERO } else { (b - a).minimum(&Dim::ONE).maximum(&Dim::ZERO) }
}

/// 1 if `a != b`, and otherwise 0.
fn differ(a: &Dim, b: &Dim) -> Dim {
    less(a, b) + less(b, a)
}
