//! The layout of attention heads.

use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{Builder, Dim, Result, Value};

/// Between `[batch, length, heads, width]` and `[batch, heads, length, width]`.
pub(crate) const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

/// Each key or value head along `axis`, once for each of the `query_heads` that it serves.
pub(crate) fn repeat_heads(b: &mut Builder<'_>, x: Value, axis: usize, query_heads: &Dim) -> Result<Value> {
    let ty = b.ty(x);
    if ty.shape()[axis] == *query_heads {
        return Ok(x);
    }
    let once = b.unsqueeze(x, axis + 1)?;
    let group = query_heads.floor_div(&ty.shape()[axis]);
    let repeated = b.broadcast(once, b.ty(once).with_dim(axis + 1, group).shape())?;
    b.reshape(repeated, ty.with_dim(axis, query_heads).shape())
}
