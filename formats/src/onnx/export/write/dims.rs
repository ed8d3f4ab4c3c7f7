//! Dimensions as values, computed from the inputs' shapes.

use eggfuse_ir::{Atom, Dim, Elem, Location, Result, Symbol, Tensor, attrs};

use super::Writer;
use super::graph::Name;

impl Writer<'_> {
    pub(super) fn integers(&mut self, values: &[i64]) -> Result<Name> {
        Ok(self.constant(Tensor::from_values(Elem::I64, &[values.len()], values)?))
    }

    /// An i64 vector of `dims`.
    pub(super) fn vector(&mut self, dims: &[Dim]) -> Result<Name> {
        self.shared(|w| w.joined(dims))
    }

    /// Many ops need the same dimensions, so their nodes are named after none of them.
    fn shared(&mut self, write: impl FnOnce(&mut Self) -> Result<Name>) -> Result<Name> {
        let loc = std::mem::replace(&mut self.loc, Location::Node("dims".into()));
        let name = write(self);
        self.loc = loc;
        name
    }

    fn joined(&mut self, dims: &[Dim]) -> Result<Name> {
        let mut parts = Vec::new();
        for run in dims.chunk_by(|a, b| a.as_constant().and(b.as_constant()).is_some()) {
            parts.push(match run.iter().map(Dim::as_constant).collect::<Option<Vec<_>>>() {
                Some(values) => self.integers(&values)?,
                None => self.dim(&run[0])?,
            });
        }
        match parts.len() {
            0 => self.integers(&[]),
            1 => Ok(parts.swap_remove(0)),
            _ => self.node("Concat", &parts, attrs! { axis: 0i64 }),
        }
    }

    /// An i64 of rank 0.
    pub(super) fn scalar(&mut self, dim: &Dim) -> Result<Name> {
        if let Some(value) = dim.as_constant() {
            return Ok(self.constant(Tensor::from_values(Elem::I64, &[], &[value])?));
        }
        self.shared(|w| w.dim(dim).and_then(|vector| w.with_axes("Squeeze", vector, &[0])))
    }

    /// An i64 vector of one element.
    fn dim(&mut self, dim: &Dim) -> Result<Name> {
        let mut sum = None;
        for (atoms, coefficient) in dim.terms() {
            let mut product =
                (coefficient != 1 || atoms.is_empty()).then(|| self.integers(&[coefficient])).transpose()?;
            for atom in atoms {
                let factor = self.atom(atom)?;
                product = self.combined("Mul", product, Some(factor))?;
            }
            sum = self.combined("Add", sum, product)?;
        }
        sum.map_or_else(|| self.integers(&[0]), Ok)
    }

    /// The operator applied to both values, or else whichever of them there is.
    pub(super) fn combined(
        &mut self,
        op_type: &str,
        a: Option<Name>,
        b: Option<Name>,
    ) -> Result<Option<Name>> {
        match (a, b) {
            (Some(a), Some(b)) => self.plain(op_type, &[a, b]).map(Some),
            (a, b) => Ok(a.or(b)),
        }
    }

    fn atom(&mut self, atom: &Atom) -> Result<Name> {
        let (op_type, a, b) = match atom {
            Atom::Symbol(symbol) => return self.symbol(symbol),
            Atom::FloorDiv(a, b) => return self.floor_div(a, b),
            Atom::Min(a, b) => ("Min", a, b),
            Atom::Max(a, b) => ("Max", a, b),
        };
        let operands = [self.dim(a)?, self.dim(b)?];
        self.extreme(op_type, &operands, Elem::I64)
    }

    /// `Div` rounds towards zero, and fails for a divisor of 0.
    fn floor_div(&mut self, a: &Dim, b: &Dim) -> Result<Name> {
        // A division by 0 is written as 0 / 1.
        let is_nonzero = b.maximum(&-b).minimum(&Dim::ONE);
        let mut dividend = self.dim(&(a * &is_nonzero))?;
        let divisor = self.dim(&(b + 1 - is_nonzero))?;
        if !Dim::ZERO.is_at_most(a) || !Dim::ZERO.is_at_most(b) {
            let remainder = self.plain("Mod", &[&dividend, &divisor])?;
            dividend = self.plain("Sub", &[dividend, remainder])?;
        }
        self.plain("Div", &[dividend, divisor])
    }

    fn symbol(&mut self, symbol: &Symbol) -> Result<Name> {
        let function = self.frame.function;
        for (index, (_, ty)) in function.typed_params().enumerate() {
            if let Some(axis) = ty.shape().iter().position(|dim| dim.as_symbol() == Some(symbol)) {
                return self.size_of(&self.frame.inputs[index].clone(), axis);
            }
        }
        let index = function.params.iter().position(|param| param.binds.as_ref() == Some(symbol));
        let size = index.map(|index| &self.frame.inputs[index]).or(self.frame.found.get(symbol));
        let size = size.ok_or_else(|| format!("no input gives the dimension {symbol}"))?.clone();
        let operands = [self.cast(size, Elem::I64)?, self.integers(&[1])?];
        self.plain("Reshape", &operands)
    }

    /// The size of an axis of `x`, as a vector of one element.
    pub(super) fn size_of(&mut self, x: &str, axis: usize) -> Result<Name> {
        let operands = [self.plain("Shape", &[x])?, self.integers(&[axis as i64])?];
        self.plain("Gather", &operands)
    }
}
