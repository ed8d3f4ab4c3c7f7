//! Computing only the rows that are read.
//!
//! Both passes walk backwards, ask of each value which part of it is needed, and carry the answer through the ops'
//! indexing maps ([`coordinate`]). For [`slices`] the part is known beforehand. For [`padding`] a mask says it in
//! each run.

mod coordinate;
mod origins;
mod padding;
mod slices;

pub use padding::{PaddingReport, drop_padding, zero_padding};
pub use slices::move_slices;
