//! Bounded ways of looking at a class.
//!
//! Rules for associativity, distributivity and moving transposes would reach every spelling, but they multiply
//! the size of the e-graph. A view tries the same rearrangements on a few nodes around one class, on demand,
//! and adds at most the ones that it needs.

mod layout;
mod polynomial;
mod product;
mod quantized;
mod range;
mod sum;
mod terms;

pub(super) use polynomial::Cubic;
pub(super) use product::{Multiplicative, Product};
pub(super) use quantized::Quantized;
pub(super) use range::Range;
pub(super) use sum::{Additive, Sum};
pub(super) use terms::{Algebra, Terms};
