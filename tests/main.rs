//! The integration tests, as one binary.

mod backends;
mod cancellation;
mod checkpoints;
mod commands;
mod docs;
mod examples;
mod export;
mod fusion;
mod graphs;
mod ir_opt;
mod library;
mod limits;
mod loops;
mod models;
mod snapshots;
mod support;
