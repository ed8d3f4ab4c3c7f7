//! Rotary position embedding: its settings, and its tables in `prim`.

use std::f32::consts::TAU;

use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Builder, Dim, Elem, Result, Tensor, Value};

use super::settings::Settings;

pub(super) struct Rope {
    /// The angle by which each pair turns from one position to the next. They are worked out in f32, as in
    /// transformers, because a position in the thousands magnifies their rounding.
    frequencies: Vec<f32>,
    /// `max_position_embeddings`.
    positions: usize,
    scaling: Scaling,
    factor: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scaling {
    None,
    Linear,
    /// The base grows with the text, once that is longer than `positions`.
    Dynamic,
    Llama3,
}

const SCALINGS: &[(&str, Scaling)] = &[
    ("default", Scaling::None),
    ("linear", Scaling::Linear),
    ("dynamic", Scaling::Dynamic),
    ("llama3", Scaling::Llama3),
];

/// The cosines and sines of each position's angles, `[sequence, head width]`.
#[derive(Clone, Copy)]
pub(super) struct Tables {
    cos: Value,
    sin: Value,
}

impl Rope {
    /// transformers 4 writes `rope_theta` and `rope_scaling`, and 5 puts both into `rope_parameters`.
    pub(super) fn read(file: &Settings, positions: usize, head_width: usize) -> Result<Rope, String> {
        let old = file.object("rope_scaling")?;
        let own = if old.keys().next().is_some() { old } else { file.object("rope_parameters")? };
        // transformers 5 writes a float that is not finite as an object too.
        let is_nested = |value: &serde_json::Value| value.is_object() && value.get("__float__").is_none();
        if let Some(key) = own.keys().find(|key| own.get(key).is_some_and(is_nested)) {
            return Err(own.refuse(key, "the same parameters for every layer"));
        }
        let type_key = if own.get("rope_type").is_some() { "rope_type" } else { "type" };
        let scaling = own.choice(type_key, Some(Scaling::None), SCALINGS)?;
        for settings in [&own, file] {
            if settings.positive("partial_rotary_factor", 1.0)? != 1.0 {
                return Err(settings.refuse("partial_rotary_factor", "1"));
            }
        }
        let base = own.positive("rope_theta", file.positive("rope_theta", 1e4)?)? as f32;
        let factor = if scaling == Scaling::None { 1.0 } else { own.positive("factor", None)? };
        let plain =
            (0..head_width).step_by(2).map(|index| base.powf(index as f32 / head_width as f32).recip());
        let frequencies = match scaling {
            Scaling::None | Scaling::Dynamic => plain.collect(),
            Scaling::Linear => plain.map(|frequency| frequency / factor as f32).collect(),
            Scaling::Llama3 => {
                const ORIGINAL: &str = "original_max_position_embeddings";
                let original = file.size(ORIGINAL, own.size(ORIGINAL, positions)?)? as f32;
                let low = own.positive("low_freq_factor", None)? as f32;
                let high = own.positive("high_freq_factor", None)? as f32;
                if high < low {
                    return Err(own.refuse("high_freq_factor", "at least low_freq_factor"));
                }
                // Pairs that turn often within the original context keep their speed, and slow ones are slowed.
                let blend = |frequency: f32| {
                    let turns = original / (TAU / frequency);
                    let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
                    (1.0 - kept) * frequency / factor as f32 + kept * frequency
                };
                plain.map(blend).collect()
            }
        };
        Ok(Rope { frequencies, positions, scaling, factor })
    }

    /// Linear and dynamic scaling stretch `max_position_embeddings`; under llama3 it is already stretched.
    pub(super) fn context(&self) -> usize {
        match self.scaling {
            Scaling::Linear | Scaling::Dynamic => (self.positions as f64 * self.factor.max(1.0)) as usize,
            Scaling::None | Scaling::Llama3 => self.positions,
        }
    }

    pub(super) fn adapts_to_length(&self) -> bool {
        self.scaling == Scaling::Dynamic
    }

    /// For `count` positions from `first`, in a text of `length` tokens.
    pub(super) fn tables(
        &self,
        b: &mut Builder<'_>,
        first: &Dim,
        count: &Dim,
        length: &Dim,
    ) -> Result<Tables> {
        let mut frequencies = both_halves(b, &self.frequencies)?;
        if self.adapts_to_length() {
            let slowing = self.slowing(b, length)?;
            frequencies = b.mul(frequencies, slowing)?;
        }
        let steps = b.iota(count)?;
        let first = b.dims(&[], std::slice::from_ref(first))?;
        let positions = b.add(steps, first)?;
        let positions = b.cast(positions, Elem::F32)?;
        let positions = b.unsqueeze(positions, 1)?;
        let angles = b.mul(positions, frequencies)?;
        Ok(Tables { cos: b.unary(Unary::Cos, angles)?, sin: b.unary(Unary::Sin, angles)? })
    }

    /// Dynamic scaling multiplies the base by `stretch^(d / (d - 2))`, and so pair `i`'s frequency by
    /// `stretch^(-2i / (d - 2))`.
    fn slowing(&self, b: &mut Builder<'_>, length: &Dim) -> Result<Value> {
        let excess = b.dims(&[], &[(length - self.positions).maximum(&Dim::ZERO)])?;
        let excess = b.cast(excess, Elem::F32)?;
        let growth = b.binary_scalar(Binary::Mul, excess, self.factor / self.positions as f64)?;
        let stretch = b.binary_scalar(Binary::Add, growth, 1.0)?;
        let pairs = self.frequencies.len();
        let exponents: Vec<_> = (0..pairs).map(|pair| -(pair as f32) / (pairs - 1).max(1) as f32).collect();
        let exponents = both_halves(b, &exponents)?;
        b.binary(Binary::Pow, stretch, exponents)
    }
}

/// A pair is one element from each half of a head.
fn both_halves(b: &mut Builder<'_>, pairs: &[f32]) -> Result<Value> {
    let values: Vec<f64> = pairs.iter().chain(pairs).map(|&value| value.into()).collect();
    b.constant(&Tensor::from_values(Elem::F32, &[values.len()], &values)?)
}

impl Tables {
    /// `x cos + [-high, low] sin` for `x: [batch, heads, sequence, head width]`.
    pub(super) fn rotate(self, b: &mut Builder<'_>, x: Value) -> Result<Value> {
        let half = b.shape(x)[3].floor_div(&2.into());
        let (low, high) = (b.slice(x, 3, 0, &half)?, b.slice(x, 3, &half, &half)?);
        let negated = b.neg(high)?;
        let turned = b.concat(&[negated, low], 3)?;
        let (along, across) = (b.mul(x, self.cos)?, b.mul(turned, self.sin)?);
        b.add(along, across)
    }
}
