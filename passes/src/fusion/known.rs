//! Values that are known without running the model: numbers, index ramps and triangular masks.
//!
//! A causal mask is built in many ways: comparing positions, a stored triangle, `(1 - m) * lowest`. Following
//! the elements through each op finds them all.

use eggfuse_dialects::prim::{self, Binary};
use eggfuse_ir::{Atom, Dim, Elem, Read, Scalar, Tensor, Trait, Type};
use smallvec::{SmallVec, smallvec};

use super::graph::{Facts, Node};

/// Ramps are followed as if integers did not wrap, so none may have a larger constant part, step or factor on a symbol.
const MAX_COEFFICIENT: u64 = 1 << 30;
/// With no larger step or factor, an i32 does not wrap until an axis has tens of millions of elements.
const MAX_I32_SLOPE: u64 = 16;

#[derive(Clone, Debug)]
pub(super) enum Known {
    Number(Scalar),
    Ramp(Ramp),
    Triangle(Triangle),
}

/// Integers that are `start` plus each index times its axis's step. An axis of size 1 has step 0.
#[derive(Clone, Debug)]
pub(super) struct Ramp {
    start: Dim,
    steps: SmallVec<[i64; 4]>,
}

/// Matrices that hold `inside` where `column <= row + offset`, and `outside` elsewhere.
#[derive(Clone, Debug)]
pub(super) struct Triangle {
    pub offset: Dim,
    pub inside: Scalar,
    pub outside: Scalar,
}

impl Known {
    pub(super) fn of(node: &Node, operands: &[&Facts]) -> Option<Known> {
        let known = match operands {
            [] => leaf(node),
            _ if operands.iter().any(|facts| facts.known.is_none()) => None,
            _ if node.is_elementwise() => two_valued(node, operands).or_else(|| of_ramps(node, operands)),
            [x] if node.has(Trait::View) => viewed(node, x),
            _ => None,
        };
        known.filter(|known| !matches!(known, Known::Ramp(ramp) if ramp.may_wrap(node.ty.elem())))
    }
}

/// The rows and columns of a type, as it broadcasts.
pub(super) fn matrix(ty: &Type) -> [&Dim; 2] {
    static ONE: Dim = Dim::ONE;
    [1, 0].map(|back| ty.shape().iter().rev().nth(back).unwrap_or(&ONE))
}

fn leaf(node: &Node) -> Option<Known> {
    if node.is(&prim::IOTA) {
        return Some(Known::Ramp(Ramp {
            start: Dim::ZERO,
            steps: smallvec![i64::from(node.ty.shape()[0] != 1)],
        }));
    }
    if node.is(&prim::DIM) {
        let [start] = &prim::dim_values(&node.attrs)[..] else { return None };
        return Some(Known::Ramp(Ramp { start: start.clone(), steps: smallvec![0; node.ty.rank()] }));
    }
    let attrs = node.is(&prim::CONSTANT).then_some(&node.attrs)?;
    prim::splat(attrs, &node.ty).map(Known::Number).or_else(|| {
        let table = prim::constant_value(attrs, &node.ty).ok().filter(|table| !table.is_empty())?;
        stored_ramp(&table).map(Known::Ramp).or_else(|| stored_triangle(&table).map(Known::Triangle))
    })
}

fn stored_ramp(table: &Tensor) -> Option<Ramp> {
    let axis = table.sizes().iter().position(|&size| size == table.len() && is_index(table.elem()))?;
    let start = table.get(0).to_i64();
    let step = table.get(1).to_i64().checked_sub(start)?;
    let mut steps: SmallVec<_> = smallvec![0; table.sizes().len()];
    steps[axis] = step;
    let is_even = (1..table.len())
        .all(|at| table.get(at - 1).to_i64().checked_add(step) == Some(table.get(at).to_i64()));
    is_even.then(|| Ramp { start: start.into(), steps })
}

fn stored_triangle(table: &Tensor) -> Option<Triangle> {
    let &[.., rows, columns] = table.sizes() else { return None };
    let inside = table.get(0);
    let width = (0..columns).find(|&column| table.get(column) != inside)?;
    let outside = table.get(width);
    let expected = |at: usize| if at % columns < at / columns % rows + width { inside } else { outside };
    let holds = (0..table.len()).all(|at| table.get(at) == expected(at));
    holds.then(|| Triangle { offset: Dim::from(width) - 1, inside, outside })
}

fn is_index(elem: Elem) -> bool {
    matches!(elem, Elem::I32 | Elem::I64)
}

/// An elementwise op on numbers, and on triangles that have one outline.
fn two_valued(node: &Node, operands: &[&Facts]) -> Option<Known> {
    let mut outline = None;
    let (mut insides, mut outsides) = (SmallVec::<[Scalar; 3]>::new(), SmallVec::<[Scalar; 3]>::new());
    for facts in operands {
        let (inside, outside) = match facts.known.as_ref()? {
            Known::Number(number) => (*number, *number),
            Known::Triangle(Triangle { offset, inside, outside })
                if matrix(&facts.ty) == matrix(&node.ty) && *outline.get_or_insert(offset) == offset =>
            {
                (*inside, *outside)
            }
            _ => return None,
        };
        insides.push(inside);
        outsides.push(outside);
    }
    let apply = |values: &[Scalar]| {
        node.ty.elem().convert(match (values, node.unary(), node.binary()) {
            (&[x], Some(op), _) => op.apply(operands[0].ty.elem(), x),
            (&[a, b], _, Some(op)) => op.apply(a, b),
            (&[condition, a, b], ..) => {
                if condition.is_true() {
                    a
                } else {
                    b
                }
            }
            // A cast, which the conversion around this makes.
            _ => values[0],
        })
    };
    let (inside, outside) = (apply(&insides), apply(&outsides));
    Some(match outline {
        Some(offset) => Known::Triangle(Triangle { offset: offset.clone(), inside, outside }),
        None => Known::Number(inside),
    })
}

/// Sums and comparisons of ramps.
fn of_ramps(node: &Node, operands: &[&Facts]) -> Option<Known> {
    let ramp = |index: usize| Ramp::of(operands.get(index)?, node.ty.rank());
    if node.is(&prim::CAST) {
        return ramp(0).filter(|_| is_index(node.ty.elem())).map(Known::Ramp);
    }
    let (a, b) = (ramp(0)?, ramp(1)?);
    match node.binary()? {
        Binary::Add => a.plus(&b, 1).map(Known::Ramp),
        Binary::Sub => a.plus(&b, -1).map(Known::Ramp),
        Binary::Le => b.plus(&a, -1)?.at_least(0, &node.ty).map(Known::Triangle),
        Binary::Lt => b.plus(&a, -1)?.at_least(1, &node.ty).map(Known::Triangle),
        _ => None,
    }
}

/// What is known of `x` through the view `node`.
fn viewed(node: &Node, x: &Facts) -> Option<Known> {
    let (map, rank) = (|| node.instance([&x.ty]).indexing(), node.ty.rank());
    Some(match x.known.as_ref()? {
        Known::Number(number) => Known::Number(*number),
        Known::Ramp(ramp) => {
            let mut moved = Ramp { start: ramp.start.clone(), steps: smallvec![0; rank] };
            for (read, &step) in map().of(0).iter().zip(&ramp.steps).filter(|(_, step)| **step != 0) {
                let (axis, start, stride) = read.affine()?;
                moved.start = moved.start + start * step;
                moved.steps[axis] = step.checked_mul(stride)? * i64::from(node.ty.shape()[axis] != 1);
            }
            Known::Ramp(moved)
        }
        Known::Triangle(triangle) => {
            let (map, from, to) = (map(), matrix(&x.ty), matrix(&node.ty));
            // The first row or column that is taken, if the matrices stay in the last two axes.
            let first = |side: usize| match map.of(0).iter().rev().nth(1 - side) {
                Some(Read::Strided { start, step: 1, .. }) => Some(start.clone()),
                _ if from[side] != to[side] => None,
                Some(&Read::Follows(axis)) if axis + 2 == rank + side => Some(Dim::ZERO),
                _ => (*from[side] == 1).then_some(Dim::ZERO),
            };
            Known::Triangle(Triangle { offset: &triangle.offset + first(0)? - first(1)?, ..*triangle })
        }
    })
}

impl Ramp {
    /// The value as it broadcasts to `rank` axes.
    fn of(facts: &Facts, rank: usize) -> Option<Ramp> {
        let (start, own) = match facts.known.as_ref().filter(|_| is_index(facts.ty.elem()))? {
            Known::Number(number) => (i32::try_from(number.to_i64()).ok()?.into(), &[][..]),
            Known::Ramp(ramp) => (ramp.start.clone(), &ramp.steps[..]),
            Known::Triangle(_) => return None,
        };
        Some(Ramp {
            start,
            steps: std::iter::repeat_n(0, rank - own.len()).chain(own.iter().copied()).collect(),
        })
    }

    fn may_wrap(&self, elem: Elem) -> bool {
        let max_slope = if elem == Elem::I32 { MAX_I32_SLOPE } else { MAX_COEFFICIENT };
        let is_large = |(symbols, coefficient): (&[Atom], i64)| {
            coefficient.unsigned_abs() > if symbols.is_empty() { MAX_COEFFICIENT } else { max_slope }
        };
        self.start.terms().any(is_large) || self.steps.iter().any(|step| step.unsigned_abs() > max_slope)
    }

    fn plus(&self, other: &Ramp, sign: i64) -> Option<Ramp> {
        let steps = self.steps.iter().zip(&other.steps).map(|(a, b)| a.checked_add(b.checked_mul(sign)?));
        Some(Ramp { start: &self.start + &other.start * sign, steps: steps.collect::<Option<_>>()? })
    }

    /// Where the ramp is at least `bound`.
    fn at_least(&self, bound: i64, ty: &Type) -> Option<Triangle> {
        let mut steps = self.steps.iter().rev().copied();
        let (column, row) = (steps.next()?, steps.next().unwrap_or(0));
        if steps.any(|step| step != 0) || !matches!(column, -1 | 1) || (row != -column && *matrix(ty)[0] != 1)
        {
            return None;
        }
        let start = &self.start - bound;
        let is_lower = column < 0;
        let offset = if is_lower { start } else { -&start - 1 };
        Some(Triangle { offset, inside: is_lower.into(), outside: (!is_lower).into() })
    }
}
