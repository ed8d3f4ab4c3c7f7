//! The ways in which a row is taken apart into pairs of elements, and put together again.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Slice};
use eggfuse_dialects::shapes::broadcast;
use eggfuse_ir::{AXIS, Attrs, Dim, Shape, Tensor};

use super::signs::alternates;
use crate::fusion::budgets::{CHAIN, ROW_WIDTH};
use crate::fusion::graph::{Graph, Node};

/// How a concat of two equal parts forms rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Join {
    /// `[.., n]` twice gives the halves of a row.
    Halves,
    /// `[.., 1, n]` twice does too, once the last two axes merge.
    StackedHalves,
    /// `[.., n, 1]` twice gives neighbours, once the last two axes merge.
    Neighbours,
}

impl Join {
    pub(super) fn of(part: &[Dim], axis: usize) -> Option<Join> {
        match part.len() - axis {
            1 if axis > 0 && part[axis] == 1 => Some(Join::Neighbours),
            1 => Some(Join::Halves),
            2 if part[axis] == 1 => Some(Join::StackedHalves),
            _ => None,
        }
    }

    /// The join by which two parts make `rows`. A row of two elements is its own two halves.
    fn making(rows: &[Dim], part: &[Dim], axis: usize) -> Option<Join> {
        let halves = (axis + 1 == part.len()).then_some(Join::Halves);
        Join::of(part, axis).into_iter().chain(halves).find(|join| join.rows(part)[..] == *rows)
    }

    /// How many axes of a part belong to one row.
    fn axes(self) -> usize {
        if self == Join::Halves { 1 } else { 2 }
    }

    /// The shape of the rows that two parts make.
    pub(super) fn rows(self, part: &[Dim]) -> Shape {
        let (batch, row) = part.split_at(part.len() - self.axes());
        batch.iter().cloned().chain([row.iter().product::<Dim>() * 2]).collect()
    }

    /// The rows made of two values that broadcast to the shape `part`. They stay as small as they can.
    pub(super) fn build(self, g: &mut Graph, parts: [Id; 2], part: &[Dim]) -> Option<Id> {
        let mut shape = broadcast(g.shape(parts[0]), g.shape(parts[1])).ok()?;
        shape.truncate(shape.len().saturating_sub(self.axes()));
        shape.extend(part[part.len() - self.axes()..].iter().cloned());
        let parts = [g.broadcast(parts[0], &shape)?, g.broadcast(parts[1], &shape)?];
        let joined = g.concat(&parts, shape.len() - if self == Join::StackedHalves { 2 } else { 1 })?;
        g.reshape(joined, &self.rows(&shape))
    }

    /// How far apart the members of a pair lie, in rows of `width`.
    pub(super) fn distance(self, width: &Dim) -> Dim {
        if self == Join::Neighbours { Dim::ONE } else { width.floor_div(&2.into()) }
    }

    pub(super) fn attrs(self) -> Attrs {
        Attrs::default().with_flag("interleaved", self == Join::Neighbours)
    }
}

/// `factor slice(source)`, with any axes of size 1 added or dropped.
pub(super) struct Member {
    pub factor: f64,
    pub source: Id,
    slice: Slice,
}

impl Member {
    pub(super) fn of(g: &Graph, mut class: Id) -> Option<Member> {
        let mut factor = 1.0;
        let mut fuel = CHAIN.fuel();
        while fuel.spend(g).is_some() {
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

    /// Whether this and `second` are the first and the second members of a table that has a rotation's signs.
    pub(super) fn has_opposite_signs(&self, g: &Graph, second: &Member) -> bool {
        let shape = g.shape(self.source);
        let distance =
            shape[self.slice.axis + 1..].iter().product::<Dim>() * (&second.slice.start - &self.slice.start);
        g.same(self.source, second.source) && alternates(g, self.source, shape, &distance)
    }

    /// The rows whose pairs are `self` and `second`, if `join` would put them back as they were.
    pub(super) fn rejoined(&self, g: &mut Graph, second: &Member, join: Join, rows: &[Dim]) -> Option<Id> {
        let Slice { axis, start, size, step } = self.slice.clone();
        let shape = g.shape(self.source);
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
        if !is_rejoined {
            return None;
        }
        let whole = g.slice(self.source, axis, start, size * 2)?;
        if g.ty(whole).element_count() == rows.iter().product::<Dim>() {
            g.reshape(whole, rows)
        } else {
            None
        }
    }
}

/// What `class` is a reshape of, if only axes of size 1 differ.
fn without_unit_axes(g: &Graph, class: Id) -> Option<Id> {
    let long = |class| g.shape(class).iter().filter(|size| **size != 1);
    g.source(class, &prim::RESHAPE).filter(|&from| long(from).eq(long(class)))
}

/// The rows `x` with each pair `(a, b)` turned into `(factors[0] b, factors[1] a)`.
pub(super) struct Swap {
    pub x: Id,
    pub join: Join,
    pub factors: [f64; 2],
}

impl Swap {
    /// The op that may make `class` a swap.
    pub(super) fn candidate(g: &Graph, class: Id) -> Option<Node> {
        let unmerged = g.reshaped_from(class).unwrap_or(class);
        let is_reversal = |node: &&Node| node.is(&prim::SLICE) && Slice::of(&node.attrs).step == -1;
        let is_pair = |node: &&Node| node.is(&prim::CONCAT) && node.operands.len() == 2;
        let is_stored = |node: &&Node| {
            (node.is(&prim::GATHER) || node.is(&prim::MATMUL))
                && g.as_op(node.operands[1], &prim::CONSTANT).is_some()
                && g.ty(node.operands[0]) == g.ty(class)
        };
        let is_signed = |node: &&Node| node.is(Binary::Mul.kind()) && pair_factors(g, node).is_some();
        let stored = g.nodes(class).iter().find(is_stored);
        stored
            .or_else(|| {
                g.nodes(unmerged).iter().find(|node| is_pair(node) || is_reversal(node) || is_signed(node))
            })
            .cloned()
    }

    pub(super) fn of(g: &mut Graph, node: &Node, rows: &[Dim]) -> Option<Swap> {
        let first = node.operands[0];
        if node.is(Binary::Mul.kind()) {
            let (reversal, factors) = pair_factors(g, node)?;
            return Some(Swap { factors, ..Swap::of(g, &reversal, rows)? });
        }
        if node.is(&prim::CONCAT) {
            let join = Join::making(rows, g.shape(first), AXIS.of(&node.attrs))?;
            let (b, a) = (Member::of(g, first)?, Member::of(g, node.operands[1])?);
            return Some(Swap { x: a.rejoined(g, &b, join, rows)?, join, factors: [b.factor, a.factor] });
        }
        if node.is(&prim::SLICE) {
            let axis = AXIS.of(&node.attrs);
            let part = node.ty.with_dim(axis, 1);
            let join = Join::making(rows, part.shape(), axis)?;
            if g.shape(first)[axis] != 2 || *g.ty(first) != node.ty {
                return None;
            }
            return Some(Swap { x: g.reshape(first, rows)?, join, factors: [1.0; 2] });
        }
        let table = g.table(node.operands[1])?;
        let width = rows
            .last()?
            .as_usize()
            .filter(|&width| width % 2 == 0 && width > 0 && g.allows(&ROW_WIDTH, width))?;
        [Join::Halves, Join::Neighbours].into_iter().find_map(|join| {
            let factors = match node.is(&prim::GATHER) {
                true => {
                    let is_swap =
                        (0..table.len()).all(|at| table.get(at).to_i64() == partner(join, width, at) as i64);
                    (is_swap && table.sizes() == [width] && AXIS.of(&node.attrs) + 1 == rows.len())
                        .then_some([1.0; 2])?
                }
                false => swap_matrix(&table, join, width)?,
            };
            Some(Swap { x: first, join, factors })
        })
    }
}

/// The reversal of an axis of size 2, and the two constants by which `product` multiplies along that axis.
fn pair_factors(g: &Graph, product: &Node) -> Option<(Node, [f64; 2])> {
    (0..2).find_map(|at| {
        let reversal =
            g.as_op(product.operands[at], &prim::SLICE).filter(|node| Slice::of(&node.attrs).step == -1)?;
        let table = g
            .table(product.operands[1 - at])
            .filter(|table| table.len() == 2 && reversal.ty == product.ty)?;
        let size = table.sizes().iter().rev().nth(reversal.ty.rank() - 1 - AXIS.of(&reversal.attrs))?;
        (*size == 2).then(|| (reversal.clone(), [0, 1].map(|at| table.get(at).to_f64())))
    })
}

/// The other element of the pair that holds element `at`.
pub(super) fn partner(join: Join, width: usize, at: usize) -> usize {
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
