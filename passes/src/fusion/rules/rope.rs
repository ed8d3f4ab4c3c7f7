//! Rotary position embedding, on whole rows or on the two members of each pair.
//!
//! Any mix of two elements is a `nn.rope` with suitable tables. These rules ask for more: a minus sign that can be
//! seen, so that only rotations are called rotations.

use std::mem::replace;

use egg::Id;
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Slice};
use eggfuse_ir::{Dim, Shape, Tensor};

use super::pairs::{Join, Member, Swap, alternates, partner};
use super::{Rule, SUMS, rule};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::{Exact, Rounding};
use crate::fusion::views::{Product, Sum};

/// How many parts of a concat are searched for two that make a rotation.
const MAX_PARTS: usize = 8;
const NO_SIGN: &str = "the two members of a pair are swapped, but neither is negated";

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("concat-of-products", Rounding, "concat(a s, b t) = concat(a, b) concat(s, t) for two parts a and b of one value", &[&prim::CONCAT], concat_of_products),
    rule("rope", Rounding, "x cos + rotate(x) sin = rope(x, cos, sin)", SUMS, rope),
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
    let axis = node.attrs.index("axis");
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

fn rope(g: &mut Graph, node: &Node) -> Option<Id> {
    let products = two_products(g, &Sum::of_node(g, node)?)?;
    let rows = node.ty.shape();
    (0..2).find_map(|turned| {
        let candidate = |class, power| {
            Some((class, Swap::candidate(g, class).filter(|_| power == 1.0 && g.shape(class) == rows)?))
        };
        products[turned].find(g, candidate).into_iter().find_map(|((class, node), sin)| {
            let Swap { x, join, factors } = Swap::of(g, &node, rows)?;
            let cos = products[1 - turned]
                .cancel(g, x, 1.0)
                .filter(|cos| !cos.terms.is_empty() && !sin.terms.is_empty())?;
            let is_rotation = factors[0] == -factors[1];
            let has_signed_table =
                || sin.first(g, |class, _| alternates(g, class, join).then_some(())).is_some();
            if !(is_rotation || (factors[0] == factors[1] && has_signed_table())) {
                return g.decline(class, &nn::ROPE, NO_SIGN);
            }
            let cos = cos.build(g)?;
            let mut sin = sin.joined_to(factors[1], 1.0)?.build(g)?;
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
            g.op(&nn::ROPE, &[x, cos, sin], join.attrs())
        })
    })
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
    let (axis, parts) = (node.attrs.index("axis"), &node.operands);
    (0..parts.len().min(MAX_PARTS) - 1).find_map(|at| {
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
    let Some(([a, b], [a_sin, b_cos], _)) =
        candidates.iter().find(|(.., ratios)| *ratios == (1.0, -1.0)).cloned()
    else {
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
    let axis = node.attrs.index("axis");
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
    let ((x, head), (other, tail)) = (cut(rope.operands[0])?, cut(rest)?);
    if !g.same(x, other) || tail.start != &head.start + &head.size {
        return None;
    }
    let whole = g.slice(x, axis, head.start, head.size + tail.size)?;
    g.op(&nn::ROPE, &[whole, rope.operands[1], rope.operands[2]], rope.attrs.clone())
}
