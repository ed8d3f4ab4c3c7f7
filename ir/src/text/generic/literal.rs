//! The grammar's actions for MLIR's numbers, and for the ordinary text that strings carry.

use half::{bf16, f16};

use crate::text::ast::{At, Text};
use crate::text::lexer::Goal;
use crate::text::{Read, TextError, literal, read_as};
use crate::{Attr, Dim, Guard, Location};

pub(super) fn unquoted(string: At<&str>) -> At<&str> {
    At { at: string.at, item: &string.item[1..string.item.len() - 1] }
}

pub(super) fn visibility(word: At<&str>) -> Read<()> {
    match word.item {
        "public" | "private" | "nested" => Ok(()),
        other => Err(TextError::new(word.at, format!("expected a function name, found `{other}`"))),
    }
}

pub(super) fn count(digits: At<&str>) -> Read<u32> {
    let mistake = |_| TextError::new(digits.at, "expected a whole number that fits in 32 bits");
    digits.item.parse().map_err(mistake)
}

/// Without a type, a number is an `f64` if it has a point, and else an `i64`.
pub(super) fn number(number: At<&str>, ty: Option<At<&str>>) -> Read<Attr> {
    let At { at, item: text } = number;
    let has_point = text.contains('.');
    let ty = ty.unwrap_or(At { at, item: if has_point { "f64" } else { "i64" } });
    let mistake = || TextError::new(at, format!("this number is not a valid {}", ty.item));
    let integer = || match text.split_once("0x") {
        Some((sign, digits)) => i128::from_str_radix(&format!("{sign}{digits}"), 16).ok(),
        None => text.parse().ok(),
    };
    let value = match ty.item {
        "f64" | "f32" | "f16" | "bf16" if has_point => {
            Some(rounded(literal::float(number)?, ty.item)).filter(|x| x.is_finite()).map(Attr::from)
        }
        "f64" | "f32" | "f16" | "bf16" => {
            let bits = integer().filter(|_| text.starts_with("0x"));
            bits.and_then(|bits| from_bits(bits, ty.item)).map(Attr::from)
        }
        "i1" => integer().filter(|value| matches!(value, 0 | 1)).map(|value| Attr::Bool(value == 1)),
        "index" | "i8" | "i16" | "i32" | "i64" | "si8" | "si16" | "si32" | "si64" | "ui8" | "ui16"
        | "ui32" | "ui64" => integer().and_then(|value| i64::try_from(value).ok()).map(Attr::from),
        other => return Err(TextError::new(ty.at, format!("expected a number's type, found `{other}`"))),
    };
    value.ok_or_else(mistake)
}

fn rounded(value: f64, ty: &str) -> f64 {
    match ty {
        "f32" => (value as f32).into(),
        "f16" => f16::from_f64(value).into(),
        "bf16" => bf16::from_f64(value).into(),
        _ => value,
    }
}

fn from_bits(bits: i128, ty: &str) -> Option<f64> {
    Some(match ty {
        "f32" => f32::from_bits(bits.try_into().ok()?).into(),
        "f16" => f16::from_bits(bits.try_into().ok()?).into(),
        "bf16" => bf16::from_bits(bits.try_into().ok()?).into(),
        _ => f64::from_bits(bits.try_into().ok()?),
    })
}

pub(super) fn check_array(word: At<&str>) -> Read<()> {
    let message = || format!("expected a boolean, a number, a string or a list, found `{}`", word.item);
    if word.item == "array" { Ok(()) } else { Err(TextError::new(word.at, message())) }
}

/// `array<i64: 1, 2>`
pub(super) fn array(ty: At<&str>, items: Option<Vec<At<&str>>>) -> Read<Attr> {
    let items = items.into_iter().flatten().map(|item| number(item, Some(ty)));
    Ok(Attr::list(items.collect::<Read<Vec<_>>>()?))
}

pub(super) fn dim(text: At<String>) -> Read<Dim> {
    match read_as(Goal::Dim, &text.item).map_err(within(text.at, "a dimension"))? {
        Text::Dim(dim) => Ok(dim),
        _ => unreachable!("it was read as a dimension"),
    }
}

pub(super) fn guard(at: usize, text: &str) -> Read<(Guard, Option<Location>)> {
    match read_as(Goal::Condition, text).map_err(within(at, "a guard"))? {
        Text::Condition(guard) => Ok(guard),
        _ => unreachable!("it was read as a condition"),
    }
}

/// Escapes shift the offsets in a string, so a mistake inside one is reported at `at`.
fn within(at: usize, what: &str) -> impl Fn(TextError) -> TextError {
    move |error| TextError::new(at, format!("in {what}: {}", error.message))
}
