//! `--check`: whether two runs gave the same outputs, but for rounding.

use eggfuse_ir::{Elem, TensorRef};

use crate::{Error, ErrorKind, Precision, Result, Tensor, TensorInfo};

/// Gives a line that says how closely `found` agrees with `expected`, or an error for the first output that does not.
pub(in crate::cli) fn compare(
    infos: &[TensorInfo],
    expected: &[Tensor],
    found: &[Tensor],
    precision: Precision,
) -> Result<String> {
    let mut worst = 0f64;
    for ((info, expected), found) in infos.iter().zip(expected).zip(found) {
        let error = relative_error(expected.as_ir(), found.as_ir(), precision);
        let failure = |message| {
            Error::new(ErrorKind::Model, format!("the check failed: output {:?}{message}", info.name()))
        };
        worst = worst.max(error.map_err(failure)?);
    }
    Ok(format!("the largest difference is {worst:.1e} of an output's largest value"))
}

/// Rounding errors scale with the terms of a sum rather than with its result, so the largest value sets the scale.
fn relative_error(
    expected: TensorRef<'_>,
    found: TensorRef<'_>,
    precision: Precision,
) -> Result<f64, String> {
    if (expected.elem, expected.sizes) != (found.elem, found.sizes) {
        return Err(format!(
            ": expected {:?} {}, found {:?} {}",
            expected.sizes, expected.elem, found.sizes, found.elem
        ));
    }
    let tolerance = match (expected.elem, precision) {
        (elem, _) if !elem.is_float() => 0.0,
        (Elem::Bf16, _) | (_, Precision::Bf16) => 5e-2,
        (Elem::F16, _) => 1e-2,
        _ => 1e-4,
    };
    // The lowest float stands for -inf in masks, and must not set the scale.
    let sizes = (0..expected.len()).map(|index| expected.get(index).to_f64().abs());
    let scale = sizes.filter(|size| *size < 1e30).fold(f64::MIN_POSITIVE, f64::max);
    let mut worst = 0f64;
    for index in 0..expected.len() {
        let (want, got) = (expected.get(index), found.get(index));
        if want == got || (want.is_nan() && got.is_nan()) {
            continue;
        }
        let error = (want.to_f64() - got.to_f64()).abs() / scale.max(want.to_f64().abs());
        if error.is_nan() || error > tolerance || tolerance == 0.0 {
            return Err(format!(", element {index}: expected {want}, found {got}"));
        }
        worst = worst.max(error);
    }
    Ok(worst)
}
