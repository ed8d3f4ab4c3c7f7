//! Elementary functions, written once over [`Arith`](crate::simd::Arith).

mod exp;

pub use exp::{exp, exp_nonpositive};
