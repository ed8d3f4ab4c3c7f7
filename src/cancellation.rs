//! Stopping a call from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use eggfuse_ir::Interrupt;

/// A handle with which one thread stops what another is doing: a download, a load, passes, a run or generation.
/// A clone is the same handle.
///
/// ```
/// use eggfuse::{Cancellation, ErrorKind, Model, Tensor};
///
/// let model = Model::load("examples/gelu.mlir")?;
/// let x = Tensor::new(&[1, 384], &[1.0f32; 384])?;
///
/// let cancellation = Cancellation::new();
/// let handle = cancellation.clone();
/// std::thread::spawn(move || handle.cancel()).join().unwrap();
///
/// let stopped = cancellation.scope(|| model.run(&[("x", x.view())]));
/// assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Cancelled);
/// model.run(&[("x", x.view())])?;
/// # Ok::<(), eggfuse::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// A handle that is not cancelled.
    pub fn new() -> Cancellation {
        Cancellation::default()
    }

    /// Calls `work`. Once this handle is cancelled, whatever `work` asks of eggfuse on this thread ends within a second
    /// or one step of the model, with an error of the kind [`Cancelled`](crate::ErrorKind::Cancelled). Models and
    /// generators stay usable, and other calls on them go on. Scopes may nest, and a scope allocates nothing.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        Interrupt::new(&|| self.is_cancelled()).during(work)
    }

    /// Stops the work in all of this handle's scopes, now and from now on. It does not wait, and may be called from
    /// a signal handler.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether [`Cancellation::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}
