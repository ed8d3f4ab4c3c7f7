//! `--check`: whether a run gave the outputs of the reference back end, but for rounding.
//!
//! The reference rounds a 16-bit float after every op, and compiled code only now and then. Neither is wrong, so a
//! model that fails is evaluated once more without that rounding, and the two references show how much it matters.

use eggfuse_dialects::reference;
use eggfuse_ir::{Elem, Scalar, TensorRef};

use super::widen::widened;
use crate::compile::Code;
use crate::error::invalid;
use crate::{Model, Precision, Result, Tensor, TensorView};

/// Gives a line that says how closely `found` agrees with `expected`, which `reference` gave for `inputs`, or an error
/// for the first output that does not.
pub(in crate::cli) fn compare(
    reference: &Model,
    inputs: &[(&str, TensorView<'_>)],
    expected: &[Tensor],
    found: &[Tensor],
    precision: Precision,
) -> Result<String> {
    let compare_all = |unrounded: Option<&(Vec<eggfuse_ir::Tensor>, Elem)>| {
        let mut all = Agreement::default();
        for (index, ((info, expected), found)) in
            reference.outputs().iter().zip(expected).zip(found).enumerate()
        {
            let unrounded = unrounded.map(|(outputs, elem)| (outputs[index].view(), *elem));
            let one = agreement(expected.as_ir(), unrounded, found.as_ir(), precision)
                .map_err(|message| invalid(format!("the check failed: output {:?}{message}", info.name())))?;
            all = Agreement { worst: all.worst.max(one.worst), flipped: all.flipped + one.flipped };
        }
        Ok(all)
    };
    let largest = |worst: f64| format!("the largest difference is {worst:.1e} of an output's largest value");
    let failure = match compare_all(None) {
        Ok(Agreement { worst, .. }) => return Ok(largest(worst)),
        Err(failure) => failure,
    };
    let Some(unrounded) = unrounded_outputs(reference, inputs)? else { return Err(failure) };
    let Agreement { worst, flipped } = compare_all(Some(&unrounded))?;
    let flipped = if flipped == 0 { String::new() } else { format!(", and {flipped} integers differ") };
    Ok(format!("{}{flipped}, allowing for the rounding of {}", largest(worst), unrounded.1))
}

/// The outputs without the rounding of 16-bit floats, and their type, if the model computes any.
fn unrounded_outputs(
    reference: &Model,
    inputs: &[(&str, TensorView<'_>)],
) -> Result<Option<(Vec<eggfuse_ir::Tensor>, Elem)>> {
    reference.with_run(inputs, |run| {
        let Code::Graph(function, weights) = &run.compiled.code else { return Ok(None) };
        let Some((function, elem)) = widened(function)? else { return Ok(None) };
        let inputs: Result<Vec<_>, _> = run.inputs.iter().map(TensorRef::to_tensor).collect();
        Ok(Some((reference::run(&function, &inputs?, &**weights)?, elem)))
    })
}

#[derive(Debug, Default)]
struct Agreement {
    /// Among floats, as a share of the output's largest value.
    worst: f64,
    /// Integers and booleans that a near tie may have decided.
    flipped: usize,
}

fn tolerance(elem: Elem, precision: Precision) -> f64 {
    match (elem, precision) {
        (_, Precision::Int8) => 2e-1,
        (Elem::Bf16, _) | (_, Precision::Bf16) => 5e-2,
        (Elem::F16, _) => 1e-2,
        _ => 1e-4,
    }
}

/// Each element must be close to that of either reference. If those two are themselves not close, about as many
/// elements may be about as far from both.
fn agreement(
    expected: TensorRef<'_>,
    unrounded: Option<(TensorRef<'_>, Elem)>,
    found: TensorRef<'_>,
    precision: Precision,
) -> Result<Agreement, String> {
    if (expected.elem, expected.sizes) != (found.elem, found.sizes) {
        return Err(format!(
            ": expected {:?} {}, found {:?} {}",
            expected.sizes, expected.elem, found.sizes, found.elem
        ));
    }
    let (count, is_float) = (expected.len(), expected.elem.is_float());
    let other = unrounded.map_or(expected, |(tensor, _)| tensor);
    // Rounding errors scale with the terms of a sum rather than with its result, so the largest value sets the
    // scale. The lowest float stands for -inf in masks, and must not.
    let huge = if expected.elem == Elem::F16 { 65504.0 } else { 1e30 };
    let sizes = (0..count).map(|index| other.get(index).to_f64().abs());
    let scale = sizes.filter(|size| *size < huge).fold(f64::MIN_POSITIVE, f64::max);
    let distance = |want: Scalar, got: Scalar| {
        if want == got || (want.is_nan() && got.is_nan()) {
            return 0.0;
        }
        let share = (want.to_f64() - got.to_f64()).abs() / scale.max(want.to_f64().abs());
        if !is_float {
            1.0
        } else if share.is_nan() {
            f64::INFINITY
        } else {
            share
        }
    };
    // An output that the rounding does not reach is held to its own type's tolerance.
    let rounded = unrounded.filter(|_| other.data != expected.data).map_or(expected.elem, |(_, elem)| elem);
    let close =
        if is_float { tolerance(expected.elem, precision).max(tolerance(rounded, precision)) } else { 0.0 };

    let gaps = (0..count).map(|index| distance(other.get(index), expected.get(index)));
    let gaps = gaps.filter(|gap| *gap > close && gap.is_finite());
    let (unsettled, widest) = gaps.fold((0, 0f64), |(count, widest), gap| (count + 1, widest.max(gap)));
    // Near ties are too rare for two references to show how rare.
    let ties = if unrounded.is_some() && !is_float { 2 + count / 100 } else { 0 };
    let most_strays = (2 * unsettled + ties).min(count / 2);

    let (mut worst, mut strays) = (0f64, 0);
    for index in 0..count {
        let (want, got) = (expected.get(index), found.get(index));
        let error = distance(want, got).min(distance(other.get(index), got));
        strays += usize::from(error > close);
        if error > close && (strays > most_strays || (is_float && error > 2.0 * widest)) {
            return Err(format!(", element {index}: expected {want}, found {got}"));
        }
        worst = worst.max(error);
    }
    Ok(if is_float { Agreement { worst, flipped: 0 } } else { Agreement { worst: 0.0, flipped: strays } })
}

#[cfg(test)]
mod tests {
    use eggfuse_ir::Tensor;

    use super::*;

    fn agrees(elem: Elem, [expected, unrounded, found]: [&[f64]; 3]) -> bool {
        let tensor = |values: &[f64]| Tensor::from_values(elem, &[values.len()], values).unwrap();
        let [expected, unrounded, found] = [expected, unrounded, found].map(tensor);
        agreement(expected.view(), Some((unrounded.view(), Elem::F16)), found.view(), Precision::F32).is_ok()
    }

    #[test]
    fn rounding_excuses_only_what_it_could_have_done() {
        let (expected, unrounded) = (&[1.0, 0.5, 0.25, f64::INFINITY], &[1.0, 0.503, 0.2, 0.9]);
        assert!(agrees(Elem::F32, [expected, unrounded, &[0.995, 0.5, 0.225, 0.9]]));
        for fault in [[1.0, -0.5, 0.25, 0.9], [1.0, f64::NAN, 0.25, 0.9], [0.95, 0.45, 0.15, 0.85]] {
            assert!(!agrees(Elem::F32, [expected, unrounded, &fault]), "{fault:?}");
        }
    }

    #[test]
    fn an_output_that_rounding_does_not_reach_is_held_tightly() {
        assert!(!agrees(Elem::F32, [&[1.0, 0.5], &[1.0, 0.5], &[1.0, 0.501]]));
    }

    #[test]
    fn a_few_integers_may_flip_but_not_most() {
        let picks = &[3.0, 1.0, 4.0, 1.0, 5.0, 9.0];
        assert!(agrees(Elem::I64, [picks, picks, &[3.0, 1.0, 4.0, 7.0, 5.0, 9.0]]));
        assert!(!agrees(Elem::I64, [picks, picks, &[4.0, 2.0, 5.0, 1.0, 5.0, 9.0]]));
    }
}
