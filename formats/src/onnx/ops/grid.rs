//! Sampling an image at positions that are data.

use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Value};

use super::resize::{clamped, filter, within};
use super::{Node, Operator, op};

pub(super) const OPERATORS: &[Operator] = &[
    op("GridSample", grid_sample).note("floats, in up to three spatial axes."),
    op("AffineGrid", affine_grid),
];

/// One neighbour of each position, along some axes: where it lies among all pixels, its weight, and whether it exists.
#[derive(Clone, Copy)]
struct Tap {
    index: Value,
    weight: Value,
    is_inside: Value,
}

struct Sampling {
    mode: &'static str,
    padding: &'static str,
    aligns_corners: bool,
}

fn grid_sample(n: &mut Node) -> Result<Value> {
    let [input, grid] = n.inputs()?;
    let sampling = Sampling {
        mode: n
            .choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?
            .trim_start_matches("bi"),
        padding: n.choice("padding_mode", &["zeros", "border", "reflection"])?,
        aligns_corners: n.flag("align_corners", false)?,
    };
    let (shape, last, elem) = (n.shape(input), n.rank(input).saturating_sub(1), n.elem(input).widened());
    if !elem.is_float() || !(2..=4).contains(&last) || n.rank(grid) != shape.len() {
        return Err(Diagnostic::unsupported(format!(
            "unsupported: sampling {} at {}",
            n.ty(input),
            n.ty(grid)
        )));
    }
    let points = [&shape[..1], &n.shape(grid)[1..last]].concat();
    let grid = n.expect_shape("the grid's shape", grid, &[&points[..], &[(last - 1).into()]].concat())?;
    let (grid, one, always) = (n.cast(grid, elem)?, n.scalar(elem, 1)?, n.scalar(Elem::Bool, true)?);
    let mut taps = vec![Tap { index: n.coordinate(&points, 0)?, weight: one, is_inside: always }];
    for (axis, length) in shape[2..].iter().enumerate() {
        // The grid lists the last axis first.
        let places = n.slice(grid, last, last - 2 - axis, 1).and_then(|places| n.reshape(places, &points))?;
        let (own, length) = (sampling.taps(n, places, length)?, n.dim(Elem::I64, length)?);
        let pairs = taps.iter().flat_map(|outer| own.iter().map(move |inner| (outer, inner)));
        let joined = |(outer, inner): (&Tap, &Tap)| {
            Ok(Tap {
                index: n.mul(outer.index, length).and_then(|start| n.add(start, inner.index))?,
                weight: n.mul(outer.weight, inner.weight)?,
                is_inside: n.binary(Binary::And, outer.is_inside, inner.is_inside)?,
            })
        };
        taps = pairs.map(joined).collect::<Result<_>>()?;
    }
    let pixels = n.cast(input, elem).and_then(|x| n.move_axis(x, 1, last))?;
    let pixels = n.reshape(pixels, &[n.shape(pixels)[..last].iter().product(), shape[1].clone()])?;
    let (zero, mut sum) = (n.scalar(elem, 0)?, None);
    for Tap { index, weight, is_inside } in taps {
        let [weight, is_inside] =
            [weight, is_inside].map(|x| n.broadcast(x, &points).and_then(|x| n.unsqueeze(x, last)));
        let neighbour = n.gather(pixels, index, 0).and_then(|pixel| n.select(is_inside?, pixel, zero))?;
        sum = Some(n.mul(neighbour, weight?).and_then(|term| n.biased(term, sum))?);
    }
    n.move_axis(sum.expect("there is a tap"), last, 1).and_then(|y| n.cast_like(y, input))
}

impl Sampling {
    /// The neighbours along an axis of `length`, whose ends `places` call -1 and 1.
    fn taps(&self, n: &mut Node, places: Value, length: &Dim) -> Result<Vec<Tap>> {
        let (elem, margin) = (n.elem(places), if self.aligns_corners { 0.0 } else { 0.5 });
        let (span, last) =
            (n.dim(elem, &(length - i64::from(self.aligns_corners)))?, n.dim(elem, &(length - 1))?);
        let shares = n.chain(places, &[(Binary::Add, 1.0), (Binary::Mul, 0.5)])?;
        let mut source =
            n.mul(shares, span).and_then(|source| n.binary_scalar(Binary::Sub, source, margin))?;
        let bring_in = |n: &mut Node, at: Value| {
            let at = if self.padding == "reflection" { reflected(n, at, span, margin)? } else { at };
            clamped(n, at, last)
        };
        if self.padding != "zeros" && self.mode != "cubic" {
            source = bring_in(n, source)?;
        }
        let (rounding, offsets) = match self.mode {
            "nearest" => (Unary::Round, 0..1),
            "linear" => (Unary::Floor, 0..2),
            _ => (Unary::Floor, -1..3),
        };
        let base = n.unary(rounding, source)?;
        let tap = |offset: i64| {
            let at = n.binary_scalar(Binary::Add, base, offset)?;
            let distance = n.sub(at, source).and_then(|signed| n.unary(Unary::Abs, signed))?;
            Ok(Tap {
                index: bring_in(n, at).and_then(|at| n.cast(at, Elem::I64))?,
                weight: if self.mode == "nearest" {
                    n.scalar(elem, 1)?
                } else {
                    filter(n, distance, (self.mode == "cubic").then_some(-0.75))?
                },
                is_inside: if self.padding == "zeros" {
                    within(n, at, last)?
                } else {
                    n.scalar(Elem::Bool, true)?
                },
            })
        };
        offsets.map(tap).collect()
    }
}

/// `at`, folded into the `span` that starts at `-margin`.
fn reflected(n: &mut Node, at: Value, span: Value, margin: f64) -> Result<Value> {
    let span = n.binary_scalar(Binary::Max, span, 1)?;
    let (shifted, period) = (n.binary_scalar(Binary::Add, at, margin)?, n.scaled(span, 2.0)?);
    let nearest = n
        .div(shifted, period)
        .and_then(|turns| n.unary(Unary::Round, turns))
        .and_then(|turns| n.mul(turns, period))?;
    let folded = n.sub(shifted, nearest).and_then(|signed| n.unary(Unary::Abs, signed))?;
    n.binary_scalar(Binary::Sub, folded, margin)
}

fn affine_grid(n: &mut Node) -> Result<Value> {
    let [theta, sizes] = n.inputs()?;
    let (sizes, aligns_corners) = (n.dims_of(sizes)?, n.flag("align_corners", false)?);
    let Some(spatial) = sizes.get(2..).filter(|spatial| matches!(spatial.len(), 2 | 3)) else {
        return Err(format!("expected 4 or 5 sizes, found {}", sizes.len()).into());
    };
    let rank = spatial.len();
    let theta =
        n.expect_shape("the matrices' shape", theta, &[sizes[0].clone(), rank.into(), (rank + 1).into()])?;
    n.widened(theta, |n, theta| {
        let spread = [&sizes[..1], &vec![Dim::ONE; rank], &[rank.into()]].concat();
        let column = |n: &mut Node, index: usize| {
            n.slice(theta, 2, index, 1).and_then(|column| n.reshape(column, &spread))
        };
        let mut sum = column(n, rank)?;
        for (axis, size) in spatial.iter().enumerate() {
            n.expect_size("each size", size)?;
            // Twice the distance from the middle, over the span. A lone point lies at the start if corners align.
            let span = if aligns_corners { (size - 1).maximum(&Dim::ONE) } else { size.clone() };
            let (middle, span) =
                (n.dim(n.elem(theta), &(&span - i64::from(!aligns_corners)))?, n.dim(n.elem(theta), &span)?);
            let doubled = n
                .iota(size)
                .and_then(|steps| n.cast_like(steps, theta))
                .and_then(|steps| n.scaled(steps, 2.0))?;
            let places = n.sub(doubled, middle).and_then(|places| n.div(places, span))?;
            let (places, factor) = (n.along(places, axis + 1, rank + 2)?, column(n, rank - 1 - axis)?);
            sum = n.mul(places, factor).and_then(|term| n.add(sum, term))?;
        }
        Ok(sum)
    })
}
