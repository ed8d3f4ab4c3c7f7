//! Named passes, and running a list of them with verification after each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Function, Interrupt, Module, Result};

type Transform = dyn Fn(&mut Function) -> Result<()> + Send + Sync;

/// A named transformation of one function. It may capture options.
#[derive(Clone)]
pub struct Pass {
    pub name: &'static str,
    /// One line.
    pub doc: &'static str,
    run: Arc<Transform>,
}

impl Pass {
    pub fn new(
        name: &'static str,
        doc: &'static str,
        run: impl Fn(&mut Function) -> Result<()> + Send + Sync + 'static,
    ) -> Pass {
        Pass { name, doc, run: Arc::new(run) }
    }
}

/// A pass that has just run.
pub struct PassReport<'a> {
    pub pass: &'a Pass,
    /// What it left, which may have failed verification.
    pub module: &'a Module,
    pub running: Duration,
    pub verifying: Duration,
}

impl Module {
    /// Runs each pass on every function, verifies the result and shows it to `observe`.
    /// After an error the module may be invalid.
    pub fn run_passes(&mut self, passes: &[Pass], mut observe: impl FnMut(PassReport<'_>)) -> Result<()> {
        self.run_observed(passes, &mut observe)
    }

    fn run_observed(&mut self, passes: &[Pass], observe: &mut dyn FnMut(PassReport<'_>)) -> Result<()> {
        for pass in passes {
            let start = Instant::now();
            for function in &mut self.functions {
                Interrupt::CURRENT.check()?;
                (pass.run)(function).map_err(|error| error.or_at(&function.loc))?;
            }
            let running = start.elapsed();
            let verified = self.verify();
            observe(PassReport { pass, module: self, running, verifying: start.elapsed() - running });
            verified.map_err(|error| {
                error.within(format_args!("internal error: the pass {} left invalid IR", pass.name))
            })?;
        }
        Ok(())
    }
}
