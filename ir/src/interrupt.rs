//! Stopping long work from outside.

use crate::{Cause, Diagnostic, Result};

/// A question that long work asks between its steps: should it stop?
#[derive(Clone, Copy)]
pub struct Interrupt<'a>(&'a dyn Fn() -> bool);

impl<'a> Interrupt<'a> {
    pub const NEVER: Interrupt<'static> = Interrupt(&|| false);

    /// `should_stop` is called often, on the thread that began the work, so it must be cheap.
    pub fn new(should_stop: &'a dyn Fn() -> bool) -> Interrupt<'a> {
        Interrupt(should_stop)
    }

    pub fn check(self) -> Result<()> {
        if (self.0)() { Err(Diagnostic::new(Cause::Interrupted, "the call was cancelled")) } else { Ok(()) }
    }
}
