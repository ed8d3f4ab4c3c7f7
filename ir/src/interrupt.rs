//! Stopping long work from outside.
//!
//! An interrupt holds for all that one thread does [`during`](Interrupt::during) a call, so a loop at any depth can
//! poll [`Interrupt::CURRENT`] and no function between them needs to know.

use scoped_tls_hkt::scoped_thread_local;

use crate::{Cause, Diagnostic, Result};

scoped_thread_local!(static INNERMOST: for<'a> Interrupt<'a>);

/// A question that long work asks between its steps: should it stop?
#[derive(Clone, Copy)]
pub struct Interrupt<'a>(&'a dyn Fn() -> bool);

impl<'a> Interrupt<'a> {
    /// Raised if any interrupt is that the thread works under.
    pub const CURRENT: Interrupt<'static> =
        Interrupt(&|| INNERMOST.is_set() && INNERMOST.with(|innermost| innermost.is_raised()));

    /// `should_stop` is called often, on the thread that began the work, so it must be cheap. Once true it must
    /// stay true: then code that answers an error by trying something else is stopped again.
    pub fn new(should_stop: &'a dyn Fn() -> bool) -> Interrupt<'a> {
        Interrupt(should_stop)
    }

    /// Does `work` under this interrupt, as well as under those that already hold.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        if !INNERMOST.is_set() {
            return INNERMOST.set(self, work);
        }
        INNERMOST.with(|outer| INNERMOST.set(Interrupt(&|| outer.is_raised() || self.is_raised()), work))
    }

    pub fn is_raised(self) -> bool {
        (self.0)()
    }

    pub fn check(self) -> Result<()> {
        if self.is_raised() {
            Err(Diagnostic::new(Cause::Interrupted, "the call was cancelled"))
        } else {
            Ok(())
        }
    }
}
