//! The library's one error type.

use std::fmt;

use eggfuse_ir::{Cause, Diagnostic, Interrupt};

/// The result of anything in eggfuse that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed, and where. It displays as one line.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    diagnostic: Diagnostic,
    report: Option<String>,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The model is malformed, ill-typed, past a limit, or uses something unsupported.
    Model,
    /// An input is missing or does not fit the model.
    Input,
    /// An option or an argument makes no sense, whatever the model.
    Usage,
    /// The machine has too little memory.
    OutOfMemory,
    /// A [`Cancellation`](crate::Cancellation) stopped the call.
    Cancelled,
}

impl Error {
    /// Whatever fails in a call that has been cancelled fails for that reason, however it was worded on the way.
    /// Nor is a lack of memory, or a file that cannot be read, ever the fault that `kind` names.
    pub(crate) fn new(kind: ErrorKind, diagnostic: impl Into<Diagnostic>) -> Error {
        let diagnostic = Interrupt::CURRENT.check().err().unwrap_or_else(|| diagnostic.into());
        let kind = match diagnostic.cause {
            Cause::Interrupted => ErrorKind::Cancelled,
            Cause::Memory => ErrorKind::OutOfMemory,
            Cause::Io => ErrorKind::Io,
            _ => kind,
        };
        Error { kind, diagnostic, report: None }
    }

    /// "cannot `action` `what`", and the system's reason.
    pub(crate) fn io(action: &str, what: impl fmt::Display, cause: std::io::Error) -> Error {
        Error::new(ErrorKind::Io, format!("cannot {action} {what}: {cause}"))
    }

    /// Adds the source line to the report, if the error points into `text`, the contents of `file`.
    pub(crate) fn with_source(self, file: &str, text: &str) -> Error {
        Error { report: Some(self.diagnostic.render(file, text)), ..self }
    }

    pub(crate) fn diagnostic(&self) -> &Diagnostic {
        &self.diagnostic
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Finer than the kind, for Python's classes of error.
    #[doc(hidden)]
    pub fn fault(&self) -> Cause {
        self.diagnostic.cause
    }

    /// The error as the command-line tools show it, with the source line for a mistake in IR text.
    pub fn report(&self) -> String {
        self.report.clone().unwrap_or_else(|| format!("error: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostic.fmt(f)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Error {
        let kind = match diagnostic.cause {
            Cause::Model | Cause::Unsupported | Cause::TooSymbolic | Cause::Format => ErrorKind::Model,
            Cause::Input => ErrorKind::Input,
            Cause::Memory => ErrorKind::OutOfMemory,
            Cause::Io => ErrorKind::Io,
            Cause::Interrupted => ErrorKind::Cancelled,
        };
        Error::new(kind, diagnostic)
    }
}

/// An error that is the fault of a run's inputs.
pub(crate) fn misfit(diagnostic: impl Into<Diagnostic>) -> Error {
    Error::new(ErrorKind::Input, diagnostic)
}

/// An error that is the model's fault.
pub(crate) fn invalid(diagnostic: impl Into<Diagnostic>) -> Error {
    Error::new(ErrorKind::Model, diagnostic)
}

/// An error that is the fault of an option or an argument.
pub(crate) fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Usage, message.into())
}
