//! Dimensions as IR text spells them.

use std::fmt;

use super::{Atom, Dim};
use crate::text::SymbolName;

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(value) = self.as_constant() {
            return write!(f, "{value}");
        }
        let variable = self.terms().filter(|(atoms, _)| !atoms.is_empty());
        let constant = self.terms().filter(|(atoms, _)| atoms.is_empty());
        for (index, (atoms, coefficient)) in variable.chain(constant).enumerate() {
            f.write_str(match (index, coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let mut separator = "";
            if coefficient.unsigned_abs() != 1 || atoms.is_empty() {
                write!(f, "{}", coefficient.unsigned_abs())?;
                separator = "*";
            }
            for atom in atoms {
                write!(f, "{}{atom}", std::mem::replace(&mut separator, "*"))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Atom::Symbol(name) => SymbolName(name).fmt(f),
            Atom::FloorDiv(a, b) => write!(f, "floordiv({a}, {b})"),
            Atom::Min(a, b) => write!(f, "min({a}, {b})"),
            Atom::Max(a, b) => write!(f, "max({a}, {b})"),
        }
    }
}
