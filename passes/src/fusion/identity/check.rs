//! Testing an identity: both sides are typed and evaluated on random shapes, at ordinary and at special values.

use egg::Id;
use eggfuse_ir::{Elem, Sizes, Tensor, Type};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{Bindings, Identity};
use crate::fusion::graph::Graph;
use crate::fusion::numerics::Numerics;
use crate::fusion::trial::{Trial, random_tensor};

/// The first trials have one element, so that a counterexample is as small as it can be.
const SINGLE_TRIALS: usize = 256;
const SHAPED_TRIALS: usize = 128;

impl Identity {
    /// An error is a type error or a counterexample.
    pub(in crate::fusion) fn check(&self, numerics: Numerics) -> Result<(), String> {
        let variables = self.left.variables();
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
            let mut bindings = Bindings::default();
            let axis = rng.random_range(0..sizes.len());
            bindings.axes =
                Some((axis..if rng.random_ratio(1, 4) { sizes.len() } else { axis + 1 }).collect());

            let mut g = Graph::new(false);
            let mut inputs = Vec::new();
            for (&name, &is_boolean) in &variables {
                let own: Sizes =
                    sizes.iter().map(|&size| if rng.random_ratio(1, 5) { 1 } else { size }).collect();
                let tensor =
                    random_tensor(&mut rng, if is_boolean { Elem::Bool } else { elem }, &own, has_specials);
                bindings.variables.insert(name, g.input(inputs.len(), tensor.ty()));
                inputs.push(tensor);
            }
            let sides = match self.typed_sides(&mut g, &bindings, elem) {
                Err(mistake) if is_single => return Err(format!("is ill-typed: {mistake}")),
                // The rule does not apply at these shapes.
                Err(_) => continue,
                Ok(sides) => sides,
            };
            let trial = Trial { numerics, inputs: &inputs, keeps_nan: true, may_add_nan: false };
            if let Some((left, right)) = trial.disagreement(&g, sides)? {
                let values: Vec<_> =
                    variables.keys().zip(&inputs).map(|(name, x)| format!("{name} = {}", show(x))).collect();
                let axes = bindings.axes.filter(|_| self.left.has_axes() && !is_single);
                let along = axes.map_or(String::new(), |axes| format!(" along the axes {axes:?}"));
                let at = if values.is_empty() {
                    String::new()
                } else {
                    format!(" for {}{along}", values.join(", "))
                };
                return Err(format!(
                    "does not hold as {numerics}:{at} the left side gives {left} and the right side {right}"
                ));
            }
        }
        Ok(())
    }

    fn typed_sides(&self, g: &mut Graph, bindings: &Bindings<'_>, elem: Elem) -> Result<[Id; 2], String> {
        let (left, right) = (self.left.build(g, bindings, elem)?, self.right.build(g, bindings, elem)?);
        if let Some(&side) = [left, right].iter().find(|&&side| g.elem(side) != elem) {
            return Err(format!("expected both sides to be floats, found {}", g.elem(side)));
        }
        let ty: Type = g.ty(left).clone();
        match g.conform(right, &ty) {
            Some(right) => Ok([left, right]),
            None => Err(format!("the sides have the types {ty} and {}", g.ty(right))),
        }
    }
}

fn show(tensor: &Tensor) -> String {
    let values: Vec<_> = tensor.iter().map(|value| value.to_f32().to_string()).collect();
    match &values[..] {
        [only] => only.clone(),
        _ => format!("[{}] of shape {:?}", values.join(", "), tensor.sizes()),
    }
}
