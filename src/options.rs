//! How a model is compiled and run.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// Choices for loading a model. The defaults fuse everything and run in f32 on every physical core.
///
/// ```
/// use eggfuse::{Options, Precision};
///
/// let options = Options::new().threads(2).precision(Precision::Bf16);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) backend: Backend,
    pub(crate) precision: Precision,
    pub(crate) threads: usize,
}

impl Options {
    /// The defaults.
    pub fn new() -> Options {
        Options::default()
    }

    /// What runs the model.
    pub fn backend(self, backend: Backend) -> Options {
        Options { backend, ..self }
    }

    /// How the native back end multiplies matrices.
    pub fn precision(self, precision: Precision) -> Options {
        Options { precision, ..self }
    }

    /// The threads that work on one run, its caller included. 0, the default, is one for each physical core
    /// that the process may use. The results do not depend on it.
    pub fn threads(self, threads: usize) -> Options {
        Options { threads, ..self }
    }
}

/// An enum whose variants read and display as the command line's words for them.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$meta])* $variant,)*
        }

        impl $name {
            pub(crate) const WORDS: &[&str] = &[$($word),*];
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(word: &str) -> Result<$name> {
                match word {
                    $($word => Ok($name::$variant),)*
                    _ => Err(unknown(word, $name::WORDS)),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $($name::$variant => $word,)* })
            }
        }
    };
}

fn unknown(word: &str, known: &[&str]) -> Error {
    Error::new(ErrorKind::Usage, format!("expected one of {}, found {word:?}", known.join(", ")))
}

choices! {
    /// What runs a model. All but the first are slow, and exist to check it against.
    Backend {
        /// The fused loops, on SIMD kernels and generated code.
        #[default]
        Native "native",
        /// The fused loops, one scalar at a time.
        Interp "interp",
        /// The graph as it was read, one op at a time.
        Reference "reference",
    }
}

choices! {
    /// The precision of matrix products.
    Precision {
        /// Operands are used as they are, and sums are f32.
        #[default]
        F32 "f32",
        /// Products with weights may round their operands to bf16. Sums are still f32.
        Bf16 "bf16",
    }
}
