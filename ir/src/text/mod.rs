//! The text form of the IR, which `docs/ir.md` describes.
//!
//! Reading has three steps: `lexer` makes tokens and bounds their nesting, the grammar makes an `ast` that
//! knows no op, and `resolve` builds functions from it by looking each op up in the dialects' tables.
//! `generic` makes the same `ast` from MLIR's generic syntax.

mod ast;
mod generic;
mod lexer;
mod literal;
mod names;
mod position;
mod printer;
mod resolve;
mod shape;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, unreachable_pub)]
    grammar,
    "/text/grammar.rs"
);

use lalrpop_util::ParseError;

pub(crate) use literal::SymbolName;
pub(crate) use position::without_bom;

use crate::{Dialect, Module, Result};
use lexer::{Goal, Lexer};
use position::Positions;

/// The version of the text format that is printed, and the newest that is read.
const VERSION: u64 = 1;

/// Parses and verifies a module, in either syntax. `file` names the text in locations.
pub fn parse(text: &str, file: &str, dialects: &[&Dialect]) -> Result<Module> {
    let text = without_bom(text);
    let mut positions = Positions::new(file, text);
    let module = read(text).map_err(|error| positions.diagnostic(error))?;
    let module = resolve::module(module, dialects, &mut positions)?;
    module.verify()?;
    Ok(module)
}

/// The two syntaxes may start alike, so the generic one is tried when the ordinary one fails.
fn read(text: &str) -> Read<ast::Module<'_>> {
    let ordinary = match read_as(Goal::Module, text) {
        Ok(ast::Text::Module(module)) => return Ok(module),
        Ok(_) => unreachable!("it was read as a module"),
        Err(error) => error,
    };
    if !generic::is_generic(text) {
        return Err(ordinary);
    }
    // If both fail, the text was meant as the one that got further.
    generic::convert(
        generic::parse(text).map_err(|error| if error.at < ordinary.at { ordinary } else { error })?,
    )
}

fn read_as(goal: Goal, text: &str) -> Read<ast::Text<'_>> {
    grammar::TextParser::new().parse(Lexer::new(goal, text)).map_err(|error| explain(error, text))
}

/// How to print. `Display` on a module or a function uses the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct PrintOptions {
    /// End each op with its `loc(...)`.
    pub locations: bool,
    /// Use MLIR's generic syntax, which MLIR's tools read, as does [`parse`].
    pub generic: bool,
}

pub fn print(module: &Module, options: PrintOptions) -> String {
    let write = if options.generic { generic::print } else { printer::module };
    std::fmt::from_fn(|f| write(f, module, options.locations)).to_string()
}

type Read<T> = Result<T, TextError>;

/// A mistake at a byte offset of the text.
#[derive(Clone, Debug, PartialEq)]
struct TextError {
    at: usize,
    message: String,
}

impl TextError {
    fn new(at: usize, message: impl Into<String>) -> TextError {
        TextError { at, message: message.into() }
    }
}

fn explain<T>(error: ParseError<usize, T, TextError>, text: &str) -> TextError {
    const LONGEST_QUOTE: usize = 40;
    let (at, found, expected) = match error {
        ParseError::User { error } => return error,
        ParseError::InvalidToken { location } => return TextError::new(location, "invalid token"),
        ParseError::UnrecognizedEof { location, expected } => {
            (location, "the end of the text".into(), expected)
        }
        ParseError::UnrecognizedToken { token: (start, _, end), expected } => {
            (start, format!("`{:.LONGEST_QUOTE$}`", &text[start..end]), expected)
        }
        ParseError::ExtraToken { token: (start, ..) } => (start, "more".into(), Vec::new()),
    };
    // The grammar names a class of tokens with a phrase, and any other token by its spelling.
    let mut choices: Vec<_> = expected
        .iter()
        .map(|name| name.trim_matches('"'))
        .map(|name| if name.contains(' ') { name.to_owned() } else { format!("`{name}`") })
        .collect();
    let last = choices.pop().unwrap_or_else(|| "the end of the text".into());
    let expected = if choices.is_empty() { last } else { format!("{} or {last}", choices.join(", ")) };
    TextError::new(at, format!("expected {expected}, found {found}"))
}
