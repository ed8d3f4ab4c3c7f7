//! The decoder written out plainly, one token and one head at a time.

use super::tiny::Tiny;

pub(super) struct Formula<'a> {
    pub tiny: &'a Tiny,
    /// The angle per position of each pair in a head.
    pub frequencies: [f64; 4],
    /// How many tokens the last layer's attention sees.
    pub window: usize,
}

impl Formula<'_> {
    pub(super) fn logits(&self, tokens: &[u32]) -> Vec<f32> {
        let (shape, table) = &self.tiny.tensors["model.embed_tokens.weight"];
        let embed =
            |&token: &u32| table[token as usize * shape[1]..][..shape[1]].iter().map(|&x| x.into()).collect();
        let mut rows: Vec<Vec<f64>> = tokens.iter().map(embed).collect();
        let layers = self.tiny.size("num_hidden_layers");
        for layer in 0..layers {
            self.layer(&mut rows, layer, if layer + 1 == layers { self.window } else { usize::MAX });
        }
        let head =
            if self.tiny.config["tie_word_embeddings"] == true { "model.embed_tokens" } else { "lm_head" };
        rows.iter().flat_map(|x| self.linear(head, &self.norm("model.norm", x))).map(|x| x as f32).collect()
    }

    fn layer(&self, rows: &mut [Vec<f64>], layer: usize, window: usize) {
        let name = |module: &str| format!("model.layers.{layer}.{module}");
        let group = self.tiny.size("num_attention_heads") / self.tiny.size("num_key_value_heads");
        let add = |x: &mut [f64], y: Vec<f64>| x.iter_mut().zip(y).for_each(|(x, y)| *x += y);
        let mut past = Vec::new();
        for (position, x) in rows.iter_mut().enumerate() {
            let normed = self.norm(&name("input_layernorm"), x);
            let [q, k, v] =
                ["q", "k", "v"].map(|part| self.linear(&name(&format!("self_attn.{part}_proj")), &normed));
            past.push((self.rotated(&k, position), v));
            let seen = &past[past.len().saturating_sub(window)..];
            let mut heads = Vec::new();
            for (head, q) in self.rotated(&q, position).chunks(8).enumerate() {
                let at = head / group * 8;
                let weights: Vec<f64> =
                    seen.iter().map(|(k, _)| (dot(q, &k[at..]) / 8f64.sqrt()).exp()).collect();
                let column = |index: usize| seen.iter().map(|(_, v)| v[index]).collect::<Vec<_>>();
                heads.extend(
                    (at..at + 8).map(|index| dot(&weights, &column(index)) / weights.iter().sum::<f64>()),
                );
            }
            add(x, self.linear(&name("self_attn.o_proj"), &heads));
            let normed = self.norm(&name("post_attention_layernorm"), x);
            let [gate, up] =
                ["mlp.gate_proj", "mlp.up_proj"].map(|module| self.linear(&name(module), &normed));
            let hidden: Vec<_> =
                gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            add(x, self.linear(&name("mlp.down_proj"), &hidden));
        }
    }

    fn rotated(&self, x: &[f64], position: usize) -> Vec<f64> {
        let element = |index: usize| {
            let (sin, cos) = (position as f64 * self.frequencies[index % 4]).sin_cos();
            x[index] * cos + if index % 8 < 4 { -x[index + 4] } else { x[index - 4] } * sin
        };
        (0..x.len()).map(element).collect()
    }

    fn norm(&self, module: &str, x: &[f64]) -> Vec<f64> {
        let rms = (dot(x, x) / x.len() as f64 + 1e-5).sqrt();
        x.iter()
            .zip(&self.tiny.tensors[&format!("{module}.weight")].1)
            .map(|(x, &w)| x / rms * f64::from(w))
            .collect()
    }

    fn linear(&self, module: &str, x: &[f64]) -> Vec<f64> {
        let rows = self.tiny.tensors[&format!("{module}.weight")].1.chunks(x.len());
        let bias =
            |row: usize| self.tiny.tensors.get(&format!("{module}.bias")).map_or(0.0, |(_, bias)| bias[row]);
        rows.enumerate().map(|(row, weights)| dot(x, weights) + f64::from(bias(row))).collect()
    }
}

fn dot<T: Copy + Into<f64>>(a: &[f64], b: &[T]) -> f64 {
    a.iter().zip(b).map(|(a, &b)| a * b.into()).sum()
}
