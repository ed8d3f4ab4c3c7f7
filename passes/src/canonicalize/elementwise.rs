//! Rules for elementwise ops.

use eggfuse_dialects::prim::{self, Binary, Prim, Unary};
use eggfuse_dialects::shapes::broadcast;
use eggfuse_ir::{Elem, Operation, Scalar, Shape, Trait, Type, Value, Values};

use super::Simplifier;

impl Simplifier<'_> {
    pub(super) fn elementwise(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let simpler = match op.operands[..] {
            [x] if op.is(&prim::CAST) => self.cast(x, ty.elem()),
            // --x = x
            [x] if matches!(Unary::of(op.kind), Some(Unary::Neg | Unary::Not)) => self.source(x, op.kind),
            [a, b] => self.without_identity(Binary::of(op.kind)?, a, b),
            [condition, a, b] => self.select(condition, a, b),
            _ => None,
        };
        // An operand that went may have been what gave the result its shape.
        let value = simpler.or_else(|| self.with_smaller_operands(op, ty))?;
        self.b.broadcast(value, ty.shape()).ok()
    }

    fn cast(&mut self, x: Value, to: Elem) -> Option<Value> {
        let from = self.b.elem(x);
        if from == to {
            return Some(x);
        }
        let source =
            self.source(x, &prim::CAST).filter(|&source| holds_every_value(from, self.b.elem(source)))?;
        self.b.cast(source, to).ok()
    }

    /// x 1 = x, and its like.
    fn without_identity(&self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let is_identity = |value| self.splat(value).is_some_and(|n| is_right_identity(op, self.b.elem(a), n));
        let is_two_sided = op.kind().has(Trait::Commutative) || matches!(op, Binary::Max | Binary::Min);
        if is_identity(b) { Some(a) } else { (is_two_sided && is_identity(a)).then_some(b) }
    }

    fn select(&mut self, condition: Value, a: Value, b: Value) -> Option<Value> {
        if let Some(holds) = self.splat(condition) {
            return Some(if holds.is_true() { a } else { b });
        }
        if a == b {
            return Some(a);
        }
        if self.b.elem(a) == Elem::Bool
            && [a, b].map(|x| self.splat(x).map(Scalar::is_true)) == [Some(true), Some(false)]
        {
            return Some(condition);
        }
        // select(!c, a, b) = select(c, b, a)
        let opposite = self.source(condition, Unary::Not.kind())?;
        self.b.select(opposite, b, a).ok()
    }

    /// The op on its operands as they were before they were broadcast. It may then need a broadcast itself.
    fn with_smaller_operands(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let mut operands: Values =
            op.operands.iter().map(|&x| self.source(x, &prim::BROADCAST).unwrap_or(x)).collect();
        // Leading axes of size 1 go only where the result keeps its rank, as nothing else is gained.
        for at in 0..operands.len() {
            let (x, rank) = (operands[at], self.b.rank(operands[at]));
            let has_rank = |(other, &y): (usize, &Value)| other != at && self.b.rank(y) >= rank;
            if rank > 0 && operands.iter().enumerate().any(has_rank) {
                operands[at] = self.without_leading_ones(x).or_else(|| self.as_scalar(x)).unwrap_or(x);
            }
        }
        if operands == op.operands {
            return None;
        }
        let shape =
            operands.iter().try_fold(Shape::new(), |shape, &x| broadcast(&shape, &self.b.shape(x))).ok()?;
        self.b.typed_op(op.kind, &operands, op.attrs.clone(), ty.with_shape(shape)).ok()
    }

    /// A constant of one element, with rank 0.
    fn as_scalar(&mut self, x: Value) -> Option<Value> {
        let ty = self.b.ty(x);
        let number = self.splat(x).filter(|_| ty.element_count() == 1)?;
        self.b.scalar(ty.elem(), number).ok()
    }
}

/// Whether `x op n` is `x`, bit for bit. For floats `x + 0` is not: it turns -0 into 0.
fn is_right_identity(op: Binary, elem: Elem, n: Scalar) -> bool {
    let is = |expected: f64| n.to_f64().to_bits() == expected.to_bits();
    match op {
        Binary::Add if elem.is_float() => is(-0.0),
        Binary::Add | Binary::Sub | Binary::Or | Binary::Xor => is(0.0),
        Binary::Mul | Binary::Div | Binary::Pow => is(1.0),
        Binary::And => elem == Elem::Bool && n.is_true(),
        Binary::Max => n == elem.extremes().0,
        Binary::Min => n == elem.extremes().1,
        _ => false,
    }
}

/// Whether a cast from `narrow` to `wide` loses nothing.
fn holds_every_value(wide: Elem, narrow: Elem) -> bool {
    if narrow.is_float() {
        return wide.is_float() && wide.bytes() > narrow.bytes();
    }
    // The greatest integer needs the most bits of any, so a float that holds it holds them all.
    let (low, high) = narrow.extremes();
    [low, high].into_iter().all(|n| match wide.convert(n) {
        Scalar::Float(x) => Scalar::Int(x as i128) == n,
        converted => converted == n,
    })
}
