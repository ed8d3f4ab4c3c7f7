//! The memory of outputs that have been dropped, kept for the next run. New memory has to be cleared first, which
//! takes a third as long as a simple loop over it.

use std::sync::Mutex;

const MOST_BYTES: usize = 32 << 20;
/// A smaller output is cleared in no time.
pub(crate) const LEAST_BYTES: usize = 16 << 10;

/// No thread waits for it: one that finds it in use does without.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<Vec<u8>>>);

impl Spares {
    /// All of them, so that what a run has no use for is freed.
    pub(crate) fn take(&self) -> Vec<Vec<u8>> {
        self.0.try_lock().map(|mut spares| std::mem::take(&mut *spares)).unwrap_or_default()
    }

    pub(crate) fn keep(&self, storage: Vec<u8>) {
        if let Ok(mut spares) = self.0.try_lock()
            && spares.iter().map(Vec::capacity).sum::<usize>() + storage.capacity() <= MOST_BYTES
        {
            spares.push(storage);
        }
    }
}
