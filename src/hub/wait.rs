//! Waits that a cancellation ends.
//!
//! A call that blocks is made on a thread of its own, which is left behind if the caller gives up. Files are
//! written and locks are held only by the caller, so another try can begin at once.

use std::any::Any;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use eggfuse_ir::Interrupt;

pub(super) const POLL: Duration = Duration::from_millis(20);
/// How far a thread may get ahead of its caller.
const BACKLOG: usize = 16;

type Relayed = io::Result<Box<dyn Any + Send>>;

pub(super) fn check() -> io::Result<()> {
    Interrupt::CURRENT.check().map_err(io::Error::other)
}

pub(super) fn sleep(duration: Duration) -> io::Result<()> {
    let start = Instant::now();
    while let Some(left) = duration.checked_sub(start.elapsed()) {
        check()?;
        thread::sleep(left.min(POLL));
    }
    Ok(())
}

/// The result of a call that blocks.
pub(super) fn for_call<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let result = for_items(iter::once_with(|| Ok(call())))?.next();
    result.unwrap_or_else(|| Err(io::Error::other("internal error: a thread ended without its result")))
}

/// The items of an iterator that blocks.
pub(super) fn for_items<T: Send + 'static>(
    items: impl Iterator<Item = io::Result<T>> + Send + 'static,
) -> io::Result<impl Iterator<Item = io::Result<T>>> {
    let relayed =
        relay(Box::new(items.map(|item| item.map(|value| Box::new(value) as Box<dyn Any + Send>))))?;
    Ok(relayed.map(|item| item.map(|value| *value.downcast::<T>().expect("it was sent as this type"))))
}

/// Not generic, since a channel is much code for each type that it carries.
fn relay(mut items: Box<dyn Iterator<Item = Relayed> + Send>) -> io::Result<impl Iterator<Item = Relayed>> {
    check()?;
    let (sender, receiver) = mpsc::sync_channel(BACKLOG);
    thread::Builder::new()
        .name("eggfuse-hub".into())
        .spawn(move || items.all(|item| sender.send(item).is_ok()))?;
    Ok(iter::from_fn(move || {
        loop {
            match check().map(|()| receiver.recv_timeout(POLL)) {
                Ok(Ok(item)) => return Some(item),
                Ok(Err(RecvTimeoutError::Timeout)) => {}
                Ok(Err(RecvTimeoutError::Disconnected)) => return None,
                Err(cancelled) => return Some(Err(cancelled)),
            }
        }
    }))
}
