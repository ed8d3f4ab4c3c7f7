//! Matching the arguments of one call against a function's signature.

use std::collections::HashSet;

use crate::{
    Bindings, Cause, Diagnostic, Dim, Function, Param, Result, SYMBOL, Scalar, Symbol, TensorRef, Trait, Type,
};

impl Function {
    /// The symbols that a call binds, sorted.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for (param, ty) in self.typed_params() {
            symbols.extend(ty.shape().iter().filter_map(Dim::as_symbol).chain(&param.binds).cloned());
        }
        symbols.sort();
        symbols.dedup();
        symbols
    }

    /// The symbols that are bound during a run, in that order.
    pub fn found_symbols(&self) -> impl Iterator<Item = Symbol> {
        self.ops(Function::BODY).filter(|op| op.kind.has(Trait::Binds)).map(|op| SYMBOL.of(&op.attrs))
    }

    /// `name`, with a number added if a symbol is called that.
    pub fn new_symbol(&self, name: &str) -> Symbol {
        let taken: HashSet<_> = self.symbols().into_iter().chain(self.found_symbols()).collect();
        let mut names =
            std::iter::once(name.into()).chain((2..).map(|count| format!("{name}_{count}").into()));
        names.find(|name| !taken.contains(name)).expect("the names never end")
    }

    /// Binds a symbol that a run has found the `value` of, and checks the guards that waited for it.
    pub fn bind_found(&self, symbol: &Symbol, value: Scalar, bindings: &mut Bindings) -> Result<()> {
        if !bindings.bind(symbol, value.to_i64()) {
            return Err(Diagnostic::new(
                Cause::Input,
                format!("expected a size for {symbol}, found {value}"),
            ));
        }
        self.check_guards(bindings)
    }

    /// Checks the guards whose symbols all have values.
    pub fn check_guards(&self, bindings: &Bindings) -> Result<()> {
        let mut decided = self.guards.iter().filter(|guard| guard.is_decided_by(bindings));
        decided.try_for_each(|guard| guard.check(bindings))
    }

    /// Binds the symbols from the arguments, then checks every dimension and guard. Allocates only to fail.
    pub fn bind<'a>(
        &self,
        arguments: impl ExactSizeIterator<Item = TensorRef<'a>> + Clone,
        bindings: &mut Bindings,
    ) -> Result<()> {
        if arguments.len() != self.params.len() {
            let message = format!("expected {} inputs, found {}", self.params.len(), arguments.len());
            return Err(Diagnostic::new(Cause::Input, message));
        }
        bindings.clear();
        for ((param, ty), argument) in self.typed_params().zip(arguments.clone()) {
            if (argument.elem, argument.sizes.len()) != (ty.elem(), ty.rank()) {
                return Err(mismatch(param, ty, argument, ""));
            }
            let bytes =
                argument.sizes.iter().try_fold(ty.elem().bytes(), |bytes, &size| bytes.checked_mul(size));
            if bytes != Some(argument.data.len()) {
                return Err(mismatch(param, ty, argument, &format!(" in {} bytes", argument.data.len())));
            }
            for (dim, &size) in ty.shape().iter().zip(argument.sizes) {
                if let Some(symbol) = dim.as_symbol() {
                    bindings.bind(symbol, size as i64);
                }
            }
            if let (Some(symbol), 1) = (&param.binds, argument.len())
                && !bindings.bind(symbol, argument.get(0).to_i64())
            {
                let (name, found) = (&param.name, argument.get(0));
                let message = format!("input {name:?}: expected a size for {symbol}, found {found}");
                return Err(Diagnostic::new(Cause::Input, message));
            }
        }
        for ((param, ty), argument) in self.typed_params().zip(arguments) {
            for (dim, &size) in ty.shape().iter().zip(argument.sizes) {
                match dim.evaluate(bindings) {
                    Some(value) if value == size as i64 => {}
                    Some(value) if dim.as_constant().is_none() => {
                        return Err(mismatch(param, ty, argument, &format!(", where {dim} is {value}")));
                    }
                    _ => return Err(mismatch(param, ty, argument, "")),
                }
            }
        }
        self.check_guards(bindings)
    }
}

fn mismatch(param: &Param, ty: &Type, argument: TensorRef<'_>, detail: &str) -> Diagnostic {
    let expected = Type::tensor(ty.elem(), ty.shape());
    let found = Type::tensor(argument.elem, argument.sizes.iter().copied());
    Diagnostic::new(
        Cause::Input,
        format!("input {:?}: expected {expected}, found {found}{detail}", param.name),
    )
}
