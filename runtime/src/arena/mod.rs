//! Where each temporary lies in the arena. That depends on sizes, so it is decided for each shape.

mod check;
mod layout;
mod sweep;

pub(crate) use check::check_layout;
pub use layout::{Block, Layout};
