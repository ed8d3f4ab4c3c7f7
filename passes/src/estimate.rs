//! How long work takes on a nominal machine. The rates are constants, so printed IR is the same on every real one.

use eggfuse_ir::{Atom, Bindings, Dim};

/// Additions or multiply-adds in a nanosecond.
const RATE: f64 = 64.0;
/// Bytes in a nanosecond.
const BANDWIDTH: f64 = 16.0;
/// Arithmetic and memory traffic overlap, but for this share of the lesser.
const EXPOSED: f64 = 0.125;
/// The runs that share the work that is done at load.
pub(crate) const RUNS: f64 = 1024.0;

/// In nanoseconds.
pub(crate) fn time(arithmetic: f64, bytes: f64) -> f64 {
    let (computing, moving) = (arithmetic / RATE, bytes / BANDWIDTH);
    computing.max(moving) + EXPOSED * computing.min(moving)
}

/// A size for every symbol.
#[derive(Clone, Debug)]
pub(crate) struct Scale {
    hints: Bindings,
    otherwise: f64,
}

impl Scale {
    /// What a symbol is taken to be unless a hint says otherwise.
    pub(crate) const LARGE: f64 = 4096.0;

    pub(crate) fn typical(hints: &Bindings) -> Scale {
        Scale { hints: hints.clone(), otherwise: Scale::LARGE }
    }

    /// With 1 for each symbol that has no hint.
    pub(crate) fn least(&self) -> Scale {
        Scale { otherwise: 1.0, ..self.clone() }
    }

    /// A float, since a product of large sizes may be past any integer.
    pub(crate) fn size(&self, dim: &Dim) -> f64 {
        self.value(dim).max(0.0)
    }

    fn value(&self, dim: &Dim) -> f64 {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => self.hints.get(symbol).map_or(self.otherwise, |size| size as f64),
            Atom::FloorDiv(a, b) => (self.value(a) / self.value(b).max(1.0)).floor(),
            Atom::Min(a, b) => self.value(a).min(self.value(b)),
            Atom::Max(a, b) => self.value(a).max(self.value(b)),
        };
        dim.terms()
            .map(|(atoms, coefficient)| atoms.iter().map(atom).product::<f64>() * coefficient as f64)
            .sum()
    }
}

impl Default for Scale {
    fn default() -> Scale {
        Scale::typical(&Bindings::default())
    }
}
