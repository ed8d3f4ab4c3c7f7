//! Errors that name a place, and say what is at fault.

use std::fmt;
use std::ops::{Deref, DerefMut};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::Location;
use crate::text::without_bom;

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// Boxed, so that a `Result` stays in registers and each `?` is little code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic(Box<Fault>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub loc: Location,
    pub message: String,
    pub cause: Cause,
}

/// What is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The program, whatever its inputs. An error that is made from text alone has this cause.
    Model,
    /// The model may be sound, but needs something that eggfuse lacks, whatever the sizes.
    Unsupported,
    /// The model's symbolic sizes are past a limit, which fixed sizes always pass.
    TooSymbolic,
    /// The bytes are in no model's format.
    Format,
    /// The shapes or the values of one call's inputs.
    Input,
    /// The machine has too little memory.
    Memory,
    /// A file cannot be read.
    Io,
    /// Nothing: the caller asked for the work to stop.
    Interrupted,
}

impl Cause {
    /// Whether the fault lies in the model, in whichever way.
    pub fn is_in_model(self) -> bool {
        matches!(self, Cause::Model | Cause::Unsupported | Cause::TooSymbolic | Cause::Format)
    }
}

impl Diagnostic {
    pub fn new(cause: Cause, message: impl Into<String>) -> Diagnostic {
        Diagnostic::boxed(cause, message.into())
    }

    #[cold]
    #[inline(never)]
    fn boxed(cause: Cause, message: String) -> Diagnostic {
        Diagnostic(Box::new(Fault { loc: Location::Unknown, message, cause }))
    }

    pub fn at(loc: &Location, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Cause::Model, message).or_at(loc)
    }

    pub fn unsupported(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Cause::Unsupported, message)
    }

    /// Puts "`context`: " before the message, and keeps the cause and the place.
    pub fn within(mut self, context: impl fmt::Display) -> Diagnostic {
        self.message = format!("{context}: {}", self.message);
        self
    }

    pub fn caused_by(mut self, cause: Cause) -> Diagnostic {
        self.cause = cause;
        self
    }

    pub fn into_message(self) -> String {
        self.0.message
    }

    /// Gives the diagnostic a place if it has none.
    pub fn or_at(mut self, loc: &Location) -> Diagnostic {
        if self.loc == Location::Unknown {
            self.loc = loc.clone();
        }
        self
    }

    /// The diagnostic as a compiler shows it: with its source line if it points into `text`, the contents
    /// of `file`. There is no final line break.
    pub fn render(&self, file: &str, text: &str) -> String {
        let excerpt = self.loc.parts().iter().find_map(|part| match part {
            Location::Source { file: named, line, column } if **named == *file => {
                let (line, column) = (*line as usize, *column as usize);
                let source = without_bom(text).split('\n').nth(line.checked_sub(1)?)?.trim_end_matches('\r');
                let word = AnnotationKind::Primary.span(word_at(source, column.checked_sub(1)?));
                Some(Snippet::source(source).path(file).line_start(line).annotation(word))
            }
            _ => None,
        });
        match excerpt {
            Some(excerpt) => {
                Renderer::plain().render(&[Level::ERROR.primary_title(&self.message).element(excerpt)])
            }
            None => format!("error: {self}"),
        }
    }
}

/// The bytes of the name or the single character that starts at character `index` of `line`.
fn word_at(line: &str, index: usize) -> std::ops::Range<usize> {
    let Some((start, first)) = line.char_indices().nth(index) else { return line.len()..line.len() };
    let in_word = |c: char| c.is_alphanumeric() || "_.%@".contains(c);
    let length = line[start..].find(|c| !in_word(c)).unwrap_or(line.len() - start);
    start..start + length.max(first.len_utf8())
}

/// The end of a message about an unknown name: "; did you mean ...?", or nothing if no known name is like it.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LEAST_SIMILARITY: f64 = 0.6;
    /// Comparing takes time and memory in the product of the two lengths.
    const LONGEST_NAME: usize = 256;
    if name.len() > LONGEST_NAME {
        return String::new();
    }
    let scored = known.into_iter().map(|known| (strsim::normalized_damerau_levenshtein(name, known), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((similarity, known)) if similarity >= LEAST_SIMILARITY => format!("; did you mean `{known}`?"),
        _ => String::new(),
    }
}

impl Deref for Diagnostic {
    type Target = Fault;

    fn deref(&self) -> &Fault {
        &self.0
    }
}

impl DerefMut for Diagnostic {
    fn deref_mut(&mut self) -> &mut Fault {
        &mut self.0
    }
}

impl From<String> for Diagnostic {
    fn from(message: String) -> Diagnostic {
        Diagnostic::new(Cause::Model, message)
    }
}

impl From<&str> for Diagnostic {
    fn from(message: &str) -> Diagnostic {
        message.to_owned().into()
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.loc {
            Location::Unknown => f.write_str(&self.message),
            _ => write!(f, "{}: {}", self.loc, self.message),
        }
    }
}

impl std::error::Error for Diagnostic {}
