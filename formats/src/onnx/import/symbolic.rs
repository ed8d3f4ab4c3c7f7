//! Evaluating `prim` ops on tensors whose elements are dimensions. A boolean is 0 or 1.
//!
//! A dimension is a mathematical integer, while an element wraps or rounds. So each result comes with the provisos
//! under which the two agree.

use std::collections::BTreeSet;

use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_dialects::reference;
use eggfuse_dialects::shapes::Offsets;
use eggfuse_ir::{Bindings, Dim, Elem, Operation, Scalar, Tensor, Trait};

use super::Importer;
use super::assume::symbol_count;
use super::known::{Known, whole_number};

/// An expression that mentions symbols more often is left to the run, so that repeated products cannot blow up.
const MAX_MENTIONS: usize = 48;
const MAX_PROVISOS: usize = 64;
/// Arithmetic on dimensions saturates, so a larger coefficient may not be the true one.
const MAX_COEFFICIENT: u64 = 1 << 62;

/// Pairs of dimensions, of which the first has to be at most the second.
#[derive(Clone, Default)]
pub(super) struct Provisos(pub BTreeSet<(Dim, Dim)>);

impl Importer<'_> {
    pub(super) fn evaluate_symbolically(
        &self,
        op: &Operation,
        operands: &[Known],
    ) -> Option<(Vec<Dim>, Provisos)> {
        let inherited = operands.iter().filter_map(Known::provisos).flat_map(|provisos| &provisos.0);
        let mut provisos = Provisos(inherited.cloned().collect());
        let dims = if op.is(&prim::DIM) {
            prim::dim_values(&op.attrs).to_vec()
        } else if op.kind.has(Trait::Layout) {
            self.moved(op, operands, None)?
        } else if let [data, Known::Constant(indices)] = operands
            && op.is(&prim::GATHER)
        {
            self.moved(op, std::slice::from_ref(data), Some(indices))?
        } else if let Some(reduction) = Reduction::of(op.kind) {
            vec![self.reduced(op, reduction, &operands[0].dims()?, &mut provisos)?]
        } else {
            self.mapped(op, operands, &mut provisos)?
        };
        (dims.iter().all(is_small) && provisos.0.len() <= MAX_PROVISOS).then_some((dims, provisos))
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

    fn reduced(
        &self,
        op: &Operation,
        reduction: Reduction,
        elements: &[Dim],
        provisos: &mut Provisos,
    ) -> Option<Dim> {
        let ty = self.b.ty(op.result());
        if ty.element_count() != 1 || reduction == Reduction::Mean {
            return None;
        }
        let (first, rest) = elements.split_first()?;
        rest.iter().try_fold(first.clone(), |total, element| {
            provisos.binary(reduction.combiner(), ty.elem(), &total, element)
        })
    }

    fn mapped(&self, op: &Operation, operands: &[Known], provisos: &mut Provisos) -> Option<Vec<Dim>> {
        if !prim::is_elementwise(op.kind) {
            return None;
        }
        let ty = self.b.ty(op.result());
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
        let from = self.b.elem(op.operands[0]);
        rows.iter().map(|row| provisos.element(op, [from, ty.elem()], row)).collect()
    }
}

impl Provisos {
    /// `None` if it can never hold.
    fn require(&mut self, low: &Dim, high: &Dim) -> Option<()> {
        if !low.is_at_most(high) {
            self.0.insert((low.clone(), high.clone()));
        }
        (!high.is_below(low)).then_some(())
    }

    /// `x`, provided that an element of type `elem` holds it exactly.
    fn held(&mut self, elem: Elem, x: Dim) -> Option<Dim> {
        if !is_small(&x) {
            return None;
        }
        let (low, high) = whole_range(elem);
        let is_safe = elem.is_integer() && elem.bytes() == 8 && is_like_a_count(&x);
        if !is_safe || low == 0 {
            self.require(&low.into(), &x)?;
        }
        if !is_safe {
            self.require(&x, &high.into())?;
        }
        Some(x)
    }

    fn element(&mut self, op: &Operation, [from, to]: [Elem; 2], operands: &[Dim]) -> Option<Dim> {
        match (Unary::of(op.kind), operands) {
            (Some(Unary::Neg), [x]) => self.held(to, -x),
            (Some(Unary::Abs), [x]) => self.held(to, x.maximum(&-x)),
            (Some(Unary::Floor | Unary::Ceil | Unary::Round), [x]) => Some(x.clone()),
            (Some(Unary::Not), [x]) if from == Elem::Bool => Some(Dim::ONE - x),
            (Some(_), _) => None,
            (None, [a, b]) => self.binary(Binary::of(op.kind)?, from, a, b),
            (None, [condition, a, b]) => Some(condition * a + (Dim::ONE - condition) * b),
            (None, [x]) if to == Elem::Bool => Some(differ(x, &Dim::ZERO)),
            (None, [x]) => match x.as_constant() {
                Some(x) => whole_number(to.convert(from.convert(x.into()))),
                None => self.held(to, x.clone()),
            },
            _ => None,
        }
    }

    fn binary(&mut self, op: Binary, elem: Elem, a: &Dim, b: &Dim) -> Option<Dim> {
        if let (Some(a), Some(b)) = (a.as_constant(), b.as_constant()) {
            let [a, b] = [a, b].map(|x| elem.convert(Scalar::from(x)));
            return whole_number(op.result_elem(elem)?.convert(op.apply(a, b)));
        }
        match op {
            Binary::Add => self.held(elem, a + b),
            Binary::Sub => self.held(elem, a - b),
            Binary::Mul => self.held(elem, a * b),
            Binary::Pow if *b == 2 => self.held(elem, a * a),
            Binary::Div => self.quotient(elem, a, b),
            Binary::Rem => Some(a - self.quotient(elem, a, b)? * b),
            Binary::Max => Some(a.maximum(b)),
            Binary::Min => Some(a.minimum(b)),
            Binary::And if elem == Elem::Bool => Some(a.minimum(b)),
            Binary::Or if elem == Elem::Bool => Some(a.maximum(b)),
            Binary::Xor if elem == Elem::Bool => Some(differ(a, b)),
            Binary::Eq => Some(Dim::ONE - differ(a, b)),
            Binary::Lt => Some(less(a, b)),
            Binary::Le => Some(Dim::ONE - less(b, a)),
            Binary::Pow | Binary::And | Binary::Or | Binary::Xor => None,
        }
    }

    /// Integers round towards zero, which is down only if neither is negative.
    fn quotient(&mut self, elem: Elem, a: &Dim, b: &Dim) -> Option<Dim> {
        let magnitude = |x: &Dim| if x.is_at_most(&Dim::ZERO) { (-x, -1) } else { (x.clone(), 1) };
        // The least i64 has no magnitude.
        if [a, b].contains(&&i64::MIN.into()) {
            return None;
        }
        let ((a, a_sign), (b, b_sign)) = (magnitude(a), magnitude(b));
        self.require(&Dim::ONE, &b)?;
        let quotient = match a.exact_div(&b) {
            Some(exact) => exact,
            None if elem.is_float() => return None,
            None => self.require(&Dim::ZERO, &a).map(|()| a.floor_div(&b))?,
        };
        Some(quotient * (a_sign * b_sign))
    }
}

/// The range in which `elem` holds every whole number, as far as a dimension does.
fn whole_range(elem: Elem) -> (i64, i64) {
    let digits = match elem {
        Elem::Bf16 => 8,
        Elem::F16 => 11,
        Elem::F32 => 24,
        Elem::F64 => 53,
        Elem::U64 => return (0, i64::MAX),
        _ => return (elem.extremes().0.to_i64(), elem.extremes().1.to_i64()),
    };
    (-(1 << digits), 1 << digits)
}

/// Whether each term is a modest multiple of distinct sizes, as a number of elements is. No tensor has enough elements
/// to overflow 64 bits, and a call in which such a dimension does overflow fails.
fn is_like_a_count(dim: &Dim) -> bool {
    const MODEST: u64 = 1 << 26;
    dim.terms().all(|(atoms, coefficient)| {
        coefficient.unsigned_abs() <= MODEST && atoms.windows(2).all(|pair| pair[0] != pair[1])
    })
}

fn is_small(dim: &Dim) -> bool {
    let is_exact = dim.terms().all(|(_, coefficient)| coefficient.unsigned_abs() <= MAX_COEFFICIENT);
    dim.as_constant().is_some() || (is_exact && symbol_count(dim) <= MAX_MENTIONS)
}

/// 1 if `a < b`, and otherwise 0.
fn less(a: &Dim, b: &Dim) -> Dim {
    if b.is_at_most(a) { Dim::ZERO } else { (b - a).minimum(&Dim::ONE).maximum(&Dim::ZERO) }
}

/// 1 if `a != b`, and otherwise 0.
fn differ(a: &Dim, b: &Dim) -> Dim {
    less(a, b) + less(b, a)
}
