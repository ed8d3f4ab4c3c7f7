//! The mask that makes an attention operator treat hidden rows as the op does.

use eggfuse_dialects::nn::Attention;
use eggfuse_dialects::prim::{self, Binary, Prim, Reduction};
use eggfuse_ir::{Dim, Elem, Result, Scalar, Tensor, Trait, Value};

use super::Selector;

/// How many ops to look through for what a mask may hold.
const MAX_DEPTH: usize = 8;

impl Selector<'_, '_> {
    /// What to add to the scores of `queries` and `keys`; `None` if `is_causal` says it all.
    pub(super) fn mask(
        &mut self,
        attention: &Attention,
        bias: Option<Value>,
        like: Value,
        [queries, keys]: [&Dim; 2],
        is_contrib: bool,
    ) -> Result<Option<Value>> {
        let elem = self.b.elem(like);
        let (lowest, next_lowest) = lowest_floats(elem)?;
        let is_zero = |tensor: Tensor| tensor.iter().all(|x| x.to_f64() == 0.0);
        let mut mask = bias.filter(|&bias| !self.fixed.get(self.b.function, bias).is_some_and(is_zero));
        let may_hold = |x: f64| mask.is_some_and(|mask| self.may_hold(mask, x, MAX_DEPTH));
        let (mut may_hide_rows, may_hold_lowest) = (may_hold(f64::NEG_INFINITY), may_hold(lowest));

        let is_needed = |offset: &&Dim| mask.is_some() || is_contrib || **offset != 0;
        if let Some(offset) = attention.causal.as_ref().filter(is_needed) {
            let (visible, hidden) =
                (self.lower_triangle(queries, keys, offset)?, self.scalar(elem, f64::NEG_INFINITY)?);
            let shown = mask.map_or_else(|| self.scalar(elem, 0.0), Ok)?;
            mask = Some(self.select(visible, shown, hidden)?);
            may_hide_rows |= !Dim::ZERO.is_at_most(offset);
        }
        let Some(mut mask) = mask else { return Ok(None) };
        // ONNX Runtime adds the mask in f16, where a row of -10000 rounds the scores away. A softmax ignores a shift.
        if elem == Elem::F16 && bias.is_some() {
            let max = self.row_max(mask)?;
            let shift = self.binary_scalar(Binary::Max, max, lowest)?;
            mask = self.sub(mask, shift)?;
        }
        if is_contrib {
            return Ok(Some(mask));
        }
        // `Attention` gives zeros for a row of -inf, where the op gives NaN. `max - max` is NaN for just such a row.
        if may_hide_rows && attention.zero_rows.is_none() {
            let max = self.row_max(mask)?;
            let poison = self.sub(max, max)?;
            mask = self.add(mask, poison)?;
        }
        // ONNX Runtime's kernel takes the lowest float for -inf. Its neighbour swamps the scores just as well.
        if may_hold_lowest {
            let (is_lowest, next) =
                (self.binary_scalar(Binary::Eq, mask, lowest)?, self.scalar(elem, next_lowest)?);
            mask = self.select(is_lowest, next, mask)?;
        }
        Ok(Some(mask))
    }

    fn row_max(&mut self, mask: Value) -> Result<Value> {
        self.reduce(Reduction::Max, mask, &Vec::from_iter(self.b.rank(mask).checked_sub(1)))
    }

    /// A column that tells which queries have a score that neither `keep` nor causality replaces; `None` if all do.
    pub(super) fn sighted_queries(
        &mut self,
        attention: &Attention,
        keep: Option<Value>,
        [queries, keys]: [&Dim; 2],
    ) -> Result<Option<Value>> {
        let Some(mut scored) = keep else {
            let offset = attention.causal.as_ref().filter(|offset| !Dim::ZERO.is_at_most(offset));
            return offset.map(|offset| self.lower_triangle(queries, &Dim::ONE, offset)).transpose();
        };
        if let Some(offset) = &attention.causal {
            let visible = self.lower_triangle(queries, keys, offset)?;
            scored = self.binary(Binary::And, scored, visible)?;
        }
        let ones = self.cast(scored, Elem::F32)?;
        let count = self.reduce(Reduction::Sum, ones, &[3])?;
        self.cast(count, Elem::Bool).map(Some)
    }

    /// `false` if no element of `value` can be `x`.
    fn may_hold(&self, value: Value, x: f64, depth: usize) -> bool {
        let function = &*self.b.function;
        let holds = |tensor: &Tensor| tensor.iter().any(|element| element == Scalar::Float(x));
        if let Some(tensor) = self.fixed.get(function, value) {
            return holds(&tensor);
        }
        let Some(op) = function.producer(value).filter(|_| depth > 0) else { return true };
        let sources = match &op.operands[..] {
            [source, ..] if op.kind.has(Trait::View) || op.is(&prim::GATHER) => std::slice::from_ref(source),
            [condition, branches @ ..] if op.is(&prim::SELECT) => {
                let is_x = |y: Value| self.fixed.get(function, y).is_some_and(|y| y.len() == 1 && holds(&y));
                let replaces_x = self.producer(Binary::Eq.kind(), *condition).is_some_and(|test| {
                    test.operands.contains(&branches[1])
                        && test.operands.iter().any(|&y| is_x(y) && y != branches[1])
                });
                if replaces_x { &branches[..1] } else { branches }
            }
            _ => return true,
        };
        sources.iter().any(|&source| self.may_hold(source, x, depth - 1))
    }
}

/// The two lowest finite values of a float type.
fn lowest_floats(elem: Elem) -> Result<(f64, f64)> {
    let infinity = Tensor::from_values(elem, &[], &[f64::NEG_INFINITY])?;
    let bits = infinity.data().iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    let above = |steps: u64| elem.read(&(bits - steps).to_le_bytes(), 0).to_f64();
    Ok((above(1), above(2)))
}
