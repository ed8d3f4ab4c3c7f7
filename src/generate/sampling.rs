//! Choosing a token from logits.

use std::hash::{BuildHasher, RandomState};

use eggfuse_formats::checkpoint::Settings;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::Result;
use crate::error::usage;

/// How each token is chosen, and how many there may be. The repetition penalty applies first, then the temperature,
/// top-k, top-p and min-p.
///
/// ```
/// let sampling = eggfuse::Sampling::new().temperature(1.0).top_p(0.9).seed(7).max_tokens(100);
/// ```
#[derive(Clone, Debug)]
pub struct Sampling {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    repetition_penalty: f32,
    pub(super) stops: Vec<String>,
    seed: Option<u64>,
    pub(super) max_tokens: usize,
}

impl Default for Sampling {
    fn default() -> Sampling {
        Sampling {
            temperature: 0.7,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.0,
            repetition_penalty: 1.0,
            stops: Vec::new(),
            seed: None,
            max_tokens: usize::MAX,
        }
    }
}

impl Sampling {
    /// Temperature 0.7, top-k 40 and top-p 0.95, with a new seed for each text and no limit but the context.
    pub fn new() -> Sampling {
        Sampling::default()
    }

    /// Always the likeliest token.
    pub fn greedy() -> Sampling {
        Sampling::new().temperature(0.0)
    }

    /// What the logits are divided by. 0 is greedy.
    pub fn temperature(self, temperature: f32) -> Sampling {
        Sampling { temperature, ..self }
    }

    /// Keeps only this many of the likeliest tokens. 0 keeps all.
    pub fn top_k(self, top_k: usize) -> Sampling {
        Sampling { top_k, ..self }
    }

    /// Keeps the fewest of the likeliest tokens whose probabilities add up to this. 1 keeps all.
    pub fn top_p(self, top_p: f32) -> Sampling {
        Sampling { top_p, ..self }
    }

    /// Keeps the tokens that are at least this share as likely as the likeliest. 0 keeps all.
    pub fn min_p(self, min_p: f32) -> Sampling {
        Sampling { min_p, ..self }
    }

    /// Divides the positive logit of each token that the prompt or the answer already has, and multiplies a negative one.
    /// 1 changes nothing.
    pub fn repetition_penalty(self, repetition_penalty: f32) -> Sampling {
        Sampling { repetition_penalty, ..self }
    }

    /// Also ends the text just before `stop`. Each call adds one.
    pub fn stop(mut self, stop: impl Into<String>) -> Sampling {
        self.stops.push(stop.into());
        self
    }

    /// Makes the choices repeatable, on one machine with one version of eggfuse.
    pub fn seed(self, seed: u64) -> Sampling {
        Sampling { seed: Some(seed), ..self }
    }

    /// The most tokens to generate.
    pub fn max_tokens(self, max_tokens: usize) -> Sampling {
        Sampling { max_tokens, ..self }
    }

    /// From `generation_config.json`, with the defaults of transformers. `None` if there is no such file.
    pub(super) fn read(file: &Settings) -> Result<Option<Sampling>, String> {
        /// Other ways to choose, each with the value that turns it off.
        const UNSUPPORTED: [(&str, f64); 7] = [
            ("num_beams", 1.0),
            ("typical_p", 1.0),
            ("epsilon_cutoff", 0.0),
            ("eta_cutoff", 0.0),
            ("no_repeat_ngram_size", 0.0),
            ("penalty_alpha", 0.0),
            ("min_new_tokens", 0.0),
        ];
        let number = |key, default| file.value(key, Some(default), "a number", |value| value.as_f64());
        for (key, off) in UNSUPPORTED {
            if number(key, off)? != off {
                return Err(file.refuse(key, format!("{off}, since no other is supported")));
            }
        }
        let stops = file.value("stop_strings", Some(Vec::new()), "a text or a list of them", |value| {
            let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            all.iter().map(|stop| stop.as_str().map(str::to_owned)).collect()
        })?;
        let sampling = Sampling {
            temperature: if file.flag("do_sample", false)? {
                number("temperature", 1.0)? as f32
            } else {
                0.0
            },
            top_k: number("top_k", 50.0)? as usize,
            top_p: number("top_p", 1.0)? as f32,
            min_p: number("min_p", 0.0)? as f32,
            repetition_penalty: number("repetition_penalty", 1.0)? as f32,
            stops,
            seed: None,
            max_tokens: number("max_new_tokens", f64::INFINITY)? as usize,
        };
        Ok(file.keys().next().map(|_| sampling))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let message = match *self {
            Sampling { temperature, .. } if !(0.0..f32::INFINITY).contains(&temperature) => {
                format!("expected a finite temperature of 0 or more, found {temperature}")
            }
            Sampling { top_p, .. } if !(0.0..=1.0).contains(&top_p) => {
                format!("expected a top-p from 0 to 1, found {top_p}")
            }
            Sampling { min_p, .. } if !(0.0..=1.0).contains(&min_p) => {
                format!("expected a min-p from 0 to 1, found {min_p}")
            }
            Sampling { repetition_penalty: penalty, .. } if !(penalty > 0.0 && penalty.is_finite()) => {
                format!("expected a finite repetition penalty above 0, found {penalty}")
            }
            _ if self.stops.iter().any(String::is_empty) => {
                "expected a stop string, found an empty one".into()
            }
            _ => return Ok(()),
        };
        Err(usage(message))
    }
}

pub(super) struct Sampler {
    pub settings: Sampling,
    random: SmallRng,
    /// Tokens with their logits, and later their weights. Kept so that a choice allocates nothing.
    candidates: Vec<(f32, u32)>,
}

impl Sampler {
    pub(super) fn new(settings: &Sampling) -> Result<Sampler> {
        settings.check()?;
        let random =
            SmallRng::seed_from_u64(settings.seed.unwrap_or_else(|| RandomState::new().hash_one(())));
        Ok(Sampler { settings: settings.clone(), random, candidates: Vec::new() })
    }

    /// The token after `text`. `None` if the logits are no distribution: one is NaN, or the highest is infinite.
    pub(super) fn choose(&mut self, logits: &[f32], text: &[u32]) -> Option<u32> {
        let Sampling { temperature, top_k, top_p, min_p, repetition_penalty: penalty, .. } = self.settings;
        let candidates = &mut self.candidates;
        candidates.clear();
        candidates.extend(logits.iter().copied().zip(0..));
        for seen in text.iter().filter(|_| penalty != 1.0).map(|&token| token as usize) {
            candidates[seen].0 =
                if logits[seen] < 0.0 { logits[seen] * penalty } else { logits[seen] / penalty };
        }
        let highest = candidates.iter().fold(f32::NEG_INFINITY, |highest, &(logit, _)| highest.max(logit));
        if !highest.is_finite() || logits.iter().any(|logit| logit.is_nan()) {
            return None;
        }
        if temperature == 0.0 {
            return candidates.iter().find(|&&(logit, _)| logit == highest).map(|&(_, token)| token);
        }
        let likeliest_first = |a: &(f32, u32), b: &(f32, u32)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        if (1..logits.len()).contains(&top_k) {
            candidates.select_nth_unstable_by(top_k, likeliest_first);
            candidates.truncate(top_k);
        }
        if top_p < 1.0 {
            candidates.sort_unstable_by(likeliest_first);
        }
        candidates.iter_mut().for_each(|(logit, _)| *logit = ((*logit - highest) / temperature).exp());
        candidates.truncate(reaching(candidates, f64::from(top_p)) + 1);
        candidates.retain(|&(weight, _)| weight >= min_p);
        Some(candidates[reaching(candidates, 1.0 - self.random.random::<f64>())].1)
    }
}

/// The position at which the running sum of the weights reaches `share` of their total.
fn reaching(candidates: &[(f32, u32)], share: f64) -> usize {
    let weights = || candidates.iter().map(|&(weight, _)| f64::from(weight));
    let goal = share * weights().sum::<f64>();
    let mut sum = 0.0;
    let reaches = |weight| {
        sum += weight;
        sum >= goal
    };
    weights().position(reaches).unwrap_or(candidates.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_drawn_with_the_probabilities_that_the_settings_leave() {
        const DRAWS: usize = 20_000;
        let logits = [0.1f32, 0.4, 0.0, 0.3, 0.2].map(f32::ln);
        let all = Sampling::new().temperature(1.0).top_k(0).top_p(1.0).seed(1);
        for (sampling, weights) in [
            (all.clone(), [1.0, 4.0, 0.0, 3.0, 2.0]),
            (all.clone().temperature(0.5), [1.0, 16.0, 0.0, 9.0, 4.0]),
            (all.clone().top_k(3), [0.0, 4.0, 0.0, 3.0, 2.0]),
            (all.clone().top_p(0.6), [0.0, 4.0, 0.0, 3.0, 0.0]),
            (all.clone().top_k(2).top_p(0.5), [0.0, 1.0, 0.0, 0.0, 0.0]),
            (all.clone().top_p(0.0), [0.0, 1.0, 0.0, 0.0, 0.0]),
            (all.clone().min_p(0.6), [0.0, 4.0, 0.0, 3.0, 0.0]),
            (all.clone().repetition_penalty(2.0), [1.0, 1.6, 0.0, 3.0, 2.0]),
            (Sampling::greedy().repetition_penalty(2.0), [0.0, 0.0, 0.0, 1.0, 0.0]),
            (Sampling::greedy(), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ] {
            let (mut sampler, mut counts) = (Sampler::new(&sampling).unwrap(), [0.0f64; 5]);
            (0..DRAWS).for_each(|_| counts[sampler.choose(&logits, &[1, 1]).unwrap() as usize] += 1.0);
            for (count, weight) in counts.into_iter().zip(weights) {
                let expected = DRAWS as f64 * weight / weights.iter().sum::<f64>();
                assert!((count - expected).abs() <= 4.0 * expected.sqrt(), "{sampling:?}: {counts:?}");
            }
        }
    }

    #[test]
    fn logits_that_are_not_numbers_give_no_token() {
        let mut sampler = Sampler::new(&Sampling::greedy()).unwrap();
        assert_eq!(sampler.choose(&[1.0, f32::NAN], &[]), None);
        assert_eq!(sampler.choose(&[f32::NEG_INFINITY; 2], &[]), None);
    }
}
