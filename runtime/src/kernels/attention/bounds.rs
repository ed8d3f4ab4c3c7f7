//! Interval arithmetic for the ops of a body. It may say less than is true, and never more.

use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::Elem;

/// With more bits than this, an f64 no longer tells integers apart.
const EXACT_BITS: usize = 52;
/// Far more than the relative error of any elementary function.
const SLACK: f64 = 1e-4;

/// The least and the greatest that some values can be. A boolean is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Bounds {
    pub low: f64,
    pub high: f64,
}

impl Bounds {
    /// Even NaN. Every comparison with its ends is false, and so proves nothing.
    pub(super) const ANY: Bounds = Bounds::of(f64::NAN);
    /// Of no values at all.
    pub(super) const NONE: Bounds = Bounds { low: f64::INFINITY, high: f64::NEG_INFINITY };
    const BIT: Bounds = Bounds { low: 0.0, high: 1.0 };

    pub(super) const fn of(value: f64) -> Bounds {
        Bounds { low: value, high: value }
    }

    pub(super) fn within(magnitude: f64) -> Bounds {
        Bounds { low: -magnitude, high: magnitude }
    }

    /// The one value that they allow.
    pub(super) fn number(self) -> Option<f64> {
        (self.low == self.high).then_some(self.low)
    }

    pub(super) fn is_any(self) -> bool {
        self.low.is_nan() || self.high.is_nan()
    }

    pub(super) fn joined(self, other: Bounds) -> Bounds {
        match self.is_any() || other.is_any() {
            true => Bounds::ANY,
            false => Bounds { low: self.low.min(other.low), high: self.high.max(other.high) },
        }
    }

    /// Those of the same values as `elem`, if that neither wraps nor has to truncate them.
    pub(super) fn held_in(self, elem: Elem) -> Bounds {
        match elem {
            Elem::Bool if self.is_any() => Bounds::BIT,
            Elem::Bool | Elem::F64 => self,
            Elem::F32 => self.map(|x| f64::from(x as f32)),
            _ if elem.is_float() => self.map(|x| elem.convert(x.into()).to_f64()),
            _ => {
                let end =
                    (1u64 << EXACT_BITS.min(8 * elem.bytes() - usize::from(!elem.is_unsigned()))) as f64;
                let fits = self.low >= if elem.is_unsigned() { 0.0 } else { -end } && self.high < end;
                if fits { self } else { Bounds::ANY }
            }
        }
    }

    pub(super) fn cast(self, to: Elem) -> Bounds {
        match to {
            Elem::Bool => Bounds::truth(self.low > 0.0 || self.high < 0.0, self.number() == Some(0.0)),
            _ if to.is_float() => self.held_in(to),
            _ => self.map(f64::trunc).held_in(to),
        }
    }

    /// `elem` is the type of the result.
    pub(super) fn unary(self, op: Unary, elem: Elem) -> Bounds {
        let each = |x: f64| op.apply(Elem::F64, x.into()).to_f64();
        let bounds = match op {
            Unary::IsNan => Bounds::truth(false, !self.is_any()),
            Unary::Not if elem == Elem::Bool => Bounds { low: 1.0 - self.high, high: 1.0 - self.low },
            Unary::Not => Bounds::ANY,
            Unary::Neg => Bounds { low: -self.high, high: -self.low },
            Unary::Abs => self.around_zero(f64::abs),
            Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sqrt => self.map(each),
            Unary::Exp
            | Unary::Atan
            | Unary::Log
            | Unary::Log1p
            | Unary::Erf
            | Unary::Tanh
            | Unary::Sigmoid => self.map(each).loosened(),
            Unary::Sin | Unary::Cos if self.is_finite() => Bounds::within(1.0).loosened(),
            Unary::Sin | Unary::Cos => Bounds::ANY,
        };
        bounds.held_in(elem)
    }

    /// `elem` is the type of the result.
    pub(super) fn binary(self, op: Binary, other: Bounds, elem: Elem) -> Bounds {
        let (a, b) = (self, other);
        let corners = |each: fn(f64, f64) -> f64| {
            let values = [each(a.low, b.low), each(a.low, b.high), each(a.high, b.low), each(a.high, b.high)];
            values.into_iter().map(Bounds::of).fold(Bounds::NONE, Bounds::joined)
        };
        let bounds = match op {
            Binary::Lt => Bounds::truth(a.high < b.low, a.low >= b.high),
            Binary::Le => Bounds::truth(a.high <= b.low, a.low > b.high),
            Binary::Eq => Bounds::truth(a.number().is_some() && a == b, a.high < b.low || b.high < a.low),
            _ if a.is_any() || b.is_any() => Bounds::ANY,
            Binary::Add if !elem.is_float() => Bounds { low: a.low + b.low, high: a.high + b.high },
            Binary::Sub if !elem.is_float() => Bounds { low: a.low - b.high, high: a.high - b.low },
            Binary::Add => corners(|a, b| a + b),
            Binary::Sub => corners(|a, b| a - b),
            // Zero times an infinity need not lie in a corner.
            Binary::Mul if (a.has_zero() && !b.is_finite()) || (b.has_zero() && !a.is_finite()) => {
                Bounds::ANY
            }
            Binary::Mul => corners(|a, b| a * b),
            Binary::Div | Binary::Rem if b.has_zero() => Bounds::ANY,
            Binary::Div if elem.is_float() => corners(|a, b| a / b),
            Binary::Div => corners(|a, b| (a / b).trunc()),
            Binary::Rem if !elem.is_float() => match b.number() {
                Some(by) if a.low >= 0.0 && a.high - a.low <= a.high % by => a.map(|x| x % by),
                _ => Bounds::within(b.around_zero(f64::abs).high - 1.0).binary(
                    Binary::Max,
                    Bounds::of(a.low.min(0.0)),
                    elem,
                ),
            },
            Binary::Pow if elem.is_float() && a.low > 0.0 => corners(f64::powf).loosened(),
            Binary::Max => corners(f64::max),
            Binary::Min => corners(f64::min),
            Binary::And if elem == Elem::Bool => Bounds::truth(a.low + b.low == 2.0, a.high + b.high < 2.0),
            Binary::Or if elem == Elem::Bool => Bounds::truth(a.low + b.low > 0.0, a.high + b.high == 0.0),
            Binary::Xor if elem == Elem::Bool => corners(|a, b| (a - b).abs()),
            Binary::Rem | Binary::Pow | Binary::And | Binary::Or | Binary::Xor => Bounds::ANY,
        };
        bounds.held_in(elem)
    }

    fn truth(is_always: bool, is_never: bool) -> Bounds {
        Bounds { low: is_always.into(), high: (!is_never).into() }
    }

    fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    fn has_zero(self) -> bool {
        self.low <= 0.0 && self.high >= 0.0
    }

    /// Under a function that never falls.
    fn map(self, each: impl Fn(f64) -> f64) -> Bounds {
        Bounds::of(each(self.low)).joined(Bounds::of(each(self.high)))
    }

    /// Under a function that grows with the distance from zero.
    fn around_zero(self, each: fn(f64) -> f64) -> Bounds {
        self.map(each).joined(if self.has_zero() { Bounds::of(each(0.0)) } else { Bounds::NONE })
    }

    /// With room for the error of a function that is not correctly rounded.
    fn loosened(self) -> Bounds {
        let [shrunk, grown] = [1.0 - SLACK, 1.0 + SLACK].map(|factor| self.map(|x| x * factor));
        shrunk.joined(grown)
    }
}

#[cfg(test)]
mod tests {
    use eggfuse_ir::Scalar;

    use super::*;

    const VALUES: [f64; 17] = [
        f64::NEG_INFINITY,
        -3e38,
        -1e10,
        -128.0,
        -7.0,
        -2.0,
        -1.0,
        -0.5,
        0.0,
        0.5,
        1.0,
        2.0,
        5.0,
        7.0,
        127.0,
        3e38,
        f64::INFINITY,
    ];
    const ELEMS: [Elem; 5] = [Elem::Bool, Elem::I8, Elem::U8, Elem::I64, Elem::F32];

    /// Each run of the values that `elem` holds, with its bounds; and NaN, which may be any.
    fn runs(elem: Elem) -> Vec<(Bounds, Vec<Scalar>)> {
        let mut held: Vec<Scalar> = VALUES.iter().map(|&x| elem.convert(x.into())).collect();
        held.sort_by(|a, b| a.to_f64().total_cmp(&b.to_f64()));
        held.dedup();
        let runs = (1..=held.len()).flat_map(|length| held.windows(length));
        let bounds =
            |run: &[Scalar]| Bounds { low: run[0].to_f64(), high: run[run.len() - 1].to_f64() }.held_in(elem);
        let nan = elem.is_float().then(|| (Bounds::ANY, vec![f64::NAN.into(), 1.0.into()]));
        runs.map(|run| (bounds(run), run.to_vec())).chain(nan).collect()
    }

    fn holds(bounds: Bounds, elem: Elem, value: Scalar) -> bool {
        bounds.is_any() || (bounds.low..=bounds.high).contains(&elem.convert(value).to_f64())
    }

    #[test]
    fn every_result_lies_within_its_bounds() {
        for (elem, runs) in ELEMS.map(|elem| (elem, runs(elem))) {
            for (a, values) in &runs {
                for to in ELEMS {
                    assert!(values.iter().all(|&x| holds(a.cast(to), to, x)), "{a:?} from {elem} to {to}");
                }
                for (op, to) in Unary::ALL.iter().filter_map(|&op| Some((op, op.result_elem(elem)?))) {
                    let found = a.unary(op, to);
                    assert!(
                        values.iter().all(|&x| holds(found, to, op.apply(elem, x))),
                        "{op:?} {a:?} in {elem}"
                    );
                }
                for (op, to) in Binary::ALL.iter().filter_map(|&op| Some((op, op.result_elem(elem)?))) {
                    for (b, others) in &runs {
                        let found = a.binary(op, *b, to);
                        let is_right = |&x| others.iter().all(|&y| holds(found, to, op.apply(x, y)));
                        assert!(values.iter().all(is_right), "{op:?} {a:?} {b:?} in {elem}");
                    }
                }
            }
        }
    }
}
