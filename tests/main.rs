//! The integration tests, as one binary.

mod backends;
mod blame;
mod cancellation;
mod changing_files;
mod check;
mod checkpoints;
mod commands;
mod declarations;
mod docs;
mod examples;
mod export;
mod exporters;
mod fusion;
mod graphs;
mod hoisting;
mod host;
mod ir_opt;
mod library;
mod limits;
mod loops;
mod models;
mod overwriting;
mod released;
mod snapshots;
mod support;
mod top_k;
