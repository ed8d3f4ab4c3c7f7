//! Internals of `eggfuse`, with no stable API: the prim, nn, quant and loop operations.
//!
//! Each op is one [`OpDef`](eggfuse_ir::OpDef): its signature, its inference and its meaning.
//! [`reference`] runs those meanings as plainly as possible, and everything else is tested against it.

pub mod declared;
pub mod einsum;
pub mod loops;
pub mod nn;
pub mod prim;
pub mod quant;
pub mod reference;
pub mod shapes;

use eggfuse_ir::Dialect;

pub static DIALECTS: &[&Dialect] = &[&prim::DIALECT, &nn::DIALECT, &quant::DIALECT, &loops::DIALECT];
