//! Which symbols something depends on, so that new sizes redo only what they must.

use eggfuse_ir::{Bindings, Dim, Symbol};

/// A bit for each symbol. Those past the last bit share it.
pub(crate) type SymbolSet = u64;

/// The symbols that a call binds, sorted.
pub(crate) struct Symbols(pub Vec<Symbol>);

impl Symbols {
    pub(crate) fn within(&self, dim: &Dim) -> SymbolSet {
        let mut set = 0;
        dim.visit_symbols(&mut |symbol| set |= self.0.binary_search(symbol).map_or(0, bit));
        set
    }

    /// Those whose values differ between two calls.
    pub(crate) fn changed(&self, old: &Bindings, new: &Bindings) -> SymbolSet {
        let changed = self.0.iter().enumerate().filter(|(_, symbol)| old.get(symbol) != new.get(symbol));
        changed.fold(0, |set, (index, _)| set | bit(index))
    }
}

fn bit(index: usize) -> SymbolSet {
    1 << index.min(SymbolSet::BITS as usize - 1)
}
