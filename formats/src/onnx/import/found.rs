//! Sizes that depend on values. Each becomes a symbol that the run binds, so that a new value needs no compilation.

use std::collections::HashSet;

use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Dim, Function, MAX_RANK, MAX_SYMBOLS, Operation, Result, Value};

use super::Importer;
use super::known::Known;
use crate::onnx::constant_ops;

/// As many as a `Pad` takes.
const MAX_SIZES: usize = 2 * MAX_RANK;

impl Importer<'_> {
    /// The one integer in `value` as a size. `None` unless it may differ between calls, and the run can bind it here.
    pub(super) fn found_size(&mut self, value: Value, name: &str) -> Result<Option<Dim>> {
        if !self.can_find(value) {
            return Ok(None);
        }
        let size = self.b.bind(value, name)?;
        self.symbols.extend(size.as_symbol().cloned());
        self.found.extend(size.as_symbol().cloned());
        Ok(Some(size))
    }

    /// Makes the list `value` known, if it can, by finding the integers that it is put together from. So an entry that
    /// is a constant or a size already stays one, and lists with a common source share its symbols.
    pub(super) fn find_sizes(&mut self, value: Value) -> Result<()> {
        let (mut pending, mut unknowns, mut sources) = (vec![value], HashSet::new(), Vec::new());
        while let Some(next) = pending.pop() {
            if self.tracked(next).is_some() || !unknowns.insert(next) {
                continue;
            }
            let op = self.tracked_producer(next).filter(|op| !may_read_negatives(op)).cloned();
            match op.filter(|op| op.operands.iter().all(|&x| self.tracked(x).is_some() || self.is_list(x))) {
                Some(op) => pending.extend(op.operands),
                None => sources.push(next),
            }
        }
        self.known.retain(|value, _| !unknowns.contains(value));
        for source in sources {
            self.find_each(source)?;
        }
        if self.tracked(value).is_none() { self.find_each(value) } else { Ok(()) }
    }

    fn find_each(&mut self, list: Value) -> Result<()> {
        if !self.is_list(list) || !self.can_find(list) {
            return Ok(());
        }
        let count = self.b.ty(list).element_count();
        let (flat, mut sizes) = (self.b.reshape(list, std::slice::from_ref(&count))?, Vec::new());
        for index in 0..count.as_usize().unwrap_or(0) {
            let entry = self.b.slice(flat, 0, index, 1)?;
            sizes.extend(self.found_size(entry, "size")?);
        }
        if count == sizes.len() as i64 {
            self.known.insert(list, Some(Known::Symbolic(sizes.into())));
        }
        Ok(())
    }

    fn is_list(&self, value: Value) -> bool {
        let ty = self.b.function.ty(value);
        !ty.elem().is_float() && ty.element_count().as_usize().is_some_and(|count| count <= MAX_SIZES)
    }

    fn can_find(&mut self, value: Value) -> bool {
        if !self.finds_sizes || self.b.region != Function::BODY || self.symbols.len() >= MAX_SYMBOLS {
            return false;
        }
        let ((ancestors, inputs), function) = (self.ancestors(value), &*self.b.function);
        // An input's default is nearly always its value, and may be no size, such as a reshape's -1.
        if inputs.iter().any(|&index| self.model.has_initializer(&function.params[index].name)) {
            return false;
        }
        let varies = |op: &Operation| op.is(&prim::SEED) || constant_ops::is_symbolic(function, op);
        ancestors.iter().any(|&x| function.producer(x).is_none_or(varies))
    }
}

/// Whether `op` is one that models use on numbers below zero, which no symbol can hold.
fn may_read_negatives(op: &Operation) -> bool {
    [Binary::Max.kind(), Unary::Abs.kind()].contains(&op.kind) || Reduction::of(op.kind).is_some()
}
