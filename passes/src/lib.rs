//! Internals of `eggfuse`, with no stable API: tensor-level passes and the e-graph.

mod canonicalize;
mod constants;
mod demand;
mod einsum;
mod estimate;
mod fold;
mod fusion;
mod in_place;
mod redundancy;
mod sort;
mod winograd;

pub use canonicalize::canonicalize;
pub use demand::{PaddingReport, drop_padding, move_slices, zero_padding};
pub use einsum::einsum_to_matmul;
pub use fold::fold_constants;
pub use fusion::{Drawing, Explanation, FusionOptions, FusionReport, Numerics, Rule, fuse};
pub use redundancy::{cse, dce};
pub use winograd::pair_windows;
