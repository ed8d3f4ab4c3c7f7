//! What can be proved about the order of dimensions, knowing only that symbols are sizes.

use super::{Atom, Dim};

/// No size is larger, which lets `min(n, 2^63 - 1)`, an exporter's "to the end", simplify to `n`.
const MAX_SYMBOL: i128 = (1 << 31) - 1;
/// Each case split doubles the work, and real shapes need two or three.
const MAX_SPLITS: u32 = 4;

type Interval = (i128, i128);

impl Dim {
    /// Whether `self <= other` for every value of the symbols. `false` means "not proved".
    pub fn is_at_most(&self, other: &Dim) -> bool {
        match (self.as_constant(), other.as_constant()) {
            (Some(a), Some(b)) => a <= b,
            _ => self.interval().1 <= other.interval().0 || (other - self).is_nonnegative(MAX_SPLITS),
        }
    }

    /// Whether `self < other` for every value of the symbols. `false` means "not proved".
    pub fn is_below(&self, other: &Dim) -> bool {
        (self + 1).is_at_most(other)
    }

    fn is_nonnegative(&self, splits: u32) -> bool {
        let (low, high) = self.interval();
        if low >= 0 || high < 0 || splits == 0 {
            return low >= 0;
        }
        let compound = self.terms().find_map(|(atoms, coefficient)| match atoms {
            [atom @ (Atom::Min(..) | Atom::Max(..))] => Some((atom, coefficient)),
            [atom @ Atom::FloorDiv(_, by)] if by.as_constant() > Some(0) => Some((atom, coefficient)),
            _ => None,
        });
        let Some((atom, coefficient)) = compound else { return false };
        let rest = self - Dim::from_atom(atom.clone()) * coefficient;
        let holds_for = |case: &Dim| (&rest + case * coefficient).is_nonnegative(splits - 1);
        match (atom, coefficient > 0) {
            (Atom::Min(a, b), true) | (Atom::Max(a, b), false) => holds_for(a) && holds_for(b),
            (Atom::Min(a, b) | Atom::Max(a, b), _) => holds_for(a) || holds_for(b),
            // a - by < by * floor(a / by) <= a, and an integer above -1 is not negative.
            (Atom::FloorDiv(a, by), positive) => {
                let scaled = if positive { a - by + 1 } else { a.clone() };
                (&rest * by + scaled * coefficient + by - 1).is_nonnegative(splits - 1)
            }
            (Atom::Symbol(_), _) => false,
        }
    }

    fn interval(&self) -> Interval {
        self.terms().fold((0, 0), |sum, (atoms, coefficient)| {
            let start = (coefficient.into(), coefficient.into());
            let (low, high) = atoms.iter().map(Atom::interval).fold(start, multiply);
            (sum.0.saturating_add(low), sum.1.saturating_add(high))
        })
    }
}

impl Atom {
    fn interval(&self) -> Interval {
        let (a, b) = match self {
            Atom::Symbol(_) => return (0, MAX_SYMBOL),
            Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => (a.interval(), b.interval()),
        };
        match self {
            Atom::Min(..) => (a.0.min(b.0), a.1.min(b.1)),
            Atom::Max(..) => (a.0.max(b.0), a.1.max(b.1)),
            _ if b.0 == b.1 && b.0 > 0 => (a.0.div_euclid(b.0), a.1.div_euclid(b.0)),
            _ if b.0 >= 0 => (a.0.min(0), a.1.max(0)),
            _ => multiply(a, (-1, 1)),
        }
    }
}

fn multiply(a: Interval, b: Interval) -> Interval {
    let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.saturating_mul(y));
    corners.iter().fold((i128::MAX, i128::MIN), |(low, high), &corner| (low.min(corner), high.max(corner)))
}

/// Whether a symbol may be bound to `value`: the proofs above rely on it.
pub(super) fn is_size(value: i64) -> bool {
    (0..=MAX_SYMBOL).contains(&value.into())
}
