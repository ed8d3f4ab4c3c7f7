//! Recurrent layers. The input's share of every gate is one product ahead of the loop.

use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Value};

use super::activation::{elu, hard_sigmoid, leaky_relu, softplus, softsign, thresholded};
use super::slicing::reversed;
use super::{Node, Operator, Turn, many};

pub(super) const OPERATORS: &[Operator] = &[
    many("RNN", |n| layer(n, Cell::Plain)),
    many("GRU", |n| layer(n, Cell::Gru { is_reset_after: n.flag("linear_before_reset", false)? })),
    many("LSTM", |n| layer(n, Cell::Lstm { is_coupled: n.flag("input_forget", false)? })),
];

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    Gru { is_reset_after: bool },
    Lstm { is_coupled: bool },
}

#[derive(Clone)]
struct Activation {
    name: String,
    alpha: f64,
    beta: f64,
    clip: Option<f64>,
}

/// The cell and the weights of one direction.
struct Direction<'a> {
    cell: Cell,
    hidden: &'a Dim,
    activations: &'a [Activation],
    /// `[hidden, gates * hidden]`.
    recurrence: Value,
    /// The recurrence's bias, where the input's share cannot hold it.
    late_bias: Option<Value>,
    peepholes: Option<Value>,
}

impl Cell {
    /// Its gates, its states and its default activations.
    fn outline(self) -> (usize, usize, &'static [&'static str]) {
        match self {
            Cell::Plain => (1, 1, &["Tanh"]),
            Cell::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
            Cell::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

fn layer(n: &mut Node, cell: Cell) -> Result<Vec<Value>> {
    let (gates, state_count, defaults) = cell.outline();
    let backwards: &[bool] = match n.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let (is_batch_first, elem) = (n.flag("layout", false)?, n.elem(n.input(0)?));
    let time_first =
        |n: &mut Node, x: Value| if is_batch_first && n.rank(x) > 1 { n.move_axis(x, 1, 0) } else { Ok(x) };
    let x = time_first(n, n.input(0)?).and_then(|x| n.cast(x, elem.widened()))?;
    let [steps, batch, width] = n.shape_of("the input", x)?;
    let [_, _, hidden] = n.shape_of("the recurrence", n.input(2)?)?;
    let declared = n.int("hidden_size")?.map_or(hidden.clone(), Dim::from);
    n.expect_equal("`hidden_size`", &declared, &hidden)?;
    let (all_gates, activations) = (&hidden * gates, activations(n, defaults, backwards.len())?);
    let lengths =
        n.optional(4).map(|lengths| n.regrouped(lengths, &[batch.clone(), Dim::ONE])).transpose()?;
    let lengths = lengths.map(|lengths| n.cast(lengths, Elem::I64)).transpose()?;

    let mut outputs = vec![Vec::new(); state_count + 1];
    for (index, (&is_backward, activations)) in
        backwards.iter().zip(activations.chunks(defaults.len())).enumerate()
    {
        let own = |n: &mut Node, x: Value, what: &str, shape: &[Dim]| {
            let all = n.expect_shape(what, x, &[&[backwards.len().into()], shape].concat())?;
            let one = n.slice(all, 0, index, 1).and_then(|one| n.reshape(one, shape))?;
            n.cast(one, elem.widened())
        };
        let matrix = |n: &mut Node, input: usize, depth: &Dim| {
            let rows =
                own(n, n.input(input)?, "the shape of the weights", &[all_gates.clone(), depth.clone()])?;
            n.transpose(rows, &[1, 0])
        };
        let (mut shares, mut late_bias) =
            (matrix(n, 1, &width).and_then(|weights| n.matmul(x, weights))?, None);
        if let Some(biases) = n.optional(3) {
            let biases = own(n, biases, "the shape of the biases", &[&all_gates * 2])?;
            let (mut bias, second) =
                (n.slice(biases, 0, 0, &all_gates)?, n.slice(biases, 0, &all_gates, &all_gates)?);
            late_bias = (cell == Cell::Gru { is_reset_after: true }).then_some(second);
            bias = if late_bias.is_some() { bias } else { n.add(bias, second)? };
            shares = n.add(shares, bias)?;
        }
        let peepholes = (state_count == 2).then(|| n.optional(7)).flatten();
        let peepholes =
            peepholes.map(|all| own(n, all, "the shape of the peepholes", &[&hidden * 3])).transpose()?;
        let shape = [batch.clone(), hidden.clone()];
        let initial = |input: usize| match n.optional(input) {
            Some(state) => {
                time_first(n, state).and_then(|state| own(n, state, "the shape of a state", &shape))
            }
            None => n.filled(n.elem(x), 0, &shape),
        };
        let initial = (5..5 + state_count).map(initial).collect::<Result<Vec<_>>>()?;
        let direction = Direction {
            cell,
            hidden: &hidden,
            activations,
            recurrence: matrix(n, 2, &hidden)?,
            late_bias,
            peepholes,
        };
        let mut results = direction.run(n, shares, &initial, lengths, is_backward, &steps)?;
        results.rotate_right(1);
        for (output, (parts, result)) in outputs.iter_mut().zip(results).enumerate() {
            parts.push(n.unsqueeze(result, usize::from(output == 0))?);
        }
    }
    let joined = |(output, parts): (usize, &Vec<Value>)| {
        let axis = usize::from(output == 0);
        let whole = n.concat(parts, axis).and_then(|whole| n.cast(whole, elem))?;
        if is_batch_first { n.move_axis(whole, axis + 1, 0) } else { Ok(whole) }
    };
    outputs.iter().enumerate().map(joined).collect()
}

/// Those of each direction in turn. Each takes from the lists of alphas and betas only if it has a use for one.
fn activations(n: &Node, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let count = defaults.len() * directions;
    let names = n
        .strings("activations")?
        .unwrap_or_else(|| defaults.repeat(directions).into_iter().map(String::from).collect());
    let mut alphas = n.floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = n.floats("activation_beta")?.unwrap_or_default().into_iter();
    let clip = n.float("clip")?;
    if names.len() < count {
        return Err(format!("expected {count} activations, found {names:?}").into());
    }
    let activation = |(index, name): (usize, &String)| {
        let name = name.to_lowercase();
        let (alpha, beta) = match &*name {
            "affine" => (Some(1.0), Some(0.0)),
            "scaledtanh" => (Some(1.0), Some(1.0)),
            "hardsigmoid" => (Some(0.2), Some(0.5)),
            "leakyrelu" => (Some(0.01), None),
            "elu" | "thresholdedrelu" => (Some(1.0), None),
            _ => (None, None),
        };
        let alpha = alpha.map_or(0.0, |default| alphas.next().unwrap_or(default));
        let beta = beta.map_or(0.0, |default| betas.next().unwrap_or(default));
        // An LSTM's cell is no gate, and is not clipped.
        Activation { name, alpha, beta, clip: clip.filter(|_| index % defaults.len() < 2) }
    };
    Ok(names[..count].iter().enumerate().map(activation).collect())
}

impl Activation {
    fn apply(&self, n: &mut Node, x: Value) -> Result<Value> {
        let &Activation { ref name, alpha, beta, clip } = self;
        let x = clip.map_or(Ok(x), |clip| n.chain(x, &[(Binary::Max, -clip), (Binary::Min, clip)]))?;
        match &**name {
            "sigmoid" => n.unary(Unary::Sigmoid, x),
            "tanh" => n.unary(Unary::Tanh, x),
            "relu" => n.binary_scalar(Binary::Max, x, 0),
            "affine" => n.chain(x, &[(Binary::Mul, alpha), (Binary::Add, beta)]),
            "scaledtanh" => {
                n.scaled(x, beta).and_then(|x| n.unary(Unary::Tanh, x)).and_then(|y| n.scaled(y, alpha))
            }
            "hardsigmoid" => hard_sigmoid(n, x, alpha, beta),
            "leakyrelu" => leaky_relu(n, x, alpha),
            "thresholdedrelu" => thresholded(n, x, alpha),
            "elu" => elu(n, x, alpha),
            "softsign" => softsign(n, x),
            "softplus" => softplus(n, x),
            _ => Err(Diagnostic::unsupported(format!("unsupported activation {name:?}"))),
        }
    }
}

impl Direction<'_> {
    /// The last states, and then the hidden state of every step. Past its length, a sequence keeps its states and gives 0.
    fn run(
        &self,
        n: &mut Node,
        shares: Value,
        initial: &[Value],
        lengths: Option<Value>,
        is_backward: bool,
        steps: &Dim,
    ) -> Result<Vec<Value>> {
        let turn = |n: &mut Node, index: Value, states: &[Value]| {
            let time = if is_backward {
                n.dim(Elem::I64, &(steps - 1)).and_then(|last| n.sub(last, index))?
            } else {
                index
            };
            let mut next = n.gather(shares, time, 0).and_then(|share| self.step(n, share, states))?;
            let mut row = next[0];
            if let Some(lengths) = lengths {
                let (is_live, zero) = (n.binary(Binary::Lt, time, lengths)?, n.scalar_like(row, 0)?);
                row = n.select(is_live, row, zero)?;
                next = next
                    .iter()
                    .zip(states)
                    .map(|(&new, &old)| n.select(is_live, new, old))
                    .collect::<Result<_>>()?;
            }
            Ok(Turn { states: next, rows: vec![row], is_conditional: false })
        };
        // Streaming models take one step in each call.
        if *steps == 1 {
            let Turn { states, rows, .. } =
                n.scalar(Elem::I64, 0).and_then(|index| turn(n, index, initial))?;
            return Ok([states, vec![n.unsqueeze(rows[0], 0)?]].concat());
        }
        let mut results = n.repeated(steps, initial, turn)?;
        if is_backward {
            results[initial.len()] = reversed(n, results[initial.len()], 0)?;
        }
        Ok(results)
    }

    /// `count` gates of `x`, from the `first` on.
    fn gates(&self, n: &mut Node, x: Value, first: usize, count: usize) -> Result<Value> {
        n.slice(x, n.rank(x) - 1, self.hidden * first, self.hidden * count)
    }

    fn step(&self, n: &mut Node, share: Value, states: &[Value]) -> Result<Vec<Value>> {
        match self.cell {
            Cell::Gru { is_reset_after } => Ok(vec![self.gru(n, share, states[0], is_reset_after)?]),
            cell => {
                let sums = n.matmul(states[0], self.recurrence).and_then(|own| n.add(own, share))?;
                match cell {
                    Cell::Lstm { is_coupled } => self.lstm(n, sums, states[1], is_coupled),
                    _ => Ok(vec![self.activations[0].apply(n, sums)?]),
                }
            }
        }
    }

    /// The gates are update, reset and candidate.
    fn gru(&self, n: &mut Node, share: Value, state: Value, is_reset_after: bool) -> Result<Value> {
        let early = self.gates(n, self.recurrence, 0, if is_reset_after { 3 } else { 2 })?;
        let own = n.matmul(state, early).and_then(|own| n.biased(own, self.late_bias))?;
        let mut gate = |index: usize| {
            let (own, share) = (self.gates(n, own, index, 1)?, self.gates(n, share, index, 1)?);
            n.add(own, share).and_then(|sum| self.activations[0].apply(n, sum))
        };
        let (update, reset) = (gate(0)?, gate(1)?);
        let recalled = if is_reset_after {
            self.gates(n, own, 2, 1).and_then(|own| n.mul(reset, own))?
        } else {
            let (kept, late) = (n.mul(reset, state)?, self.gates(n, self.recurrence, 2, 1)?);
            n.matmul(kept, late)?
        };
        let sum = self.gates(n, share, 2, 1).and_then(|share| n.add(share, recalled))?;
        let candidate = self.activations[1].apply(n, sum)?;
        let fresh = complement(n, update).and_then(|rest| n.mul(rest, candidate))?;
        n.mul(update, state).and_then(|old| n.add(fresh, old))
    }

    /// The gates are input, output, forget and candidate.
    fn lstm(&self, n: &mut Node, sums: Value, cell: Value, is_coupled: bool) -> Result<Vec<Value>> {
        let gate = |n: &mut Node, index: usize, cell: Value| {
            let glimpse = self
                .peepholes
                .map(|all| self.gates(n, all, index, 1).and_then(|own| n.mul(own, cell)))
                .transpose()?;
            let sum = self.gates(n, sums, index, 1).and_then(|sum| n.biased(sum, glimpse))?;
            self.activations[0].apply(n, sum)
        };
        let input = gate(n, 0, cell)?;
        let forget = if is_coupled { complement(n, input)? } else { gate(n, 2, cell)? };
        let candidate = self.gates(n, sums, 3, 1).and_then(|sum| self.activations[1].apply(n, sum))?;
        let (old, fresh) = (n.mul(forget, cell)?, n.mul(input, candidate)?);
        let cell = n.add(old, fresh)?;
        let (output, shown) = (gate(n, 1, cell)?, self.activations[2].apply(n, cell)?);
        Ok(vec![n.mul(output, shown)?, cell])
    }
}

fn complement(n: &mut Node, x: Value) -> Result<Value> {
    n.scalar_like(x, 1).and_then(|one| n.sub(one, x))
}
