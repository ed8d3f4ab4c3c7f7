//! Rotary position embedding, on whole rows or on the two members of each pair.
//!
//! Any mix of two elements is a `nn.rope` with suitable tables. These rules ask for more: a minus sign that can be
//! seen, so that only rotations are called rotations.

use egg::Id;
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Slice};
use eggfuse_ir::{Attrs, Dim, Shape, Tensor};

use super::{Rule, SUMS, rule};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::{Exact, Rounding};
use crate::fusion::views::{Product, Sum};

/// How many reshapes and constant factors may stand on a slice.
const MAX_CHAIN: usize = 6;
const MAX_PARTS: usize = 8;
/// The widest row for which a stored permutation is read.
const MAX_WIDTH: usize = 1024;
const NO_SIGN: &str = "the two members of a pair are swapped, but neither is negated";

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("rope", Rounding, "x cos + rotate(x) sin = rope(x, cos, sin)", SUMS, rope),
    rule("rope-by-members", Rounding, "join(a cos - b sin, b cos + a sin) = rope(join(a, b), cos, sin)", &[&prim::CONCAT], by_members),
    rule("rope-partial", Exact, "concat(rope(x[:n], cos, sin), x[n:]) = rope(x, cos, sin)", &[&prim::CONCAT], partial),
];

/// How a concat of two equal parts forms rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Join {
    /// `[.., n]` twice gives the halves of a row.
    Halves,
    /// `[.., 1, n]` twice does too, once the last two axes merge.
    StackedHalves,
    /// `[.., n, 1]` twice gives neighbours, once the last two axes merge.
    Neighbours,
}

impl Join {
    fn of(part: &[Dim], axis: usize) -> Option<Join> {
        match part.len() - axis {
            1 if axis > 0 && part[axis] == 1 => Some(Join::Neighbours),
            1 => Some(Join::Halves),
            2 if part[axis] == 1 => Some(Join::StackedHalves),
            _ => None,
        }
    }

    /// How many axes of a part belong to one row.
    fn axes(self) -> usize {
        if self == Join::Halves { 1 } else { 2 }
    }

    /// The shape of the rows that two parts make.
    fn rows(self, part: &[Dim]) -> Shape {
        let (batch, row) = part.split_at(part.len() - self.axes());
        batch.iter().cloned().chain([row.iter().product::<Dim>() * 2]).collect()
    }

    /// The rows made of two values that broadcast to the shape `part`. They stay as small as they can.
    fn build(self, g: &mut Graph, parts: [Id; 2], part: &[Dim]) -> Option<Id> {
        let mut shape = eggfuse_dialects::shapes::broadcast(g.shape(parts[0]), g.shape(parts[1])).ok()?;
        shape.truncate(shape.len().saturating_sub(self.axes()));
        shape.extend(part[part.len() - self.axes()..].iter().cloned());
        let parts = [g.broadcast(parts[0], &shape)?, g.broadcast(parts[1], &shape)?];
        let joined = g.concat(&parts, shape.len() - if self == Join::StackedHalves { 2 } else { 1 })?;
        g.reshape(joined, &self.rows(&shape))
    }

    fn attrs(self) -> Attrs {
        Attrs::default().with_flag("interleaved", self == Join::Neighbours)
    }
}

/// `factor slice(source)`, with any axes of size 1 added or dropped.
struct Member {
    factor: f64,
    source: Id,
    slice: Slice,
}

impl Member {
    fn of(g: &Graph, mut class: Id) -> Option<Member> {
        let mut factor = 1.0;
        for _ in 0..MAX_CHAIN {
            let (more, base) = g.scaled(class);
            factor *= more;
            if let Some(node) = g.as_op(base, &prim::SLICE) {
                let (more, source) = g.scaled(node.operands[0]);
                return Some(Member { factor: factor * more, source, slice: Slice::of(&node.attrs) });
            }
            class = without_unit_axes(g, base)?;
        }
        None
    }

    /// The rows whose pairs are `self` and `second`, if `join` would put them back as they were.
    fn rejoined(&self, g: &mut Graph, second: &Member, join: Join, rows: &[Dim]) -> Option<Id> {
        let (Slice { axis, start, size, step }, shape) = (self.slice.clone(), g.shape(self.source));
        let gap = &second.slice.start - &start;
        if !g.same(self.source, second.source)
            || second.slice != (Slice { start: &start + &gap, ..self.slice.clone() })
        {
            return None;
        }
        // What follows `axis` moves with each element, so it lies within a member.
        let inner: Dim = shape[axis + 1..].iter().product();
        let is_rejoined = match join {
            Join::Neighbours => inner == 1 && gap == 1 && (step == 2 || size == 1),
            _ => gap == size && (step == 1 || size == 1) && Some(&(&size * inner * 2)) == rows.last(),
        };
        let whole = is_rejoined.then(|| g.slice(self.source, axis, start, size * 2))??;
        (g.ty(whole).element_count() == rows.iter().product::<Dim>()).then(|| g.reshape(whole, rows))?
    }
}

/// What `class` is a reshape of, if only axes of size 1 differ.
fn without_unit_axes(g: &Graph, class: Id) -> Option<Id> {
    let long = |class| g.shape(class).iter().filter(|size| **size != 1);
    g.source(class, &prim::RESHAPE).filter(|&from| long(from).eq(long(class)))
}

/// The rows `x` with each pair `(a, b)` turned into `(factors[0] b, factors[1] a)`.
struct Swap {
    x: Id,
    join: Join,
    factors: [f64; 2],
}

impl Swap {
    /// The op that may make `class` a swap.
    fn candidate(g: &Graph, class: Id) -> Option<Node> {
        let unmerged = g.reshaped_from(class).unwrap_or(class);
        let is_reversal = |node: &&Node| node.is(&prim::SLICE) && Slice::of(&node.attrs).step == -1;
        let is_pair = |node: &&Node| node.is(&prim::CONCAT) && node.operands.len() == 2;
        let is_stored = |node: &&Node| {
            (node.is(&prim::GATHER) || node.is(&prim::MATMUL))
                && g.as_op(node.operands[1], &prim::CONSTANT).is_some()
                && g.ty(node.operands[0]) == g.ty(class)
        };
        let stored = g.nodes(class).iter().find(is_stored);
        stored.or_else(|| g.nodes(unmerged).iter().find(|node| is_pair(node) || is_reversal(node))).cloned()
    }

    fn of(g: &mut Graph, node: &Node, rows: &[Dim]) -> Option<Swap> {
        let first = node.operands[0];
        if node.is(&prim::CONCAT) {
            let join = Join::of(g.shape(first), node.attrs.index("axis"))
                .filter(|join| join.rows(g.shape(first))[..] == *rows)?;
            let (b, a) = (Member::of(g, first)?, Member::of(g, node.operands[1])?);
            return Some(Swap { x: a.rejoined(g, &b, join, rows)?, join, factors: [b.factor, a.factor] });
        }
        if node.is(&prim::SLICE) {
            let axis = node.attrs.index("axis");
            let part = node.ty.with_dim(axis, 1);
            let join = Join::of(part.shape(), axis).filter(|join| join.rows(part.shape())[..] == *rows)?;
            return (g.shape(first)[axis] == 2 && *g.ty(first) == node.ty)
                .then(|| g.reshape(first, rows))?
                .map(|x| Swap { x, join, factors: [1.0; 2] });
        }
        let (table, width) = (
            g.table(node.operands[1])?,
            rows.last()?.as_usize().filter(|&width| width % 2 == 0 && (2..=MAX_WIDTH).contains(&width))?,
        );
        [Join::Halves, Join::Neighbours].into_iter().find_map(|join| {
            let factors = match node.is(&prim::GATHER) {
                true => {
                    let is_swap =
                        (0..table.len()).all(|at| table.get(at).to_i64() == partner(join, width, at) as i64);
                    (is_swap && table.sizes() == [width] && node.attrs.index("axis") + 1 == rows.len())
                        .then_some([1.0; 2])?
                }
                false => swap_matrix(&table, join, width)?,
            };
            Some(Swap { x: first, join, factors })
        })
    }
}

/// The other element of the pair that holds element `at`.
fn partner(join: Join, width: usize, at: usize) -> usize {
    if join == Join::Neighbours { at ^ 1 } else { (at + width / 2) % width }
}

/// The factors of a swap that is written as a matrix.
fn swap_matrix(table: &Tensor, join: Join, width: usize) -> Option<[f64; 2]> {
    let entry = |row: usize, column: usize| table.get(row * width + column).to_f64();
    let second = (table.sizes() == [width, width]).then(|| partner(join, width, 0))?;
    let factors = [entry(second, 0), entry(0, second)];
    let expected = |row, column| {
        if row == partner(join, width, column) { factors[usize::from(row < column)] } else { 0.0 }
    };
    (0..width)
        .all(|row| (0..width).all(|column| entry(row, column) == expected(row, column)))
        .then_some(factors)
}

/// Whether `class` has opposite values for the two members of each pair.
fn alternates(g: &Graph, class: Id, join: Join) -> bool {
    if let Some(table) = g.table(class) {
        let width = table.sizes().last().copied().unwrap_or(1);
        let other = |at: usize| at - at % width + partner(join, width, at % width);
        return width % 2 == 0
            && (0..table.len()).all(|at| table.get(at).to_f64() == -table.get(other(at)).to_f64());
    }
    let Some(concat) = g.as_op(g.reshaped_from(class).unwrap_or(class), &prim::CONCAT) else { return false };
    let &[a, b] = &concat.operands[..] else { return false };
    let signed = |x| {
        let (outer, x) = g.scaled(x);
        let (inner, x) = g.scaled(without_unit_axes(g, x).unwrap_or(x));
        (outer * inner, g.find(x))
    };
    signed(a) == (-signed(b).0, signed(b).1)
}

/// The two products of which `sum` is the sum.
fn two_products(g: &Graph, sum: &Sum) -> Option<[Product; 2]> {
    let found = sum.find(g, |class, weight| Some((class, weight)));
    let (first, rest) = found.into_iter().find(|(_, rest)| rest.terms.len() == 1 && rest.constant == 0.0)?;
    let [a, b] = [first, rest.terms[0]].map(|(class, weight)| Product::of(g, class).joined_to(weight, 1.0));
    Some([a?, b?])
}

fn rope(g: &mut Graph, node: &Node) -> Option<Id> {
    let (products, rows) = (two_products(g, &Sum::of_node(g, node)?)?, node.ty.shape());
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
            if !is_rotation
                && (factors[0] != factors[1]
                    || sin.find(g, |class, _| alternates(g, class, join).then_some(())).is_empty())
            {
                return g.decline(class, &nn::ROPE, NO_SIGN);
            }
            let (cos, mut sin) = (cos.build(g)?, sin.joined_to(factors[1], 1.0)?.build(g)?);
            if !is_rotation {
                // The table has the sign that `rotate` applies.
                let width = rows.last()?.as_usize()?;
                let signs = Tensor::from_fn(g.elem(sin), &[width], |at| {
                    if at < partner(join, width, at) { -1.0 } else { 1.0 }
                });
                sin = g.constant(&signs.ok()?).and_then(|signs| g.binary(Binary::Mul, sin, signs))?;
            }
            let is_full_width = |table| g.shape(table).last() == rows.last();
            (is_full_width(cos) && is_full_width(sin))
                .then(|| g.op(&nn::ROPE, &[x, cos, sin], join.attrs()))?
        })
    })
}

/// One member of a pair, and the table that multiplies it.
#[derive(Clone)]
struct Term {
    member: Id,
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
        product.find(g, member)
    });
    let pairs = first.iter().flat_map(|a| second.iter().map(move |b| [a, b]));
    let pairs = pairs.filter(|[a, b]| g.same(a.0.1, b.0.1) && !g.same(a.0.0, b.0.0));
    let terms = pairs.map(|pair| pair.map(|&((member, _), ref table)| Term { member, table: table.clone() }));
    let mut mixes: Vec<_> = terms.flat_map(|[a, b]| [[a.clone(), b.clone()], [b, a]]).collect();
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
    let (part, rows) = (Shape::from(g.shape(parts[0])), join.rows(g.shape(parts[0])));
    // The arithmetic may have been done before the parts got the axis on which they are stacked.
    let sums = parts.map(|x| without_unit_axes(g, x).filter(|_| join != Join::Halves).unwrap_or(x));
    let shape = Shape::from(g.shape(sums[0]));
    let is_flat = join != Join::Halves
        && shape[..]
            == *g
                .ty(parts[0])
                .with_shape(rows.iter())
                .with_dim(rows.len() - 1, rows.last()?.floor_div(&2.into()))
                .shape();
    if g.shape(sums[1]) != &shape[..] || (shape != part && !is_flat) {
        return None;
    }
    let (upper, lower) = (mixes(g, sums[0]), mixes(g, sums[1]));
    let pairings = upper.iter().flat_map(|upper| lower.iter().map(move |lower| (upper, lower)));
    let aligned =
        pairings.filter(|(upper, lower)| (0..2).all(|at| g.same(upper[at].member, lower[at].member)));
    let ratios = |(upper, lower): (&[Term; 2], &[Term; 2])| {
        let (cos, sin) = (
            table_ratio(g, &upper[0].table, &lower[1].table)?,
            table_ratio(g, &upper[1].table, &lower[0].table)?,
        );
        Some((upper.clone(), lower.clone(), (cos, sin)))
    };
    let candidates: Vec<_> = aligned.filter_map(ratios).collect();
    let Some(([a, b], [a_sin, b_cos], _)) =
        candidates.iter().find(|(.., ratios)| *ratios == (1.0, -1.0)).cloned()
    else {
        return candidates.first().and_then(|_| g.decline(parts[0], &nn::ROPE, NO_SIGN));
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
    let rejoined = (first.factor == second.factor).then(|| first.rejoined(g, &second, join, &rows)).flatten();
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
    let (&[rotated, rest], axis) = (&node.operands[..], node.attrs.index("axis")) else { return None };
    let rope = g
        .as_op(g.reshaped_from(rotated).filter(|&x| g.ty(x) == g.ty(rotated)).unwrap_or(rotated), &nn::ROPE)?
        .clone();
    let [head, tail] = [rope.operands[0], rest].map(|part| g.as_op(part, &prim::SLICE));
    let (x, (head, tail)) = (
        head?.operands[0],
        (head?, tail.filter(|tail| g.same(tail.operands[0], head.map_or(rest, |head| head.operands[0])))?),
    );
    let (head, tail) = (Slice::of(&head.attrs), Slice::of(&tail.attrs));
    let is_split = [&head, &tail].iter().all(|slice| slice.axis == axis && slice.step == 1)
        && tail.start == &head.start + &head.size;
    let whole = (is_split && axis + 1 == node.ty.rank())
        .then(|| g.slice(x, axis, head.start, head.size + tail.size))??;
    g.op(&nn::ROPE, &[whole, rope.operands[1], rope.operands[2]], rope.attrs.clone())
}
