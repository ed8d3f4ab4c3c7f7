//! The integration tests, as one binary.

mod docs;
mod ir_opt;
mod snapshots;
mod support;
