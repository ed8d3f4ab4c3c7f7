//! Rotary position embedding, on whole rows or on the two members of each pair.
//!
//! Any mix of two elements is a `nn.rope` with suitable tables. These rules ask for more: a minus sign that can be
//! seen, so that only rotations are called rotations.

use std::mem::replace;

use egg::Id;
use eggfuse_dialects::nn::{self, Rotation};
use eggfuse_dialects::prim::{self, Binary, PERM, Slice};
use eggfuse_ir::{AXIS, Dim, Shape, Tensor, Trait};

use super::pairs::{Join, Member, Swap, partner};
use super::signs::alternates;
use super::{Rule, SUMS, rule};
use crate::fusion::budgets::{Fuel, PARTS, VISITS};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::{Exact, Rounding};
use crate::fusion::views::{Product, Sum};

const NO_SIGN: &str = "the two members of a pair are swapped, but neither is negated";

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("concat-of-products", Rounding, "concat(a s, b t) = concat(a, b) concat(s, t) for two parts a and b of one value", &[&prim::CONCAT], concat_of_products),
    rule("concat-from-scatters", Exact, "y with a written to one member of each pair, and b to the other = join(a, b)", &[&prim::TRANSPOSE], concat_from_scatters),
    rule("rope", Rounding, "x cos + rotate(x) sin = rope(x, cos, sin)", SUMS, rope),
    rule("rope-by-columns", Rounding, "a [cos, sin] + b [-sin, cos] = rope(join(a, b), cos, sin)", SUMS, by_columns),
    rule("rope-by-members", Rounding, "join(a cos - b sin, b cos + a sin) = rope(join(a, b), cos, sin)", &[&prim::CONCAT], by_members),
    rule("rope-partial", Exact, "concat(rope(x[:n], cos, sin), x[n:]) = rope(x, cos, sin)", &[&prim::CONCAT], partial),
];

/// The two products of which `sum` is the sum.
fn two_products(g: &Graph, sum: &Sum) -> Option<[Product; 2]> {
    let found = sum.find_beside(g, 1, |class, weight| Some((class, weight)));
    let (first, rest) = found.into_iter().find(|(_, rest)| rest.terms.len() == 1 && rest.constant == 0.0)?;
    let [a, b] = [first, rest.terms[0]].map(|(class, weight)| Product::of(g, class).joined_to(weight, 1.0));
    Some([a?, b?])
}

fn concat_of_products(g: &mut Graph, node: &Node) -> Option<Id> {
    let &[first, second] = &node.operands[..] else { return None };
    let axis = AXIS.of(&node.attrs);
    let part = Shape::from(g.shape(first));
    let factors = |product| {
        let member = |x, power| {
            Some((x, Member::of(g, x).filter(|_| power == 1.0 && g.shape(x) == &part[..])?.source))
        };
        let ((x, source), table) = Product::of(g, product).first(g, member)?;
        (!table.terms.is_empty()).then_some((x, source, table))
    };
    let ((a, source, mut s), (b, other, mut t)) = (factors(first)?, factors(second)?);
    if !g.same(source, other) || Join::of(&part, axis) != Some(Join::Halves) {
        return None;
    }
    // The signs go with the members, where they mark a rotation.
    let members = [g.scale(a, replace(&mut s.constant, 1.0))?, g.scale(b, replace(&mut t.constant, 1.0))?];
    let tables = [s.build(g)?, t.build(g)?];
    let members = g.concat(&members, axis)?;
    let tables = Join::Halves.build(g, tables, &part)?;
    g.binary(Binary::Mul, members, tables)
}

/// `y[..., 0::2] = a; y[..., 1::2] = b`, or the same for halves. A scatter writes along the first axis, so the rows
/// are transposed around it.
fn concat_from_scatters(g: &mut Graph, node: &Node) -> Option<Id> {
    let perm = PERM.of(&node.attrs);
    let width = node.ty.shape().last()?.as_usize().filter(|width| width % 2 == 0 && perm.ends_with(&[0]))?;
    let write = |class| {
        let scatter = g.as_op(class, &prim::SCATTER).filter(|node| node.attrs.get("combine").is_none())?;
        let &[before, indices, updates] = &scatter.operands[..] else { return None };
        let indices = g.table(indices).filter(|indices| indices.sizes() == [width / 2])?;
        let indices: Vec<i64> = indices.iter().map(|index| index.to_i64()).collect();
        (*g.ty(updates) == scatter.ty.with_dim(0, width / 2)).then_some((before, (indices, updates)))
    };
    let (before, later) = write(node.operands[0])?;
    let earlier = write(before)?.1;
    let [(firsts, a), (seconds, b)] = if earlier <= later { [earlier, later] } else { [later, earlier] };
    let join = [Join::Halves, Join::Neighbours].into_iter().find(|&join| {
        let pairs = (0..width).map(|at| (at as i64, partner(join, width, at) as i64));
        pairs.filter(|(first, second)| first < second).eq(firsts.iter().copied().zip(seconds.iter().copied()))
    })?;
    let mut part = Shape::from(node.ty.with_dim(perm.len() - 1, width / 2).shape());
    if join == Join::Neighbours {
        part.push(Dim::ONE);
    }
    let [a, b] = [a, b].map(|updates| g.transpose(updates, &perm).and_then(|x| g.reshape(x, &part)));
    join.build(g, [a?, b?], &part)
}

fn rope(g: &mut Graph, node: &Node) -> Option<Id> {
    let products = two_products(g, &Sum::of_node(g, node)?)?;
    let shape = node.ty.shape();
    let in_pairs = unpaired(shape).and_then(|rows| rope_of_rows(g, &products, shape, &rows));
    in_pairs.or_else(|| rope_of_rows(g, &products, shape, shape))
}

/// The rows that `shape` has split into `[2, n]` or `[n, 2]`.
fn unpaired(shape: &[Dim]) -> Option<Shape> {
    let (batch, [outer, inner]) = shape.split_last_chunk()?;
    let is_paired = !batch.is_empty() && (*outer == 2 || *inner == 2);
    is_paired.then(|| batch.iter().cloned().chain([outer * inner]).collect())
}

/// The sum of `products`, which has `shape`, as a rope on the same elements in the shape `rows`.
fn rope_of_rows(g: &mut Graph, products: &[Product; 2], shape: &[Dim], rows: &[Dim]) -> Option<Id> {
    (0..2).find_map(|turned| {
        let candidate = |class, power| {
            Some((class, Swap::candidate(g, class).filter(|_| power == 1.0 && g.shape(class) == shape)?))
        };
        products[turned].find(g, candidate).into_iter().find_map(|((class, node), sin)| {
            let Swap { x, join, factors } = Swap::of(g, &node, rows)?;
            let unturned = g.reshape(x, shape)?;
            let cos = products[1 - turned]
                .cancel(g, unturned, 1.0)
                .filter(|cos| !cos.terms.is_empty() && !sin.terms.is_empty())?;
            let is_rotation = factors[0] == -factors[1];
            let distance = join.distance(rows.last()?);
            let has_signed_table =
                || sin.first(g, |class, _| alternates(g, class, shape, &distance).then_some(())).is_some();
            if !(is_rotation || (factors[0] == factors[1] && has_signed_table())) {
                return g.decline(class, &nn::ROPE, NO_SIGN);
            }
            let mut table = |product: Product| {
                let table = product.build(g)?;
                if shape == rows { Some(table) } else { g.reshaped_operand(table, shape, rows) }
            };
            let cos = table(cos)?;
            let mut sin = table(sin.joined_to(factors[1], 1.0)?)?;
            if !is_rotation {
                // The table has the sign that `rotate` applies.
                let width = rows.last()?.as_usize()?;
                let signs = Tensor::from_fn(g.elem(sin), &[width], |at| {
                    if at < partner(join, width, at) { -1.0 } else { 1.0 }
                });
                sin = g.constant(&signs.ok()?).and_then(|signs| g.binary(Binary::Mul, sin, signs))?;
            }
            let is_full_width = |table| g.shape(table).last() == rows.last();
            if !is_full_width(cos) || !is_full_width(sin) {
                return None;
            }
            let operands = [g.reshape(x, rows)?, cos, sin];
            g.op(&nn::ROPE, &operands, join.attrs()).and_then(|rotated| g.reshape(rotated, shape))
        })
    })
}

/// Each pair times a 2 x 2 matrix, written as a sum of the matrix's columns.
fn by_columns(g: &mut Graph, node: &Node) -> Option<Id> {
    let shape = node.ty.shape();
    let rows = unpaired(shape).filter(|_| shape[shape.len() - 1] == 2)?;
    let part = node.ty.with_dim(shape.len() - 1, 1);
    let term = |product: Product| {
        let member =
            |x, power| if power == 1.0 && g.shape(x) == part.shape() { Member::of(g, x) } else { None };
        let (member, column) = product.first(g, member)?;
        let (factor, column) = column.as_multiple()?;
        (factor * member.factor == 1.0 && g.shape(column).ends_with(&shape[shape.len() - 2..]))
            .then_some((member, column))
    };
    let [first, second] = two_products(g, &Sum::of_node(g, node)?)?.map(term);
    let terms = [first?, second?];
    (0..2).find_map(|at| {
        let ((a, left), (b, right)) = (&terms[at], &terms[1 - at]);
        let x = a.rejoined(g, b, Join::Neighbours, &rows)?;
        if !has_minus_sign(g, *right, &mut VISITS.fuel()) {
            return g.decline(*right, &nn::ROPE, NO_SIGN);
        }
        let mut entry = |column: Id, row: i64| g.slice(column, g.rank(column) - 1, row.into(), Dim::ONE);
        let cos = [entry(*left, 0)?, entry(*right, 1)?];
        let (minus_sin, sin) = (entry(*right, 0)?, entry(*left, 1)?);
        let sin = [g.scale(minus_sin, -1.0)?, sin];
        let [cos, sin] = [cos, sin].map(|table| Join::Neighbours.build(g, table, part.shape()));
        let rotated = g.op(&nn::ROPE, &[x, cos?, sin?], Join::Neighbours.attrs())?;
        g.reshape(rotated, shape)
    })
}

/// Whether `class` is cut from values of which some are negated, or from stored rotation matrices.
fn has_minus_sign(g: &Graph, class: Id, fuel: &mut Fuel) -> bool {
    if fuel.spend(g).is_none() {
        return false;
    }
    if let Some(table) = g.table(class) {
        let entry = |at| table.get(at).to_f64();
        return table.sizes().ends_with(&[2, 2])
            && (0..table.len()).step_by(4).all(|at| entry(at + 1) == -entry(at + 2));
    }
    let moves_elements = |node: &&Node| node.has(Trait::Layout) || node.is(&prim::CAST);
    let mut sources = g.nodes(class).iter().filter(moves_elements).flat_map(|node| &node.operands);
    g.scaled(class).0 < 0.0 || sources.any(|&source| has_minus_sign(g, source, fuel))
}

/// One member of a pair, and the table that multiplies it.
#[derive(Clone)]
struct Term {
    member: Id,
    /// What the member is a slice of.
    source: Id,
    table: Product,
}

/// Each way to read `class` as `a p + b q`, where `a` and `b` are slices of one value.
fn mixes(g: &Graph, class: Id) -> Vec<[Term; 2]> {
    let Some(products) = two_products(g, &Sum::of(g, class)) else { return Vec::new() };
    let [first, second] = products.map(|product| {
        let member = |member, power| {
            let is_whole =
                power == 1.0 && g.shape(member) == g.shape(class) && g.same(g.scaled(member).1, member);
            Some((member, Member::of(g, member).filter(|_| is_whole)?.source))
        };
        let found = product.find(g, member).into_iter();
        found.map(|((member, source), table)| Term { member, source, table }).collect::<Vec<_>>()
    });
    let mut mixes = Vec::new();
    for a in &first {
        for b in second.iter().filter(|b| g.same(a.source, b.source) && !g.same(a.member, b.member)) {
            mixes.extend([[a.clone(), b.clone()], [b.clone(), a.clone()]]);
        }
    }
    // Where the tables are slices too, the rows are the ones that are not constant.
    mixes.sort_by_key(|[a, _]| g.facts(a.member).is_constant);
    mixes
}

/// The ratio of two tables, if they are one table or two parts of one.
fn table_ratio(g: &Graph, a: &Product, b: &Product) -> Option<f64> {
    let part = |table: &Product| {
        table.as_multiple().and_then(|(factor, class)| Some((factor, Member::of(g, class)?)))
    };
    match a.cancel_all(g, b) {
        Some(ratio) if ratio.terms.is_empty() && !a.terms.is_empty() => Some(ratio.constant),
        _ => {
            let ((a, first), (b, second)) = (part(a)?, part(b)?);
            g.same(first.source, second.source).then(|| (a * first.factor) / (b * second.factor))
        }
    }
}

fn by_members(g: &mut Graph, node: &Node) -> Option<Id> {
    let (axis, parts) = (AXIS.of(&node.attrs), &node.operands);
    (0..g.within(&PARTS, parts).len() - 1).find_map(|at| {
        let part = g.ty(parts[at]).clone();
        let join = Join::of(part.shape(), axis).filter(|_| *g.ty(parts[at + 1]) == part)?;
        let rotated = rotation(g, [parts[at], parts[at + 1]], join)?;
        let rotated = g.cast(rotated, part.elem())?;
        let rotated = g.reshape(rotated, part.with_dim(axis, &part.shape()[axis] * 2).shape())?;
        g.concat(&[&parts[..at], &[rotated], &parts[at + 2..]].concat(), axis)
    })
}

/// The rows that `parts` make, as a rope.
fn rotation(g: &mut Graph, parts: [Id; 2], join: Join) -> Option<Id> {
    let part = Shape::from(g.shape(parts[0]));
    let rows = join.rows(&part);
    // The arithmetic may have been done before the parts got the axis on which they are stacked.
    let (width, batch) = rows.split_last()?;
    let flat = [batch, &[width.floor_div(&2.into())]].concat();
    let is_flat = join != Join::Halves && parts.iter().all(|&x| g.reshaped_from(x).is_some());
    let sums = if is_flat { [g.reshape(parts[0], &flat)?, g.reshape(parts[1], &flat)?] } else { parts };
    let (upper, lower) = (mixes(g, sums[0]), mixes(g, sums[1]));
    let pairings = upper.iter().flat_map(|upper| lower.iter().map(move |lower| (upper, lower)));
    let aligned =
        pairings.filter(|(upper, lower)| (0..2).all(|at| g.same(upper[at].member, lower[at].member)));
    let ratios = |(upper, lower): (&[Term; 2], &[Term; 2])| {
        let cos = table_ratio(g, &upper[0].table, &lower[1].table)?;
        let sin = table_ratio(g, &upper[1].table, &lower[0].table)?;
        Some((upper.clone(), lower.clone(), (cos, sin)))
    };
    let candidates: Vec<_> = aligned.filter_map(ratios).collect();
    let is_signed = |first: &Product, second: &Product| {
        let [first, second] = [first, second].map(|table| Member::of(g, table.as_multiple()?.1));
        first.zip(second).is_some_and(|(first, second)| first.has_opposite_signs(g, &second))
    };
    let is_rotation = |([_, b], [a, _], ratios): &&([Term; 2], [Term; 2], _)| {
        *ratios == (1.0, -1.0) || (*ratios == (1.0, 1.0) && is_signed(&b.table, &a.table))
    };
    let Some(([a, b], [a_sin, b_cos], _)) = candidates.iter().find(is_rotation).cloned() else {
        return if candidates.is_empty() { None } else { g.decline(parts[0], &nn::ROPE, NO_SIGN) };
    };
    let stacked = |g: &mut Graph, x: Id| {
        let Some((last, batch)) = g.shape(x).split_last().filter(|_| is_flat) else { return Some(x) };
        let row = if join == Join::Neighbours { [last.clone(), Dim::ONE] } else { [Dim::ONE, last.clone()] };
        g.reshape(x, &[batch, &row].concat())
    };
    let joined = |g: &mut Graph, [first, second]: [Id; 2]| {
        let parts = [stacked(g, first)?, stacked(g, second)?];
        join.build(g, parts, &part)
    };
    let (first, second) = (Member::of(g, a.member)?, Member::of(g, b.member)?);
    let rejoined = if first.factor == second.factor { first.rejoined(g, &second, join, &rows) } else { None };
    let x = match rejoined {
        Some(x) => g.scale(x, first.factor)?,
        None => joined(g, [a.member, b.member])?,
    };
    let cos = [a.table.build(g)?, b_cos.table.build(g)?];
    let sin = [b.table.joined_to(-1.0, 1.0)?.build(g)?, a_sin.table.build(g)?];
    let operands = [x, joined(g, cos)?, joined(g, sin)?];
    g.op(&nn::ROPE, &operands, join.attrs())
}

fn partial(g: &mut Graph, node: &Node) -> Option<Id> {
    let &[rotated, rest] = &node.operands[..] else { return None };
    let axis = AXIS.of(&node.attrs);
    // Rotating pairs leaves a reshape into pairs, and one back.
    let unpaired = g
        .reshaped_from(rotated)
        .and_then(|pairs| g.reshaped_from(pairs))
        .filter(|&x| g.ty(x) == g.ty(rotated));
    let rope =
        g.as_op(unpaired.unwrap_or(rotated), &nn::ROPE).filter(|_| axis + 1 == node.ty.rank())?.clone();
    let cut = |part| {
        let node = g.as_op(part, &prim::SLICE)?;
        Some((node.operands[0], Slice::of(&node.attrs)))
            .filter(|(_, slice)| slice.axis == axis && slice.step == 1)
    };
    let Rotation { x, cos, sin } = Rotation::of(&rope.operands);
    let ((x, head), (other, tail)) = (cut(x)?, cut(rest)?);
    if !g.same(x, other) || tail.start != &head.start + &head.size {
        return None;
    }
    let whole = g.slice(x, axis, head.start, head.size + tail.size)?;
    g.op(&nn::ROPE, &[whole, cos, sin], rope.attrs.clone())
}
