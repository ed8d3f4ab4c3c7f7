//! Conversions between types, exactly as [`Elem::convert`] defines them, and without branches.

use eggfuse_dialects::prim;
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::Arith;

use super::inst::{Binary, Bundle, Conversion, Kind, Rounding};
use super::lanes::{Lane, Lanes, Part};
use super::record::Recorder;
use crate::codegen::float;

const TWO_TO_THE_32: f32 = (1u64 << 32) as f32;

pub(super) fn cast(a: &Recorder, x: Lanes, to: Elem) -> Lanes {
    match (x.elem, to) {
        (Elem::F32 | Elem::Bool, Elem::F32 | Elem::Bool) => Lanes::new(to, float::cast(a, to, x.first())),
        (Elem::Bool, _) => resize(a, Lanes::new(Elem::U8, boolean_bit(a, x.first())), to),
        (Elem::F32, _) => float_to_integer(a, x.first(), to),
        (_, Elem::Bool) => {
            let is_zero = |part| a.integers(x.elem).binary(prim::Binary::Eq, x.part(part), a.splat(0.0));
            let is_zero = low_words(a, Lanes::from_fn(x.elem, is_zero));
            Lanes::new(to, float::select(a, is_zero, a.splat(0.0), a.splat(1.0)))
        }
        (_, Elem::F32) => Lanes::new(to, integer_to_float(a, x)),
        _ => resize(a, x, to),
    }
}

/// A boolean as the integer 0 or 1: the highest bit that is set in 1.0.
pub(super) fn boolean_bit(a: &Recorder, x: Bundle) -> Bundle {
    a.shr(x, 29)
}

/// The low 32 bits of each lane, in one register.
pub(super) fn low_words(a: &Recorder, x: Lanes) -> Bundle {
    if x.lane().is_wide() {
        a.each(Kind::LowWords, [x.part(Part::Low), x.part(Part::High)])
    } else {
        x.first()
    }
}

/// [`cast`] from floats that are NaN or in the range of an `i32`, to an integer type.
pub(super) fn small_float_to_integer(a: &Recorder, x: Bundle, to: Elem) -> Lanes {
    // What NaN converts to has no low bit set.
    let x = if to.bytes() < 4 { x } else { a.select(a.eq(x, x), x, a.splat(0.0)) };
    resize(a, Lanes::new(Elem::I32, convert(a, Conversion::F32ToI32, x)), to)
}

fn convert(a: &Recorder, conversion: Conversion, x: Bundle) -> Bundle {
    a.each(Kind::Convert(conversion), [x])
}

/// From one integer type to another.
fn resize(a: &Recorder, x: Lanes, to: Elem) -> Lanes {
    match (x.lane().is_wide(), Lane::of(to).is_wide()) {
        (true, true) => Lanes::from_fn(to, |part| x.part(part)),
        (false, true) => Lanes::from_fn(to, |part| a.integers(x.elem).extend(x.first(), part)),
        (_, false) => Lanes::new(to, a.integers(to).wrap(low_words(a, x))),
    }
}

/// Saturates at 64 bits and then wraps, so it works out the 64-bit result one 32-bit word at a time.
fn float_to_integer(a: &Recorder, x: Bundle, to: Elem) -> Lanes {
    let greatest = if to == Elem::U64 { u64::MAX } else { i64::MAX as u64 };
    let saturates = a.le(a.splat(greatest as f32), x);
    let word = |x: Bundle, saturated: u64| {
        let wraps = a.round(a.mul(x, a.splat(1.0 / TWO_TO_THE_32)));
        let rest = convert(a, Conversion::F32ToI32, a.fma(wraps, a.splat(-TWO_TO_THE_32), x));
        a.select(saturates, a.splat_bits(saturated as u32), rest)
    };
    // NaN becomes the least value too, whose low word is 0.
    let bounded = a.max(x, a.splat(i64::MIN as f32));
    let low = Lanes::new(Elem::U32, word(bounded, greatest));
    if !Lane::of(to).is_wide() {
        return resize(a, low, to);
    }
    let whole = a.each(Kind::Round(Rounding::TowardsZero, Lane::F32), [bounded]);
    let high = a.select(a.eq(x, x), a.floor(a.mul(whole, a.splat(1.0 / TWO_TO_THE_32))), a.splat(0.0));
    let [low, high] =
        [low, Lanes::new(Elem::U32, word(high, greatest >> 32))].map(|word| resize(a, word, to));
    Lanes::from_fn(to, |part| a.or(low.part(part), a.integers(to).shl(high.part(part), 32)))
}

fn integer_to_float(a: &Recorder, x: Lanes) -> Bundle {
    let half = |part| match (a.isa, x.elem) {
        (Isa::Avx512, Elem::I64) => convert(a, Conversion::I64ToF32, x.part(part)),
        (Isa::Avx512, _) => convert(a, Conversion::U64ToF32, x.part(part)),
        _ => convert(a, Conversion::F64ToF32, to_double(a, x.elem, x.part(part))),
    };
    match x.elem {
        Elem::I64 | Elem::U64 => a.each(Kind::Concat, [Part::Low, Part::High].map(half)),
        Elem::U32 => {
            let halves = [a.shr(x.first(), 16), a.and(x.first(), a.splat_bits(0xffff))];
            let [high, low] = halves.map(|half| convert(a, Conversion::I32ToF32, half));
            a.fma(high, a.splat(65536.0), low)
        }
        _ => convert(a, Conversion::I32ToF32, x.first()),
    }
}

/// An `f64` that rounds to the same `f32` as the 64-bit integer `x` does.
fn to_double(a: &Recorder, elem: Elem, x: Bundle) -> Bundle {
    let (wide, is_signed) = (a.integers(elem), !elem.is_unsigned());
    let power = |exponent: i32| 2f64.powi(exponent);
    let double = |value: f64, bits: u64| a.constant(Lane::F64, value.to_bits() | bits);

    // Rounding twice could break a tie the wrong way. So where the low 11 bits may not fit, the next
    // bit stands for them.
    let excess = wide.shr(if is_signed { wide.add(x, wide.splat(1 << 52)) } else { x }, 53);
    let low_bits = wide.splat(0x7ff);
    let sticky = a.and(a.or(x, wide.add(a.and(x, low_bits), low_bits)), wide.splat(!0x7ff));
    let x = a.select(wide.eq(excess, wide.splat(0)), x, sticky);

    // Each word becomes the fraction of a power of two, the high one without its sign.
    let low = a.or(a.and(x, wide.splat(0xffff_ffff)), double(power(52), 0));
    let high = a.xor(wide.shr(x, 32), double(power(84), u64::from(is_signed) << 31));
    let added = power(84) + power(52) + if is_signed { power(63) } else { 0.0 };
    a.binary(Binary::Add, Lane::F64, a.binary(Binary::Sub, Lane::F64, high, double(added, 0)), low)
}
