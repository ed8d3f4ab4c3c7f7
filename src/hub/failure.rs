//! The ways in which a request fails, and which of them are worth another try.

use std::io::{self, IsTerminal};
use std::time::Duration;

use super::{settings, wait};

/// Each pause is twice the one before, unless the server names one.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The hub counts requests over five minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const RETRIES_IF_BUSY: u32 = 5;
const RETRIES_IF_BROKEN: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the hub has no such file, revision or repository")]
    NotFound,
    #[error(
        "the hub refused it (status {0}); check the name, and set HF_TOKEN if the model is private or gated"
    )]
    Denied(u16),
    /// The server is overloaded, or limits the rate of requests.
    #[error("{answer}{}", pause.map(|pause| format!(", and asks for a pause of {pause:?}")).unwrap_or_default())]
    Busy { answer: String, pause: Option<Duration> },
    /// A connection ended early.
    #[error("{0}")]
    Broken(String),
    /// There is no connection, or no answer in time.
    #[error("{0}")]
    Unreachable(String),
    #[error("the hub's answer makes no sense: {0}")]
    Nonsense(String),
    #[error(transparent)]
    Other(#[from] io::Error),
}

/// Counts the failures in a row.
#[derive(Default)]
pub(super) struct Retries(u32);

impl Retries {
    /// Waits until it is time for another try, or gives `failure` back if there is to be none.
    pub(super) fn after(&mut self, failure: Failure) -> Result<(), Failure> {
        let usual = FIRST_PAUSE * (1 << self.0);
        let (most, pause) = match failure {
            Failure::Busy { pause, .. } => (RETRIES_IF_BUSY, pause.unwrap_or(usual)),
            Failure::Broken(_) => (RETRIES_IF_BROKEN, usual),
            _ => return Err(failure),
        };
        if self.0 >= most || pause > LONGEST_PAUSE {
            return Err(failure);
        }
        self.0 += 1;
        if settings::shows_progress() && io::stderr().is_terminal() {
            eprintln!("{failure}; trying again");
        }
        Ok(wait::sleep(pause)?)
    }
}
