//! Linear algebra. All but the first rule are [one view](crate::fusion::linear), entered at different ops.

use egg::Id;
use eggfuse_dialects::prim::{self, Reduction};

use super::{Rule, SUMS, rule};
use crate::einsum;
use crate::fusion::graph::{Graph, Node};
use crate::fusion::linear::rearranged;
use crate::fusion::numerics::Numerics::Rounding;
use crate::fusion::splice::Splice;

#[rustfmt::skip]
pub(super) static EINSUM: &[Rule] = &[
    rule("einsum-to-matmul", Rounding, "einsum(a, b, ...) = matmuls and sums, in the cheapest order", &[&prim::EINSUM], einsum_to_matmul),
];

#[rustfmt::skip]
pub(super) static REORDERING: &[Rule] = &[
    rule("product-order", Rounding, "(s a @ b + c) @ d = s a @ (b @ d) + c @ d, in any order and layout", &[&prim::MATMUL, &prim::EINSUM], rearranged),
    rule("product-sum", Rounding, "sum(s a @ b + c) = s sum(a) @ b + sum(c), and likewise a mean", &[Reduction::Sum.kind(), Reduction::Mean.kind()], rearranged),
    rule("product-slice", Rounding, "(s a @ b + c)[i] = s a[i] @ b + c[i], and likewise a gather", &[&prim::SLICE, &prim::GATHER], rearranged),
    rule("product-factor", Rounding, "x @ w + s (x @ a) @ b = x @ (w + s a @ b)", SUMS, rearranged),
];

fn einsum_to_matmul(g: &mut Graph, node: &Node) -> Option<Id> {
    Splice::new(g).finish(|splice| {
        let operands: Vec<_> =
            node.operands.iter().map(|&x| (splice.value(x), splice.g.is_fixed(x))).collect();
        let scale = splice.g.scale.clone();
        einsum::expand(&mut splice.builder(), &operands, &node.attrs, &scale)
    })
}
