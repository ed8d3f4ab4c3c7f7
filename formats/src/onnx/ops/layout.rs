//! Operators that rearrange or repeat a whole tensor, or hand it on.

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_ir::{Diagnostic, Dim, Elem, MAX_RANK, Result, Shape, Value, attrs, show_shape};

use super::reduce::without_axes;
use super::{Node, Operator, many, op, position, positions};

pub(super) const OPERATORS: &[Operator] = &[
    op("Identity", |n| n.input(0)),
    many("Dropout", dropout).note("not in training mode, unless the ratio is 0."),
    op("Reshape", reshape),
    op("Flatten", flatten),
    op("Squeeze", squeeze),
    op("Unsqueeze", unsqueeze),
    op("Transpose", transpose),
    op("Expand", expand),
    op("Tile", tile),
    op("Concat", concat),
    op("DepthToSpace", depth_to_space),
    op("SpaceToDepth", space_to_depth),
];

fn dropout(n: &mut Node) -> Result<Vec<Value>> {
    n.accept(&["ratio", "seed"]);
    let x = n.input(0)?;
    let ratio = n.optional(1);
    if let Some(training) = n.optional(2)
        && n.int_of(training)? != 0
    {
        let ratio = ratio.map(|ratio| n.tensor_of(ratio)).transpose()?;
        // The default ratio is 0.5.
        if ratio.is_none_or(|ratio| ratio.iter().any(|ratio| ratio.is_true())) {
            return Err(Diagnostic::unsupported("unsupported: dropping at random, in training mode"));
        }
    }
    let kept = n.scalar(if n.opset < 10 { n.elem(x) } else { Elem::Bool }, 1)?;
    Ok(vec![x, n.broadcast(kept, &n.shape(x))?])
}

/// An entry of 0 copies the input's size, unless `allowzero`. One of -1 takes what is left.
fn reshape(n: &mut Node) -> Result<Value> {
    let [x, target] = n.inputs()?;
    let from = n.shape(x);
    let target = n.dims_of(target)?;
    let zero_copies = !n.flag("allowzero", false)?;
    let refusal = || format!("cannot reshape {} to {}", show_shape(&from), show_shape(&target));
    let mut shape = Shape::new();
    let mut inferred = None;
    for (axis, size) in target.iter().enumerate() {
        shape.push(if *size == -1 && inferred.replace(axis).is_none() {
            Dim::ONE
        } else if *size == 0 && zero_copies {
            from.get(axis).ok_or_else(refusal)?.clone()
        } else if from.get(axis) == Some(size) || n.assume_at_most(&i64::from(zero_copies).into(), size) {
            size.clone()
        } else {
            return Err(refusal().into());
        });
    }
    if let Some(axis) = inferred {
        n.ty(x).with_shape(&shape).check_limits()?;
        // Sizes on both sides cancel even if they are 0, so that fixing a symbol does not change the answer.
        let (mut count, mut rest) = (from.clone(), Dim::ONE);
        for size in &shape {
            match count.iter().position(|own| own == size) {
                Some(at) => count[at] = Dim::ONE,
                None => rest = &rest * size,
            }
        }
        shape[axis] = count.iter().product::<Dim>().floor_div(&rest);
    }
    n.regrouped(x, &shape)
}

fn flatten(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let axis = match n.int("axis")?.unwrap_or(1) {
        end if end == shape.len() as i64 => shape.len(),
        axis => position(axis, shape.len())?,
    };
    n.reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

fn squeeze(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let listed = n.int_list("axes", 1)?;
    let axes = match &listed {
        Some(axes) => positions(axes, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    for (axis, size) in shape.iter().enumerate() {
        if axes.contains(&axis) {
            n.expect_equal(&format!("the size of axis {axis}"), size, &Dim::ONE)?;
        } else if listed.is_none() && !n.assume_at_most(&2.into(), size) {
            // The axis stays only if its size is 0, so that has to be known.
            n.fixed(size)?;
        }
    }
    n.reshape(x, &without_axes(&shape, &axes))
}

fn unsqueeze(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let axes = n.int_list("axes", 1)?.ok_or("expected axes")?;
    let mut shape = n.shape(x);
    n.expect_at_most("the new rank", &(shape.len() + axes.len()).into(), &MAX_RANK.into())?;
    let mut axes = positions(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Dim::ONE));
    n.reshape(x, &shape)
}

fn transpose(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let perm = match n.ints("perm")? {
        Some(perm) => positions(perm, n.rank(x))?,
        None => (0..n.rank(x)).rev().collect(),
    };
    n.op(&prim::TRANSPOSE, &[x], attrs! { perm: &perm[..] })
}

fn expand(n: &mut Node) -> Result<Value> {
    let [x, target] = n.inputs()?;
    let target = n.dims_of(target)?;
    target.iter().try_for_each(|size| n.expect_size("each size", size))?;
    let shape = n.broadcast_shape(&[&n.shape(x), &target])?;
    let x = n.fitted(x, &shape)?;
    n.broadcast(x, &shape)
}

/// Each axis that repeats gets a new one before it, is broadcast along that, and is merged with it.
fn tile(n: &mut Node) -> Result<Value> {
    let [x, repeats] = n.inputs()?;
    let shape = n.shape(x);
    let repeats = n.dims_of(repeats)?;
    n.expect_equal("the number of repeats", &repeats.len().into(), &shape.len().into())?;
    let mut spaced = Shape::new();
    let mut repeated = Shape::new();
    let mut merged = Shape::new();
    for (size, count) in shape.iter().zip(&repeats) {
        n.expect_size("each number of repeats", count)?;
        if *count != 1 && *size != 1 {
            spaced.push(Dim::ONE);
            repeated.push(count.clone());
        }
        spaced.push(size.clone());
        repeated.push(if *size == 1 { count.clone() } else { size.clone() });
        merged.push(size * count);
    }
    let spaced = n.reshape(x, &spaced)?;
    let repeated = n.broadcast(spaced, &repeated)?;
    n.reshape(repeated, &merged)
}

/// A part that adds nothing along the axis need not match the others, as in ONNX Runtime: a cache may start that way.
fn concat(n: &mut Node) -> Result<Value> {
    let mut parts = n.variadic()?;
    // PyTorch lets an empty vector join anything, and starts its caches with one.
    if parts.iter().any(|&part| n.rank(part) > 1) {
        parts.retain(|&part| n.shape(part)[..] != [Dim::ZERO]);
    }
    let first = parts[0];
    let axis = position(n.required_int("axis")?, n.rank(first))?;
    let is_alike = |part: Value| (n.elem(part), n.rank(part)) == (n.elem(first), n.rank(first));
    parts.retain(|&part| !is_alike(part) || n.shape(part)[axis] != 0);
    if parts.is_empty() {
        return Ok(first);
    }
    // If they all turn out empty, the result has the sizes of the first.
    let across = |part: Value| n.ty(part).with_dim(axis, 0);
    if is_alike(parts[0]) && across(parts[0]) != across(first) {
        let length: Dim = parts.iter().filter_map(|&part| n.shape(part).get(axis).cloned()).sum();
        if !n.assume_at_most(&Dim::ONE, &length) {
            return Ok(first);
        }
    }
    n.concat(&parts, axis).or_else(|mismatch| {
        // The part at fault may yet be empty in a call.
        let lengths: Shape = parts.iter().filter_map(|&part| n.shape(part).get(axis).cloned()).collect();
        lengths.iter().try_for_each(|length| n.fixed(length).map(drop))?;
        Err(mismatch)
    })
}

/// The side of a block, and whether a block's elements are neighbours among the channels.
fn blocks(n: &Node) -> Result<(Dim, bool)> {
    match n.required_int("blocksize")? {
        side @ 1.. => Ok((side.into(), n.choice("mode", &["DCR", "CRD"])? == "CRD")),
        side => Err(format!("expected `blocksize` to be 1 or more, found {side}").into()),
    }
}

fn depth_to_space(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let (side, are_neighbours) = blocks(n)?;
    let [batch, depth, height, width] = n.shape_of("the input", x)?;
    let channels = depth.floor_div(&(&side * &side));
    let (split, perm) = if are_neighbours {
        ([&batch, &channels, &side, &side, &height, &width], [0, 1, 4, 2, 5, 3])
    } else {
        ([&batch, &side, &side, &channels, &height, &width], [0, 3, 4, 1, 5, 2])
    };
    let moved = n.regrouped(x, &split.map(Dim::clone)).and_then(|split| n.transpose(split, &perm))?;
    n.reshape(moved, &[batch, channels, height * &side, width * &side])
}

fn space_to_depth(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let (side, are_neighbours) = blocks(n)?;
    let [batch, channels, height, width] = n.shape_of("the input", x)?;
    let rows = height.floor_div(&side);
    let columns = width.floor_div(&side);
    let split = n.regrouped(x, &[&batch, &channels, &rows, &side, &columns, &side].map(Dim::clone))?;
    let moved = n.transpose(split, if are_neighbours { &[0, 1, 3, 5, 2, 4] } else { &[0, 3, 5, 1, 2, 4] })?;
    n.reshape(moved, &[batch, channels * &side * &side, rows, columns])
}
