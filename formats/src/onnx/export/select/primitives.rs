//! `prim` ops that are not one node each: some are spelled with others, and some merge with their neighbours.

use eggfuse_dialects::prim::{self, Binary, Prim, Slice, Unary, Window};
use eggfuse_dialects::shapes::broadcasts_to;
use eggfuse_ir::{Attr, Attrs, Dim, Elem, Operation, Result, Value};

use super::{NODE, Selector, node};
use crate::onnx::export::fixed::MOST_MADE;

impl Selector<'_, '_> {
    /// What replaces `op`, if anything does.
    pub(super) fn primitive(&mut self, op: &Operation) -> Result<Option<Value>> {
        if op.is(&prim::CONSTANT) {
            return self.large_fill(op);
        }
        if op.results.iter().any(|&y| self.fixed.contains(y)) {
            return Ok(None);
        }
        let Some(&x) = op.operands.first() else { return Ok(None) };
        Ok(match op.kind {
            kind if kind == &prim::WINDOW => Some(self.windows(x, Window::of(&op.attrs))?),
            kind if kind == &prim::UPDATE_SLICE => Some(self.updated(x, op.operands[1], &op.attrs)?),
            kind if kind == &prim::CHECK_INDEX => {
                let positions = self.iota(op.attrs.dim("size"))?;
                Some(self.gather(positions, x, 0)?)
            }
            kind if kind == &prim::RESHAPE && self.producer(kind, x).is_some() => {
                Some(self.regrouped(x, &self.b.shape(op.result()))?)
            }
            kind if kind == &prim::TRANSPOSE => self.merged_transposes(op)?,
            kind if kind == Unary::Log1p.kind() => Some(self.log1p(x)?),
            kind if kind == Binary::Add.kind() => self.gemm(op),
            kind if kind == Binary::Max.kind() || kind == Binary::Min.kind() => self.clamp(op)?,
            _ => None,
        })
    }

    /// A large constant that is written as one number stays one number.
    fn large_fill(&mut self, op: &Operation) -> Result<Option<Value>> {
        let ty = self.b.ty(op.result());
        let is_fill = !matches!(op.attrs.get("value"), Some(Attr::List(_) | Attr::Bytes(_)));
        if !is_fill || ty.element_count().is_at_most(&MOST_MADE.into()) {
            return Ok(None);
        }
        let number = self.b.typed_op(op.kind, &[], op.attrs.clone(), ty.with_shape([Dim::ONE; 0]))?;
        self.broadcast(number, ty.shape()).map(Some)
    }

    /// `Softplus` after an exponential. Otherwise a logarithm, with Kahan's correction for the rounding of `1 + x`.
    fn log1p(&mut self, x: Value) -> Result<Value> {
        let elem = self.b.elem(x);
        if let Some(exp) =
            self.producer(Unary::Exp.kind(), x).filter(|_| matches!(elem, Elem::F16 | Elem::F32))
        {
            return Ok(self.node("Softplus", &exp.operands, Attrs::default()));
        }
        let x = self.cast(x, elem.widened())?;
        let sum = self.binary_scalar(Binary::Add, x, 1.0)?;
        let log = self.unary(Unary::Log, sum)?;
        let kept = self.binary_scalar(Binary::Sub, sum, 1.0)?;
        let corrected = self.div(x, kept).and_then(|ratio| self.mul(log, ratio))?;
        // The ratio is finite unless the sum is 1 or infinite. Only `Less` compares floats in every opset.
        let magnitude = self.unary(Unary::Abs, kept)?;
        let zero = self.scalar(elem.widened(), 0.0)?;
        let is_kept = self.binary(Binary::Lt, zero, magnitude)?;
        let is_finite = self.binary_scalar(Binary::Lt, magnitude, f64::INFINITY)?;
        let result = self.select(is_finite, corrected, log)?;
        let result = self.select(is_kept, result, x)?;
        self.cast(result, elem)
    }

    fn windows(&mut self, x: Value, window: Window) -> Result<Value> {
        let count = window.count(&self.b.shape(x)[window.axis]);
        let rank = self.b.rank(x);
        let mut multiples = |count: Dim, step: usize| {
            let numbers = self.iota(count)?;
            self.binary_scalar(Binary::Mul, numbers, step as i64)
        };
        let starts = multiples(count, window.step)?;
        let offsets = multiples(window.size.into(), window.dilation)?;
        let starts = self.unsqueeze(starts, 1)?;
        let indices = self.add(starts, offsets)?;
        let windows = self.gather(x, indices, window.axis)?;
        self.move_axis(windows, window.axis + 1, rank)
    }

    fn updated(&mut self, x: Value, update: Value, attrs: &Attrs) -> Result<Value> {
        let Slice { axis, start, size, .. } = Slice::updated_by(attrs, &self.b.ty(update));
        let end = &start + size;
        let length = self.b.shape(x)[axis].clone();
        let mut part =
            |start: Dim, size: Dim| (size != 0).then(|| self.slice(x, axis, start, size)).transpose();
        let parts = [part(Dim::ZERO, start)?, Some(update), part(end.clone(), length - end)?];
        self.concat(&Vec::from_iter(parts.into_iter().flatten()), axis)
    }

    fn merged_transposes(&mut self, op: &Operation) -> Result<Option<Value>> {
        let Some(earlier) = self.producer(&prim::TRANSPOSE, op.operands[0]) else { return Ok(None) };
        let first = earlier.attrs.indices("perm");
        let perm: Vec<usize> = op.attrs.indices("perm").iter().map(|&axis| first[axis]).collect();
        self.transpose(earlier.operands[0], &perm).map(Some)
    }

    /// A product of matrices, plus a bias.
    fn gemm(&mut self, sum: &Operation) -> Option<Value> {
        let ty = self.b.ty(sum.result());
        let (a, b) = (sum.operands[0], sum.operands[1]);
        if ty.rank() != 2 || !matches!(ty.elem(), Elem::F16 | Elem::F32 | Elem::F64) {
            return None;
        }
        let (product, bias) = [(a, b), (b, a)].into_iter().find_map(|(product, bias)| {
            let fits = broadcasts_to(&self.b.shape(bias), &self.b.shape(product));
            Some((self.sole_producer(&prim::MATMUL, product).filter(|_| fits)?, bias))
        })?;
        let mut operands = [product.operands[0], product.operands[1], bias];
        let mut attrs = Attrs::default();
        for (x, flag) in operands.iter_mut().zip(["transA", "transB"]) {
            let swap =
                self.producer(&prim::TRANSPOSE, *x).filter(|op| op.attrs.indices("perm")[..] == [1, 0]);
            if let Some(swap) = swap.filter(|_| !self.fixed.contains(*x)) {
                *x = swap.operands[0];
                attrs = attrs.with(flag, 1i64);
            }
        }
        Some(node(self.b, "Gemm", &operands, attrs, ty))
    }

    /// `Relu` or `Clip`, which runtimes merge into the convolution before them.
    fn clamp(&mut self, op: &Operation) -> Result<Option<Value>> {
        let elem = self.b.elem(op.result());
        let Some((x, bound)) = self.bounded(op).filter(|_| matches!(elem, Elem::F16 | Elem::F32)) else {
            return Ok(None);
        };
        if op.is(Binary::Max.kind()) {
            return Ok((bound == 0.0).then(|| self.node("Relu", &[x], Attrs::default())));
        }
        let floor = match self.producer(&NODE, x) {
            Some(relu) if relu.attrs.str("op_type") == "Relu" => Some((relu.operands[0], 0.0)),
            _ => self.sole_producer(Binary::Max.kind(), x).and_then(|max| self.bounded(&max)),
        };
        let Some((x, floor)) = floor.filter(|&(_, floor)| floor <= bound && self.opsets.current() >= 11)
        else {
            return Ok(None);
        };
        let operands = [x, self.scalar(elem, floor)?, self.scalar(elem, bound)?];
        Ok(Some(self.node("Clip", &operands, Attrs::default())))
    }

    /// The operands of a binary op, if one of them is a fixed number.
    fn bounded(&self, op: &Operation) -> Option<(Value, f64)> {
        let (a, b) = (op.operands[0], op.operands[1]);
        [(a, b), (b, a)]
            .into_iter()
            .filter(|&(_, bound)| self.b.rank(bound) == 0)
            .find_map(|(x, bound)| Some((x, self.fixed.get(self.b.function, bound)?.get(0).to_f64())))
    }
}
