//! Testing an identity: both sides are typed and evaluated on random shapes, at ordinary and at special values.

use eggfuse_dialects::declared::{Call, Expr, Given};
use eggfuse_dialects::prim::Reduction;
use eggfuse_ir::{Attr, Elem, Sizes, Tensor, Trait, Type};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Identity;
use super::condition::Condition;
use super::samples::{MAX_ELEMENTS, Sample, Sides};
use crate::fusion::numerics::Numerics;
use crate::fusion::trial::{Trial, random_tensor};

/// Of a rule of version 1. The first have one element, so that a counterexample is as small as it can be.
const SINGLE_TRIALS: usize = 256;
const SHAPED_TRIALS: usize = 128;

impl Identity {
    /// Tests a rule of version 1. An error is a type error or a counterexample.
    pub(super) fn check(&self, numerics: Numerics) -> Result<(), String> {
        let mut rng = SmallRng::seed_from_u64(0);
        for index in 0..SINGLE_TRIALS + SHAPED_TRIALS {
            let is_single = index < SINGLE_TRIALS;
            let elem = if index % 2 == 0 { Elem::F64 } else { Elem::F32 };
            // Ordinary values come first, since they make the plainest counterexample.
            let is_special_trial = if is_single { index >= 64 } else { index % 8 >= 6 };
            let has_specials = is_special_trial && numerics != Numerics::Approximate;
            // The last two sizes are equal, so that any variable can be an operand of a matmul.
            let size = if is_single { 1 } else { rng.random_range(2..6) };
            let sizes: Sizes = if is_single || rng.random() {
                [size; 2][..].into()
            } else {
                [rng.random_range(1..4), size, size][..].into()
            };
            let axis = rng.random_range(0..sizes.len());
            let axes = (axis..if rng.random_ratio(1, 4) { sizes.len() } else { axis + 1 }).collect();
            let mut given = Given { axes: Some(axes), ..Given::default() };
            let mut inputs = Vec::new();
            for (name, is_boolean) in self.left.tensors() {
                let own: Sizes =
                    sizes.iter().map(|&size| if rng.random_ratio(1, 5) { 1 } else { size }).collect();
                inputs.push(random_tensor(
                    &mut rng,
                    if is_boolean { Elem::Bool } else { elem },
                    &own,
                    has_specials,
                ));
                given.shapes.insert(name, own.iter().map(|&size| size.into()).collect());
            }
            match self.sides(&given, elem) {
                Err(mistake) if is_single => return Err(format!("is ill-typed: {mistake}")),
                // The rule does not apply at these shapes.
                Err(_) => {}
                Ok(sides) => {
                    let trial = Trial { numerics, inputs: &inputs, keeps_nan: true, may_add_nan: false };
                    self.compare(&sides, &given, &trial)?;
                }
            }
        }
        Ok(())
    }

    /// Tests a rule of version 2, and gives the samples that it was tested at.
    pub(super) fn check_where_it_applies(&self, numerics: Numerics) -> Result<Vec<Sample>, String> {
        let is_on_sizes = |condition: &Condition| {
            condition
                .sides()
                .iter()
                .flat_map(Expr::parts)
                .any(|part| matches!(part, Expr::Measure(_, Some(_))))
        };
        let (samples, caveat) = match self.samples(&Vec::from_iter(&self.conditions)) {
            Ok(samples) => (samples, String::new()),
            Err(_) if self.conditions.iter().any(is_on_sizes) => (
                self.samples(&Vec::from_iter(self.conditions.iter().filter(|own| !is_on_sizes(own))))?,
                format!(
                    "; it is tested without its conditions on sizes, which no tensors of at most {MAX_ELEMENTS} elements were found to meet"
                ),
            ),
            Err(reason) => return Err(reason),
        };
        // Where a sum has an infinite term, whether it is NaN depends on the order. The built-in rules differ so too.
        let is_sum = |call: &Call| call.kind.has(Trait::Contraction) || call.kind == Reduction::Sum.kind();
        let may_add_nan = self.left.calls().any(is_sum);
        let mut rng = SmallRng::seed_from_u64(0);
        let passes = if numerics == Numerics::Approximate { &[false][..] } else { &[false, true] };
        for &has_specials in passes {
            let mut elements = 0;
            for sample in samples
                .iter()
                .take_while(|sample| std::mem::replace(&mut elements, sample.elements) <= MAX_ELEMENTS / 16)
            {
                for elem in [Elem::F64, Elem::F32] {
                    let Ok(sides) = self.sides(&sample.given, elem) else { continue };
                    for _ in 0..(64 / sample.elements.max(1)).clamp(2, 12) {
                        let inputs = self.inputs(&sample.given, elem, |ty, sizes| {
                            random_tensor(&mut rng, ty.elem(), sizes, has_specials)
                        });
                        let trial = Trial { numerics, inputs: &inputs, keeps_nan: true, may_add_nan };
                        self.compare(&sides, &sample.given, &trial).map_err(|mistake| mistake + &caveat)?;
                    }
                }
            }
        }
        Ok(samples)
    }

    /// A tensor from `draw` for each variable, in the order of their names.
    pub(super) fn inputs(
        &self,
        given: &Given,
        elem: Elem,
        mut draw: impl FnMut(&Type, &[usize]) -> Tensor,
    ) -> Vec<Tensor> {
        let input = |(name, is_boolean)| {
            let ty = Type::tensor(if is_boolean { Elem::Bool } else { elem }, given.shapes[&name].clone());
            draw(&ty, &ty.static_sizes().expect("a sample has no symbols"))
        };
        self.left.tensors().into_iter().map(input).collect()
    }

    fn compare(&self, sides: &Sides, given: &Given, trial: &Trial<'_>) -> Result<(), String> {
        let Some((left, right)) = trial.disagreement(&sides.g, sides.classes)? else { return Ok(()) };
        let tensors = self
            .left
            .tensors()
            .into_keys()
            .zip(trial.inputs)
            .map(|(name, x)| format!("{name} = {}", show(x)));
        let attrs = given.attrs.iter().map(|(name, value): (_, &Attr)| format!("{name} = {value}"));
        let values: Vec<_> = tensors.chain(attrs).collect();
        let axes =
            given.axes.as_ref().filter(|_| self.left.has_axes() && trial.inputs.iter().any(|x| x.len() > 1));
        let along = axes.map_or(String::new(), |axes| format!(" along the axes {axes:?}"));
        let at = if values.is_empty() { String::new() } else { format!(" for {}{along}", values.join(", ")) };
        Err(format!(
            "does not hold as {}:{at} the left side gives {left} and the right side {right}",
            trial.numerics
        ))
    }
}

fn show(tensor: &Tensor) -> String {
    const MOST_SHOWN: usize = 128;
    let values: Vec<_> = tensor.iter().take(MOST_SHOWN).map(|value| value.to_f32().to_string()).collect();
    let more = if tensor.len() > MOST_SHOWN { ", ..." } else { "" };
    match &values[..] {
        [only] => only.clone(),
        _ => format!("[{}{more}] of shape {:?}", values.join(", "), tensor.sizes()),
    }
}
