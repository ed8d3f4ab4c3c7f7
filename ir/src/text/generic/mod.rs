//! MLIR's generic syntax, for `mlir-opt --allow-unregistered-dialect` and other tools built on MLIR.
//!
//! MLIR's types have no symbols, so a symbolic dimension is `?`, and `eggfuse.` attributes hold that and all
//! else that MLIR has no place for. `lexer` and the grammar make a `tree` of uniform ops, and `convert` turns
//! it into the `ast` of the ordinary text.

mod attrs;
mod convert;
mod lexer;
mod literal;
mod locations;
mod op_names;
mod printer;
mod tree;
mod types;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, unreachable_pub)]
    grammar,
    "/text/generic/grammar.rs"
);

pub(super) use convert::module as convert;
pub(super) use lexer::is_generic;
pub(super) use printer::module as print;

use super::{Read, explain};

const PREFIX: &str = "eggfuse.";
const VERSION_KEY: &str = "eggfuse.version";
const ATTRS: &str = "eggfuse.attrs";
const OPS: &str = "eggfuse.ops";
const PARAMS: &str = "eggfuse.params";
const DEFAULTS: &str = "eggfuse.defaults";
const OUTPUTS: &str = "eggfuse.outputs";
const GUARDS: &str = "eggfuse.guards";
const SHAPES: &str = "eggfuse.shapes";
const ARGUMENTS: &str = "eggfuse.arguments";

const MODULE: &str = "builtin.module";
const FUNCTION: &str = "func.func";
const RETURN: &str = "func.return";
const YIELD: &str = "eggfuse.yield";

pub(super) fn parse(text: &str) -> Read<Vec<tree::Item<'_>>> {
    grammar::FileParser::new().parse(lexer::tokens(text)).map_err(|error| explain(error, text))
}
