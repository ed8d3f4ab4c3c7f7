//! Evaluating the two sides of a rule on the same inputs, and judging the difference.

use egg::Id;
use eggfuse_dialects::reference;
use eggfuse_ir::{Bindings, Elem, Tensor};
use rand::Rng;
use rand::rngs::SmallRng;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, INPUT};
use super::numerics::Numerics;
use super::traversal::post_order;

/// ±100 is where `exp` overflows in f32.
const SPECIALS: [f64; 11] =
    [0.0, -0.0, 1.0, -1.0, 1e-10, 20.0, 100.0, -100.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// Short decimals in -4..4, among which there may be special values.
pub(super) fn random_tensor(rng: &mut SmallRng, elem: Elem, sizes: &[usize], has_specials: bool) -> Tensor {
    let count = sizes.iter().product::<usize>() as u32;
    let element = |_| match elem {
        Elem::Bool => f64::from(rng.random_ratio(2, 3)),
        _ if has_specials && rng.random_ratio(3, count + 3) => SPECIALS[rng.random_range(0..SPECIALS.len())],
        _ => f64::from(rng.random_range(-4000..4000)) / 1000.0,
    };
    Tensor::from_fn(elem, sizes, element).expect("the tensor is small")
}

pub(super) struct Trial<'a> {
    pub numerics: Numerics,
    /// The value of each `INPUT` node, by its `index`.
    pub inputs: &'a [Tensor],
    /// Whether a NaN must stay one, unless an overflow or an infinite input caused it.
    pub keeps_nan: bool,
    /// Whether an infinite input may give NaN on the right side alone.
    pub may_add_nan: bool,
}

impl Trial<'_> {
    /// The first two elements that differ by more than the rule may. The sides must not have been united yet.
    pub(super) fn disagreement(&self, g: &Graph, sides: [Id; 2]) -> Result<Option<(f32, f32)>, String> {
        let values = self.evaluate(g, sides)?;
        let [left, right] = sides.map(|side| &values[&side]);
        let mut pairs = left.iter().zip(right.iter()).map(|(left, right)| (left.to_f64(), right.to_f64()));
        let may_spread = self.may_add_nan && self.has_infinity();
        let differing = pairs.find(|&(l, r)| !(self.agrees(left.elem(), l, r) || (may_spread && r.is_nan())));
        Ok(differing.map(|(left, right)| (left as f32, right as f32)))
    }

    fn has_infinity(&self) -> bool {
        self.inputs.iter().flat_map(Tensor::iter).any(|value| value.to_f64().is_infinite())
    }

    fn evaluate(&self, g: &Graph, roots: [Id; 2]) -> Result<FxHashMap<Id, Tensor>, String> {
        let mut values = FxHashMap::<Id, Tensor>::default();
        let mut seen = FxHashSet::default();
        let operands = |id| g.egraph.id_to_node(id).operands.iter().copied();
        for id in post_order(roots, operands, |id| seen.insert(id)) {
            let node = g.egraph.id_to_node(id);
            let operands: Vec<Tensor> = node.operands.iter().map(|operand| values[operand].clone()).collect();
            let value = match node.is(&INPUT) {
                true => self.inputs[node.attrs.index("index")].clone(),
                false => {
                    reference::evaluate(node.kind, &node.attrs, &operands, &node.ty, &Bindings::default())
                        .map_err(|error| error.into_message())?
                }
            };
            values.insert(id, value);
        }
        Ok(values)
    }

    /// f64 shows whether the sides are equal as real numbers. Narrower floats, whose rounding errors have no
    /// bound after a cancellation, show whether the right side overflows where the left does not.
    fn agrees(&self, elem: Elem, left: f64, right: f64) -> bool {
        let is_close =
            |relative: f64, absolute: f64| (left - right).abs() <= relative * left.abs() + absolute;
        match self.numerics {
            _ if left == right || (left.is_nan() && right.is_nan()) => true,
            Numerics::Exact => false,
            _ if !left.is_finite() => {
                elem != Elem::F64 || !self.keeps_nan || (left.is_nan() && self.has_infinity())
            }
            _ if elem != Elem::F64 => right.is_finite(),
            Numerics::Rounding => is_close(1e-4, 1e-6),
            Numerics::Approximate => is_close(0.05, 0.05),
        }
    }
}
