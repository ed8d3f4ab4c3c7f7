//! Steps between buffers and slots. No buffer needs any alignment.
//!
//! For each function, the cursor is at the area's first point and is valid for all of it, and the slots have
//! room for the area.

use eggfuse_ir::Elem;
use eggfuse_kernels::simd::{Element, Simd};
use half::{bf16, f16};

use super::slot::{LINE, Slot};
use crate::codegen::block::Cursor;

/// The points of one strip, within a block.
#[derive(Clone, Copy)]
pub(super) struct Area {
    pub row: usize,
    pub column: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Area {
    #[inline(always)]
    pub(super) fn start(self, cursor: Cursor) -> Cursor {
        Cursor { at: cursor.element(self.row, self.column), ..cursor }
    }

    /// The same points in the same order, as one long row if they are evenly spaced.
    #[inline(always)]
    fn straighten(self, cursor: Cursor) -> (Area, Cursor) {
        let column_step = if self.columns == 1 { cursor.row_step } else { cursor.column_step };
        if cursor.row_step == column_step.wrapping_mul(self.columns as isize) {
            return (
                Area { rows: 1, columns: self.rows * self.columns, ..self },
                Cursor { column_step, ..cursor },
            );
        }
        (self, cursor)
    }
}

/// Evaluates `$body` with `$memory` as the type of `$elem` in a buffer, `$held` as its type in a slot, and
/// `$widen` and `$narrow` as the conversions.
macro_rules! with_types {
    ($elem:expr, $memory:ident, $held:ident, $widen:ident, $narrow:ident, $body:expr) => {{
        macro_rules! case {
            ($from:ty, $to:ty, $up:expr, $down:expr) => {{
                type $memory = $from;
                type $held = $to;
                let ($widen, $narrow): (fn($from) -> $to, fn($to) -> $from) = ($up, $down);
                $body
            }};
        }
        match $elem {
            Elem::Bool => case!(u8, f32, |x| f32::from(x != 0), |x| u8::from(x != 0.0)),
            Elem::I8 => case!(i8, i64, i64::from, |x| x as i8),
            Elem::I16 => case!(i16, i64, i64::from, |x| x as i16),
            Elem::I32 => case!(i32, i64, i64::from, |x| x as i32),
            Elem::U8 => case!(u8, i64, i64::from, |x| x as u8),
            Elem::U16 => case!(u16, i64, i64::from, |x| x as u16),
            Elem::U32 => case!(u32, i64, i64::from, |x| x as u32),
            Elem::I64 | Elem::U64 | Elem::F64 => case!(u64, u64, |x| x, |x| x),
            Elem::F16 => case!(f16, f32, f16::to_f32, f16::from_f32),
            Elem::Bf16 => case!(bf16, f32, bf16::to_f32, bf16::from_f32),
            Elem::F32 => case!(f32, f32, |x| x, |x| x),
        }
    }};
}

/// Evaluates `$body` for each point of `$area`, with its address and its position in a slot.
macro_rules! for_points {
    ($cursor:ident, $area:ident, $memory:ty, |$address:ident, $at:ident| $body:expr) => {
        for row in 0..$area.rows {
            let (start, first) = ($cursor.element(row, 0).cast::<$memory>(), row * $area.columns);
            // The compiler vectorises the first loop.
            if $cursor.column_step == size_of::<$memory>() as isize {
                for column in 0..$area.columns {
                    let ($address, $at) = (start.wrapping_add(column), first + column);
                    $body;
                }
            } else {
                for column in 0..$area.columns {
                    let ($address, $at) = ($cursor.element(row, column).cast::<$memory>(), first + column);
                    $body;
                }
            }
        }
    };
}

#[inline(always)]
pub(super) unsafe fn index(cursor: Cursor, area: Area, out: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        for_points!(cursor, area, u8, |value, at| out.at::<i64>(at).write(value.addr() as isize as i64))
    }
}

/// The area's place in its buffer, if it lies there just as it would in a slot.
#[inline(always)]
pub(super) fn borrow((cursor, elem): (Cursor, Elem), area: Area) -> Option<*mut u8> {
    let (area, cursor) = area.straighten(cursor);
    // Only floats are read in whole lines.
    let is_as_held = if elem == Elem::F32 { area.columns.is_multiple_of(LINE) } else { elem.bytes() == 8 };
    let is_dense = area.rows == 1 && cursor.column_step == elem.bytes() as isize;
    (is_as_held && is_dense && cursor.at.addr().is_multiple_of(elem.bytes())).then_some(cursor.at)
}

#[inline(always)]
pub(super) unsafe fn load<S: Simd>(simd: S, (cursor, elem): (Cursor, Elem), area: Area, out: Slot) {
    let (area, cursor) = area.straighten(cursor);
    // SAFETY: the caller's promise.
    simd.vectorize(
        #[inline(always)]
        || unsafe {
            match elem {
                Elem::F32 if fits_vectors::<S, f32>(cursor, area) => {
                    load_vectors::<S, f32>(simd, cursor, area, out)
                }
                Elem::F16 if fits_vectors::<S, f16>(cursor, area) => {
                    load_vectors::<S, f16>(simd, cursor, area, out)
                }
                Elem::Bf16 if fits_vectors::<S, bf16>(cursor, area) => {
                    load_vectors::<S, bf16>(simd, cursor, area, out)
                }
                _ => load_elements(cursor, elem, area, out),
            }
        },
    )
}

#[inline(always)]
pub(super) unsafe fn store<S: Simd>(simd: S, (cursor, elem): (Cursor, Elem), area: Area, x: Slot) {
    let (area, cursor) = area.straighten(cursor);
    // SAFETY: the caller's promise.
    unsafe {
        match elem {
            Elem::F32 if fits_vectors::<S, f32>(cursor, area) => {
                store_vectors::<S, f32>(simd, cursor, area, x)
            }
            Elem::F16 if fits_vectors::<S, f16>(cursor, area) => {
                store_vectors::<S, f16>(simd, cursor, area, x)
            }
            Elem::Bf16 if fits_vectors::<S, bf16>(cursor, area) => {
                store_vectors::<S, bf16>(simd, cursor, area, x)
            }
            _ => store_elements(cursor, elem, area, x),
        }
    }
}

/// A load with a checked index for each row.
#[inline(always)]
pub(super) unsafe fn gather_rows<S: Simd>(
    simd: S,
    (cursor, elem): (Cursor, Elem),
    indices: Slot,
    area: Area,
    out: Slot,
) {
    for row in 0..area.rows {
        // SAFETY: the caller's promise, which covers every checked index.
        unsafe {
            let at = cursor.element(row, 0).wrapping_offset(gathered(cursor, indices, row));
            load(
                simd,
                (Cursor { at, ..cursor }, elem),
                Area { rows: 1, ..area },
                out.skip(row * area.columns),
            );
        }
    }
}

/// A load with a checked index for each point.
pub(super) unsafe fn gather((cursor, elem): (Cursor, Elem), indices: Slot, area: Area, out: Slot) {
    // SAFETY: the caller's promise, which covers every checked index.
    unsafe {
        with_types!(elem, Memory, Held, widen, _narrow, {
            for_points!(cursor, area, Memory, |address, at| {
                let address = address.wrapping_byte_offset(gathered(cursor, indices, at));
                out.at::<Held>(at).write(widen(address.read_unaligned()))
            })
        })
    }
}

#[inline(always)]
unsafe fn gathered(cursor: Cursor, indices: Slot, at: usize) -> isize {
    // SAFETY: the caller's promise.
    cursor.gather_step.wrapping_mul(unsafe { indices.at::<i64>(at).read() } as isize)
}

unsafe fn load_elements(cursor: Cursor, elem: Elem, area: Area, out: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        with_types!(elem, Memory, Held, widen, _narrow, {
            for_points!(cursor, area, Memory, |address, at| out
                .at::<Held>(at)
                .write(widen(address.read_unaligned())))
        })
    }
}

unsafe fn store_elements(cursor: Cursor, elem: Elem, area: Area, x: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        with_types!(elem, Memory, Held, _widen, narrow, {
            for_points!(cursor, area, Memory, |address, at| address
                .write_unaligned(narrow(x.at::<Held>(at).read())))
        })
    }
}

#[inline(always)]
fn fits_vectors<S: Simd, E>(cursor: Cursor, area: Area) -> bool {
    cursor.column_step == size_of::<E>() as isize && area.columns >= S::LANES
}

/// A row's last vector overlaps the one before it, which saves a partial one.
#[inline(always)]
unsafe fn load_vectors<S: Simd, E: Element>(simd: S, cursor: Cursor, area: Area, out: Slot) {
    let last = area.columns - S::LANES;
    for row in 0..area.rows {
        let (from, out) = (cursor.element(row, 0).cast::<E>(), out.at::<f32>(row * area.columns));
        // SAFETY: the caller's promise.
        unsafe {
            for column in (0..last).step_by(S::LANES) {
                simd.store(out.add(column), E::load(simd, from.add(column)));
            }
            simd.store(out.add(last), E::load(simd, from.add(last)));
        }
    }
}

#[inline(always)]
unsafe fn store_vectors<S: Simd, E: Element>(simd: S, cursor: Cursor, area: Area, x: Slot) {
    let last = area.columns - S::LANES;
    for row in 0..area.rows {
        let (to, x) = (cursor.element(row, 0).cast::<E>(), x.at::<f32>(row * area.columns));
        // SAFETY: the caller's promise.
        unsafe {
            for column in (0..last).step_by(S::LANES) {
                E::store(simd, to.add(column), simd.load(x.add(column)));
            }
            E::store(simd, to.add(last), simd.load(x.add(last)));
        }
    }
}
