//! `--dim NAME=N`: sizes for a model's symbols, as hints to the cost, and where there are no inputs to take them from.

use clap::Args;
use eggfuse_ir::{Bindings, Dim, Function, Symbol, closest};

use crate::Result;
use crate::error::usage;

/// What a symbol gets without `--dim`: the first of these that the function's guards allow.
const DEFAULT_SIZES: [i64; 4] = [64, 16, 4, 1];

#[derive(Args)]
pub(super) struct DimArgs {
    /// The typical size of a symbolic dimension, by which products are ordered; made-up inputs and memory plans get it too, and else 1 for a batch and 64 for any other
    #[arg(long, value_name = "NAME=N", value_parser = parse)]
    dim: Vec<(String, i64)>,
}

fn parse(argument: &str) -> Result<(String, i64), String> {
    let (name, size) = argument.rsplit_once('=').ok_or("expected NAME=N")?;
    let size =
        size.parse::<i32>().ok().filter(|size| *size >= 0).ok_or("expected a size from 0 to 2147483647")?;
    Ok((name.into(), size.into()))
}

impl DimArgs {
    pub(super) fn is_empty(&self) -> bool {
        self.dim.is_empty()
    }

    /// The sizes that are given, of which the later holds.
    pub(super) fn given(&self) -> Bindings {
        self.dim.iter().rev().map(|(name, size)| (name.as_str().into(), *size)).collect()
    }

    /// A size for each symbol of `function`.
    pub(super) fn bindings(&self, function: &Function) -> Result<Bindings> {
        let mut symbols: Vec<&Symbol> = Vec::new();
        // The symbols that a boolean binds, which can only be 0 or 1.
        let mut flags = Vec::new();
        for (param, ty) in function.typed_params() {
            symbols.extend(ty.shape().iter().filter_map(Dim::as_symbol).chain(&param.binds));
            flags.extend(param.binds.as_ref().filter(|_| !ty.elem().is_integer()));
        }
        let found: Vec<Symbol> = function.found_symbols().collect();
        symbols.extend(&found);
        let names: Vec<&str> = symbols.iter().map(|symbol| symbol.as_ref()).collect();
        if let Some((name, _)) = self.dim.iter().find(|(name, _)| !names.contains(&name.as_str())) {
            let hint = closest(name, names);
            return Err(usage(format!("--dim: the model has no dimension called {name:?}{hint}")));
        }
        let with_default = |default: i64| -> Bindings {
            let size = |symbol: &Symbol| match self.dim.iter().rfind(|(name, _)| **name == **symbol) {
                Some(&(_, size)) => size,
                None if symbol.to_lowercase().contains("batch") || flags.contains(&symbol) => 1,
                None => default,
            };
            symbols.iter().map(|&symbol| (symbol.clone(), size(symbol))).collect()
        };
        let is_allowed =
            |bindings: &Bindings| function.guards.iter().all(|guard| guard.check(bindings).is_ok());
        let allowed = DEFAULT_SIZES.into_iter().map(with_default).find(is_allowed);
        Ok(allowed.unwrap_or_else(|| with_default(DEFAULT_SIZES[0])))
    }
}

/// ` with batch=1, sequence=64`, given the word `with`. Empty if there are no symbols.
pub(super) fn clause(word: &str, bindings: &Bindings) -> String {
    let sizes: Vec<_> =
        bindings.iter().map(|(symbol, size)| format!("{}={size}", symbol.escape_debug())).collect();
    if sizes.is_empty() { String::new() } else { format!(" {word} {}", sizes.join(", ")) }
}
