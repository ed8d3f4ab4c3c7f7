//! What threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The failure of the first task, in the order of their places, so that an error does not depend on the threads.
pub(crate) struct FirstFailure<Place, E>(Mutex<Option<(Place, E)>>);

impl<Place: Ord, E> FirstFailure<Place, E> {
    pub(crate) fn new() -> Self {
        FirstFailure(Mutex::new(None))
    }

    pub(crate) fn note(&self, place: Place, error: E) {
        let mut first = lock(&self.0);
        if first.as_ref().is_none_or(|(other, _)| place < *other) {
            *first = Some((place, error));
        }
    }

    pub(crate) fn into_result(self) -> Result<(), E> {
        let first = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        first.map_or(Ok(()), |(_, error)| Err(error))
    }
}
