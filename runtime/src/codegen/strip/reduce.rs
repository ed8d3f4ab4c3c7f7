//! Steps between lane values and uniform values.
//!
//! For each function, the operand holds its value for the area, and the result has room for its own.

use eggfuse_dialects::prim::{Binary, Reduction};
use eggfuse_ir::Elem;
use eggfuse_kernels::simd::Simd;
use eggfuse_kernels::{Fold, Number};

use super::memory::Area;
use super::slot::{LINE, Slot};
use crate::codegen::float;

/// Repeats each element of `x` along a row.
#[inline(always)]
pub(super) unsafe fn spread<S: Simd>(simd: S, x: Slot, area: Area, out: Slot) {
    for row in 0..area.rows {
        let out = out.skip(row * area.columns);
        // SAFETY: the caller's promise.
        unsafe {
            if !x.is_f32() {
                out.repeat(area.columns, x.at::<u64>(row).read());
            } else if area.columns < S::LANES {
                out.repeat(area.columns, x.at::<f32>(row).read());
            } else {
                let (value, last) = (simd.splat(x.at::<f32>(row).read()), area.columns - S::LANES);
                for column in (0..last).step_by(S::LANES) {
                    simd.store(out.at(column), value);
                }
                simd.store(out.at(last), value);
            }
        }
    }
}

/// Combines each row of `x` into that row's element of `totals`.
#[inline(always)]
pub(super) unsafe fn fold<S: Simd>(simd: S, reduction: Reduction, x: Slot, area: Area, totals: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        match x.elem {
            Elem::F64 => fold_numbers::<f64>(reduction.combiner(), x, area, totals),
            Elem::I64 => fold_numbers::<i64>(reduction.combiner(), x, area, totals),
            _ if x.is_f32() => fold_f32(simd, reduction, x, area, totals),
            _ => fold_by_definition(reduction.combiner(), x, area, totals),
        }
    }
}

#[inline(always)]
unsafe fn fold_f32<S: Simd>(simd: S, reduction: Reduction, x: Slot, area: Area, totals: Slot) {
    let identity = reduction.identity(x.elem).to_f32();
    // SAFETY: the caller's promise.
    unsafe {
        match reduction.combiner() {
            Binary::Add => fold_floats(simd, Binary::Add, identity, x, area, totals),
            Binary::Max => fold_floats(simd, Binary::Max, identity, x, area, totals),
            Binary::Min => fold_floats(simd, Binary::Min, identity, x, area, totals),
            _ => fold_floats(simd, Binary::Mul, identity, x, area, totals),
        }
    }
}

/// Combines floats of one row into `total`, just as the executor does with strips of `width` points.
#[cfg(target_arch = "x86_64")]
pub(in crate::codegen) fn fold_row(
    isa: eggfuse_kernels::Isa,
    reduction: Reduction,
    values: &[f32],
    width: usize,
    total: &mut f32,
) {
    struct Row<'a>(Reduction, std::slice::Chunks<'a, f32>, &'a mut f32);

    impl eggfuse_kernels::simd::Kernel for Row<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) {
            let Row(reduction, strips, total) = self;
            let slot = |data: *mut f32| Slot { data: data.cast(), elem: Elem::F32 };
            for strip in strips {
                let area = Area { row: 0, column: 0, rows: 1, columns: strip.len() };
                // SAFETY: a fold reads only the area, and writes only the total.
                unsafe { fold_f32(simd, reduction, slot(strip.as_ptr().cast_mut()), area, slot(total)) };
            }
        }
    }

    isa.dispatch(Row(reduction, values.chunks(width), total))
}

unsafe fn fold_by_definition(op: Binary, x: Slot, area: Area, totals: Slot) {
    for row in 0..area.rows {
        let elements = row * area.columns..(row + 1) * area.columns;
        // SAFETY: the caller's promise.
        unsafe { totals.set(row, elements.fold(totals.get(row), |total, at| op.apply(total, x.get(at)))) };
    }
}

#[inline(always)]
unsafe fn fold_numbers<T: Number>(op: Binary, x: Slot, area: Area, totals: Slot) {
    #[inline(always)]
    fn fold_row<T: Number>(fold: Fold, row: &[T], total: &mut T) {
        let (lines, rest) = row.as_chunks::<LINE>();
        if let Some((&first, others)) = lines.split_first() {
            let mut lanes = first;
            for line in others {
                lanes = std::array::from_fn(|lane| lanes[lane].combine(fold, line[lane]));
            }
            *total = lanes.iter().fold(*total, |total, &x| total.combine(fold, x));
        }
        *total = rest.iter().fold(*total, |total, &x| total.combine(fold, x));
    }

    for row in 0..area.rows {
        // SAFETY: the caller's promise.
        let (row, total) = unsafe {
            (std::slice::from_raw_parts(x.at::<T>(row * area.columns), area.columns), &mut *totals.at(row))
        };
        match op {
            Binary::Add => fold_row(Fold::Sum, row, total),
            Binary::Max => fold_row(Fold::Max, row, total),
            Binary::Min => fold_row(Fold::Min, row, total),
            _ => fold_row(Fold::Product, row, total),
        }
    }
}

#[inline(always)]
unsafe fn fold_floats<S: Simd>(simd: S, op: Binary, identity: f32, x: Slot, area: Area, totals: Slot) {
    // Separate chains hide the op's latency.
    const CHAINS: usize = 4;
    let one_lane = eggfuse_kernels::simd::Scalar;
    for row in 0..area.rows {
        let (x, total) = (x.skip(row * area.columns), totals.at::<f32>(row));
        let whole = area.columns / S::LANES * S::LANES;
        // SAFETY: the caller's promise.
        unsafe {
            let mut rest = identity;
            for column in whole..area.columns {
                rest = float::binary(&one_lane, op, x.at::<f32>(column).read(), rest);
            }
            if whole > 0 {
                let (mut chains, mut column) = ([simd.splat(identity); CHAINS], 0);
                while column + CHAINS * S::LANES <= whole {
                    for chain in &mut chains {
                        *chain = float::binary(&simd, op, simd.load(x.at(column)), *chain);
                        column += S::LANES;
                    }
                }
                let mut lanes = chains[0];
                for &chain in &chains[1..] {
                    lanes = float::binary(&simd, op, chain, lanes);
                }
                for column in (column..whole).step_by(S::LANES) {
                    lanes = float::binary(&simd, op, simd.load(x.at(column)), lanes);
                }
                rest = float::binary(&one_lane, op, across_lanes(simd, op, lanes), rest);
            }
            *total = float::binary(&one_lane, op, rest, *total);
        }
    }
}

#[inline(always)]
fn across_lanes<S: Simd>(simd: S, op: Binary, lanes: S::V) -> f32 {
    match op {
        Binary::Add => simd.reduce_sum(lanes),
        Binary::Mul => simd.to_array(lanes)[..S::LANES].iter().product(),
        _ if !simd.all(simd.eq(lanes, lanes)) => f32::NAN,
        Binary::Max => simd.reduce_max(lanes),
        _ => simd.reduce_min(lanes),
    }
}
