//! Rotary position embedding: its settings, and its tables in `prim`.

use std::f32::consts::TAU;

use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Builder, Dim, Elem, Result, Tensor, Value};

use super::settings::Settings;

const ORIGINAL: &str = "original_max_position_embeddings";
const PARTIAL: &str = "partial_rotary_factor";

pub(super) struct Rope {
    /// The angle by which each pair turns from one position to the next. They are worked out in f32, as in
    /// transformers, because a position in the thousands magnifies their rounding. The rest of a head does not turn.
    frequencies: Vec<f32>,
    /// Those for a text that is longer than so many tokens.
    long: Option<(usize, Vec<f32>)>,
    /// What the sines and cosines are multiplied by.
    amplitude: f64,
    /// `max_position_embeddings`.
    positions: usize,
    /// The length that the model was first trained on.
    original: usize,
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
    Yarn,
    Long,
}

const SCALINGS: &[(&str, Scaling)] = &[
    ("default", Scaling::None),
    ("linear", Scaling::Linear),
    ("dynamic", Scaling::Dynamic),
    ("llama3", Scaling::Llama3),
    ("yarn", Scaling::Yarn),
    ("longrope", Scaling::Long),
    ("su", Scaling::Long),
];

/// The cosines and sines of each position's angles, `[sequence, turned width]`.
#[derive(Clone, Copy)]
pub(super) struct Tables {
    cos: Value,
    sin: Value,
}

impl Rope {
    /// One for all layers, or one for the full ones and one for the windowed. transformers 4 writes `rope_theta` and
    /// `rope_scaling`, and 5 puts both into `rope_parameters`. `family` holds the settings that are particular to that.
    pub(super) fn read_all(
        file: &Settings,
        family: &Settings,
        head_width: usize,
    ) -> Result<Vec<Rope>, String> {
        let (old, new) = (file.object("rope_scaling")?, file.object("rope_parameters")?);
        let or_old = |new| if old.keys().next().is_some() { old.clone() } else { new };
        let read =
            |own: &Settings, base| Rope::read(own, file, family, file.positive(base, 1e4)?, head_width);
        if !family.has("rope_local_base_freq") {
            return Ok(vec![read(&or_old(new), "rope_theta")?]);
        }
        let [full, windowed] = ["full_attention", "sliding_attention"];
        if let Some(key) = new.keys().find(|key| ![full, windowed].contains(key)) {
            return Err(new.refuse(key, format!("only {full} and {windowed}")));
        }
        let scaled = old.clone().with_defaults(&new.object(full)?, &[]);
        Ok(vec![read(&scaled, "rope_theta")?, read(&new.object(windowed)?, "rope_local_base_freq")?])
    }

    fn read(
        own: &Settings,
        file: &Settings,
        family: &Settings,
        base: f64,
        head_width: usize,
    ) -> Result<Rope, String> {
        // transformers 5 writes a float that is not finite as an object too.
        let is_nested = |value: &serde_json::Value| value.is_object() && value.get("__float__").is_none();
        if let Some(key) = own.keys().find(|key| own.get(key).is_some_and(is_nested)) {
            return Err(own.refuse(key, "the same parameters for every layer"));
        }
        let scaling = match own.choice(
            if own.get("rope_type").is_some() { "rope_type" } else { "type" },
            Some(Scaling::None),
            SCALINGS,
        )? {
            // As the first files of Phi-3 call it.
            Scaling::Yarn if own.has("long_factor") => Scaling::Long,
            scaling => scaling,
        };
        let holder = if own.get(PARTIAL).is_some() { own } else { file };
        let width = (head_width as f64 * holder.positive(PARTIAL, 1.0)?) as usize;
        if width != head_width && !family.has(PARTIAL) {
            return Err(holder.refuse(PARTIAL, "1"));
        } else if !width.is_multiple_of(2) || !(2..=head_width).contains(&width) {
            return Err(holder.refuse(PARTIAL, format!("a share of {head_width} that is an even number")));
        }
        let (base, positions) =
            (own.positive("rope_theta", base)?, file.size("max_position_embeddings", 2048)?);
        let original = match scaling {
            Scaling::None | Scaling::Linear | Scaling::Dynamic => positions,
            _ => file.size(ORIGINAL, own.size(ORIGINAL, positions)?)?,
        };
        let factor = match scaling {
            Scaling::None => 1.0,
            Scaling::Yarn | Scaling::Long => own.positive("factor", positions as f64 / original as f64)?,
            _ => own.positive("factor", None)?,
        };
        let frequencies = (0..width)
            .step_by(2)
            .map(|index| (base as f32).powf(index as f32 / width as f32).recip())
            .collect();
        let mut rope = Rope { frequencies, long: None, amplitude: 1.0, positions, original, scaling, factor };
        match scaling {
            Scaling::None | Scaling::Dynamic => {}
            Scaling::Linear => rope.slow(|_, _| 0.0),
            Scaling::Llama3 => rope.slow_as_llama3(own)?,
            Scaling::Yarn => rope.slow_as_yarn(own, base)?,
            Scaling::Long => rope.slow_by_lists(own)?,
        }
        Ok(rope)
    }

    /// Divides each frequency by the factor, but for the share of it that is `kept`.
    fn slow(&mut self, kept: impl Fn(usize, f32) -> f32) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let kept = kept(pair, *frequency);
            *frequency = (1.0 - kept) * *frequency / self.factor as f32 + kept * *frequency;
        }
    }

    /// Pairs that turn often within the original context keep their speed, and slow ones are slowed.
    fn slow_as_llama3(&mut self, own: &Settings) -> Result<(), String> {
        let (low, high) =
            (own.positive("low_freq_factor", None)? as f32, own.positive("high_freq_factor", None)? as f32);
        if high < low {
            return Err(own.refuse("high_freq_factor", "at least low_freq_factor"));
        }
        let original = self.original as f32;
        self.slow(|_, frequency| {
            let turns = original / (TAU / frequency);
            if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) }
        });
        Ok(())
    }

    /// The same, with a blend that is linear in a pair's index.
    fn slow_as_yarn(&mut self, own: &Settings, base: f64) -> Result<(), String> {
        let pairs = self.frequencies.len() as f64;
        let unless_zero = |key| own.non_negative(key, 0.0).map(|value| (value > 0.0).then_some(value));
        let pair_that_turns =
            |times: f64| pairs * (self.original as f64 / (times * std::f64::consts::TAU)).log(base);
        let mut low = pair_that_turns(unless_zero("beta_fast")?.unwrap_or(32.0));
        let mut high = pair_that_turns(unless_zero("beta_slow")?.unwrap_or(1.0));
        if own.flag("truncate", true)? {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(2.0 * pairs - 1.0));
        let ramp = if high == low { 0.001 } else { high - low };
        self.slow(|pair, _| 1.0 - ((pair as f64 - low) / ramp).clamp(0.0, 1.0) as f32);
        let gain = |weight: f64| 1.0 + 0.1 * weight * self.factor.max(1.0).ln();
        let (own_weight, common) =
            unless_zero("mscale")?.zip(unless_zero("mscale_all_dim")?).unwrap_or((1.0, 0.0));
        self.amplitude = own.positive("attention_factor", gain(own_weight) / gain(common))?;
        Ok(())
    }

    /// Each pair has a divisor for short texts, and one for long ones.
    fn slow_by_lists(&mut self, own: &Settings) -> Result<(), String> {
        let pairs = self.frequencies.len();
        let divided = |key| {
            own.value(key, None, format!("{pairs} positive numbers"), |list| {
                let divisors =
                    list.as_array().filter(|list| list.len() == pairs)?.iter().zip(&self.frequencies);
                divisors
                    .map(|(divisor, frequency)| {
                        Some(frequency / divisor.as_f64().filter(|&x| x > 0.0)? as f32)
                    })
                    .collect()
            })
        };
        let (short, long): (Vec<f32>, Vec<f32>) = (divided("short_factor")?, divided("long_factor")?);
        self.long = (long != short).then_some((self.original, long));
        self.frequencies = short;
        let gain = (1.0 + self.factor.max(1.0).log(self.original as f64)).sqrt();
        self.amplitude = own.positive("attention_factor", gain)?;
        Ok(())
    }

    /// Some scalings stretch `max_position_embeddings`; under the others it is already stretched.
    pub(super) fn context(&self) -> usize {
        match self.scaling {
            Scaling::Linear | Scaling::Dynamic | Scaling::Yarn => {
                self.positions.max((self.original as f64 * self.factor) as usize)
            }
            Scaling::None | Scaling::Llama3 | Scaling::Long => self.positions,
        }
    }

    pub(super) fn adapts_to_length(&self) -> bool {
        self.scaling == Scaling::Dynamic
    }

    pub(super) fn is_long(&self, length: usize) -> bool {
        self.long.as_ref().is_some_and(|&(limit, _)| length > limit)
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
        if let Some((limit, long)) = &self.long {
            let excess = b.dims(&[], &[(length - *limit).maximum(&Dim::ZERO)])?;
            let (is_long, long) = (b.cast(excess, Elem::Bool)?, both_halves(b, long)?);
            frequencies = b.select(is_long, long, frequencies)?;
        }
        let steps = b.iota(count)?;
        let first = b.dims(&[], std::slice::from_ref(first))?;
        let positions = b.add(steps, first)?;
        let positions = b.cast(positions, Elem::F32)?;
        let positions = b.unsqueeze(positions, 1)?;
        let angles = b.mul(positions, frequencies)?;
        let mut table = |function| {
            let plain = b.unary(function, angles)?;
            if self.amplitude == 1.0 {
                Ok(plain)
            } else {
                b.binary_scalar(Binary::Mul, plain, self.amplitude)
            }
        };
        Ok(Tables { cos: table(Unary::Cos)?, sin: table(Unary::Sin)? })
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
        let (whole, width) = (b.shape(x)[3].clone(), b.shape(self.cos)[1].clone());
        if width != whole {
            let turned = b.slice(x, 3, 0, &width).and_then(|front| self.rotate(b, front))?;
            return b.slice(x, 3, &width, &whole - &width).and_then(|rest| b.concat(&[turned, rest], 3));
        }
        let half = width.floor_div(&2.into());
        let (low, high) = (b.slice(x, 3, 0, &half)?, b.slice(x, 3, &half, &half)?);
        let negated = b.neg(high)?;
        let turned = b.concat(&[negated, low], 3)?;
        let (along, across) = (b.mul(x, self.cos)?, b.mul(turned, self.sin)?);
        b.add(along, across)
    }
}
