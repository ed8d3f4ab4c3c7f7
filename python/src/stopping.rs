//! Work without the GIL that Ctrl-C and `RunOptions.terminate` can stop.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use eggfuse_ir::Interrupt;
use pyo3::intern;
use pyo3::prelude::*;

use crate::raise;

/// How often work takes the GIL to look for a reason to stop. If another thread has it, that takes 5 ms.
const PERIOD: Duration = Duration::from_millis(200);

/// Does `work` without the GIL. It stops if a signal's handler raises an exception, which is passed on.
pub(crate) fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> eggfuse::Result<T> + Send,
) -> PyResult<T> {
    terminable(py, None, work)
}

/// As [`interruptible`], but also stops if the attribute `terminate` of `run_options` is or becomes true.
pub(crate) fn terminable<T: Send>(
    py: Python<'_>,
    run_options: Option<&Py<PyAny>>,
    work: impl FnOnce() -> eggfuse::Result<T> + Send,
) -> PyResult<T> {
    // A loop in C over short calls, such as `str.join` over pieces of text, runs no handlers itself.
    look(py, run_options)?;
    py.detach(|| {
        let watch =
            Watch { run_options, next: Cell::new(Some(Instant::now() + PERIOD)), reason: OnceCell::new() };
        let outcome = Interrupt::new(&|| watch.should_stop()).during(work);
        watch.reason.into_inner().map_or_else(|| outcome.map_err(raise), Err)
    })
}

struct Watch<'a> {
    run_options: Option<&'a Py<PyAny>>,
    /// When to look again, if there can be anything to see.
    next: Cell<Option<Instant>>,
    reason: OnceCell<PyErr>,
}

impl Watch<'_> {
    fn should_stop(&self) -> bool {
        if self.next.get().is_some_and(|next| next <= Instant::now()) {
            // A handler that calls eggfuse comes back here.
            self.next.set(None);
            // An interpreter that is shutting down cannot be attached to.
            match Python::try_attach(|py| look(py, self.run_options).and_then(|()| self.can_be_stopped(py))) {
                Some(Ok(true)) => self.next.set(Some(Instant::now() + PERIOD)),
                Some(Err(reason)) => drop(self.reason.set(reason)),
                Some(Ok(false)) | None => {}
            }
        }
        self.reason.get().is_some()
    }

    /// Only the main thread handles signals.
    fn can_be_stopped(&self, py: Python<'_>) -> PyResult<bool> {
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        Ok(self.run_options.is_some() || main.eq(threading.call_method0("get_ident")?)?)
    }
}

/// Gives any reason to stop, as an exception.
fn look(py: Python<'_>, run_options: Option<&Py<PyAny>>) -> PyResult<()> {
    py.check_signals()?;
    let Some(run_options) = run_options else { return Ok(()) };
    match run_options.bind(py).getattr_opt(intern!(py, "terminate"))? {
        Some(terminate) if terminate.is_truthy()? => Err(crate::errors::Fail::new_err(
            "the run was stopped, since the terminate flag of its RunOptions is set",
        )),
        _ => Ok(()),
    }
}
