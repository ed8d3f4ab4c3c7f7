//! The memory plan, in two halves. Which temporaries there are and when each is live is decided once and shows
//! in the IR. Where each lies in the arena depends on sizes, and is decided once for each shape.

mod check;
mod layout;
mod lifetimes;
mod sweep;

pub use check::{Uses, check_layout};
pub use layout::{Block, Layout};
pub use lifetimes::add_scratch;
pub(crate) use lifetimes::plan_lifetimes;
