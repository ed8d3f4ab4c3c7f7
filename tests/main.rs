//! The integration tests, as one binary.

mod docs;
mod examples;
mod ir_opt;
mod snapshots;
mod support;
