//! A scatter to a box of neighbours, as exporters write `x[:, :n] = y`, is an update of slices.

use eggfuse_dialects::prim::{self, Binary, Prim, SIZE};
use eggfuse_ir::{Dim, Elem, Operation, Shape, Trait, Type, Value, attrs};

use super::Simplifier;
use crate::sort::sort_few;

/// How many ops may be looked at on the way from a scatter to its `prim.iota`s.
const MAX_VISITS: usize = 96;
/// Shorter lists of indices cost little, and fusion may look for a rotation in them.
const LEAST_INDICES: usize = 1024;

/// Integers that are `offset` plus each index times its axis's step.
struct Grid {
    offset: Dim,
    steps: Shape,
}

impl Simplifier<'_> {
    pub(super) fn scatter(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let &[x, indices, updates] = &op.operands[..] else { return None };
        if !op.attrs.is_empty()
            || self.b.ty(indices).element_count().as_usize().is_some_and(|count| count < LEAST_INDICES)
        {
            return None;
        }
        let points = self.source(indices, &prim::RESHAPE).unwrap_or(indices);
        let (Grid { mut offset, steps }, shape) =
            (self.grid(points, &mut { MAX_VISITS })?, self.b.shape(points));
        let mut axes: Vec<(Dim, Dim)> = shape.into_iter().zip(steps).filter(|(size, _)| *size != 1).collect();
        if axes.last()?.1 != 1 {
            axes.push((Dim::ONE, Dim::ONE));
        }
        // The steps say into which axes the first one of `x` splits.
        let (mut whole, mut starts, mut span) = (Shape::new(), Shape::new(), ty.shape()[0].clone());
        for (size, step) in &axes {
            let (length, (start, rest)) = (span.exact_div(step)?, offset.div_rem(step));
            (Dim::ZERO.is_at_most(&start) && (&start + size).is_at_most(&length)).then_some(())?;
            whole.push(length);
            starts.push(start);
            (span, offset) = (step.clone(), rest);
        }
        let part: Shape = axes.into_iter().map(|(size, _)| size).collect();
        let [x, updates] = [(x, whole), (updates, part)]
            .map(|(own, shape)| self.b.reshape(own, &[&shape, &ty.shape()[1..]].concat()));
        let updated = self.with_box(x.ok()?, updates.ok()?, &starts)?;
        self.b.reshape(updated, ty.shape()).ok()
    }

    /// `x` with `part` written from `starts` on, which are for its first axes.
    fn with_box(&mut self, x: Value, part: Value, starts: &[Dim]) -> Option<Value> {
        let Some((start, outer)) = starts.split_last() else { return Some(part) };
        let (axis, size) = (outer.len(), self.b.shape(part)[outer.len()].clone());
        if size == self.b.shape(x)[axis] {
            return self.with_box(x, part, outer);
        }
        let slab =
            self.b.slice(x, axis, start, size).ok().and_then(|slab| self.with_box(slab, part, outer))?;
        self.b.op(&prim::UPDATE_SLICE, &[x, slab], attrs! { axis: axis, start: start }).ok()
    }

    fn grid(&self, x: Value, visits: &mut usize) -> Option<Grid> {
        *visits = visits.checked_sub(1)?;
        let (op, ty) = (self.b.function.producer(x)?, self.b.function.ty(x));
        let uniform = |offset| Grid { offset, steps: Shape::from_elem(Dim::ZERO, ty.rank()) };
        if ty.elem() != Elem::I64 {
            return None;
        }
        if let Some(number) = self.splat(x) {
            return Some(uniform(number.to_i64().into()));
        }
        let mut operand = |at: usize| {
            let (own, mut spread) = (self.grid(op.operands[at], visits)?, uniform(Dim::ZERO));
            let (map, from) = (self.b.function.instance(op).indexing(), self.b.function.ty(op.operands[at]));
            for ((read, step), size) in map.of(at).iter().zip(&own.steps).zip(from.shape()) {
                if *step != 0 && *size != 1 {
                    let (axis, start, stride) = read.affine()?;
                    (spread.offset, spread.steps[axis]) = (&spread.offset + start * step, step * stride);
                }
            }
            Some(Grid { offset: spread.offset + own.offset, ..spread })
        };
        let grid = match Binary::of(op.kind) {
            Some(Binary::Add) => {
                let (a, b) = (operand(0)?, operand(1)?);
                Grid {
                    offset: a.offset + b.offset,
                    steps: a.steps.iter().zip(&b.steps).map(|(a, b)| a + b).collect(),
                }
            }
            Some(Binary::Mul) => {
                let mut both = [operand(0)?, operand(1)?];
                sort_few(&mut both, Grid::is_uniform);
                let [grid, by] = Some(both).filter(|[_, by]| by.is_uniform())?;
                Grid {
                    offset: grid.offset * &by.offset,
                    steps: grid.steps.iter().map(|step| step * &by.offset).collect(),
                }
            }
            _ if op.is(&prim::IOTA) => Grid { offset: Dim::ZERO, steps: Shape::from_elem(Dim::ONE, 1) },
            _ if op.is(&prim::DIM) => {
                uniform(<[Dim; 1]>::try_from(prim::dim_values(&op.attrs).to_vec()).ok()?[0].clone())
            }
            _ if op.is(&prim::CONSTANT) => evenly_spaced(op, ty)?,
            _ if op.is(&prim::CHECK_INDEX) => {
                operand(0).filter(|own| own.lies_below(ty.shape(), &SIZE.of(&op.attrs)))?
            }
            _ if op.kind.has(Trait::View) => operand(0)?,
            _ => return None,
        };
        let is_small = grid.steps.iter().chain([&grid.offset]).all(|dim| dim.check_limits().is_ok());
        is_small.then_some(grid)
    }
}

/// A constant that varies along one axis.
fn evenly_spaced(op: &Operation, ty: &Type) -> Option<Grid> {
    let axis = ty.shape().iter().position(|size| *size != 1 && *size == ty.element_count())?;
    let table = prim::constant_value(&op.attrs, ty).ok().filter(|table| table.len() > 1)?;
    let (first, step) = (table.get(0).to_i64(), table.get(1).to_i64().checked_sub(table.get(0).to_i64())?);
    (1..table.len())
        .all(|at| table.get(at).to_i64().checked_sub(table.get(at - 1).to_i64()) == Some(step))
        .then_some(())?;
    let steps = (0..ty.rank()).map(|own| if own == axis { step.into() } else { Dim::ZERO }).collect();
    Some(Grid { offset: first.into(), steps })
}

impl Grid {
    fn is_uniform(&self) -> bool {
        self.steps.iter().all(|step| *step == 0)
    }

    /// Whether all of its values over `shape` are provably from 0 to below `end`.
    fn lies_below(&self, shape: &[Dim], end: &Dim) -> bool {
        let last =
            &self.offset + self.steps.iter().zip(shape).map(|(step, size)| step * (size - 1)).sum::<Dim>();
        self.steps.iter().chain([&self.offset]).all(|dim| Dim::ZERO.is_at_most(dim)) && last.is_below(end)
    }
}
