//! Errors that name a place.

use std::fmt;

use crate::Location;

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub loc: Location,
    pub message: String,
}

impl Diagnostic {
    pub fn at(loc: &Location, message: impl Into<String>) -> Diagnostic {
        Diagnostic { loc: loc.clone(), message: message.into() }
    }

    /// Gives the diagnostic a place if it has none.
    pub fn or_at(mut self, loc: &Location) -> Diagnostic {
        if self.loc == Location::Unknown {
            self.loc = loc.clone();
        }
        self
    }
}

impl From<String> for Diagnostic {
    fn from(message: String) -> Diagnostic {
        Diagnostic { loc: Location::Unknown, message }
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
