//! Seeded random loop nests and epilogues, as IR text.

use std::fmt::Write;

use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::{Elem, Scalar, Tensor};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::extremes::edge_values;

/// What a body may have besides `f32`, `f16`, `bf16`, booleans, and the ops that every engine rounds alike.
#[derive(Clone, Copy)]
pub(crate) struct Mix {
    /// At least one; with them come positions, gathers and remainders.
    pub integers: bool,
    pub f64: bool,
    /// The elementary functions, which only the native engines round alike.
    pub functions: bool,
    /// Reductions of any floats. Otherwise they see only small whole numbers, so that their order cannot matter.
    pub ordered_sums: bool,
    /// The body is a matmul's, so it neither reduces nor gathers.
    pub epilogue: bool,
}

impl Mix {
    pub(crate) const FLOATS: Mix =
        Mix { integers: false, f64: false, functions: false, ordered_sums: false, epilogue: false };
    pub(crate) const INTEGERS: Mix = Mix { integers: true, ..Mix::FLOATS };
}

pub(crate) struct Case {
    pub text: String,
    pub inputs: Vec<Tensor>,
    /// What the outputs hold before the run.
    pub outputs: Vec<Tensor>,
}

#[derive(Clone, Copy)]
struct Value {
    id: usize,
    elem: Elem,
    is_uniform: bool,
}

/// An access, and the length of a buffer that has a margin around it.
struct Access {
    attrs: String,
    length: usize,
    is_uniform: bool,
}

struct Generator {
    random: SmallRng,
    mix: Mix,
    extents: Vec<usize>,
    body: String,
    values: Vec<Value>,
    /// The values that later ops may use.
    pool: Vec<Value>,
    inputs: Vec<Tensor>,
    /// Whether the next gather has an index out of range. With only one, every engine reports the same.
    plants_fault: bool,
}

const FUNCTIONS: [Unary; 9] = {
    use Unary::*;
    [Exp, Log, Log1p, Erf, Tanh, Sigmoid, Sin, Cos, Atan]
};

pub(crate) fn case(seed: u64, mix: Mix) -> Case {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut extents: Vec<usize> =
        (0..random.random_range(usize::from(mix.epilogue)..4)).map(|_| random.random_range(1..5)).collect();
    extents.push(match random.random_range(0..10) {
        0..2 => random.random_range(0..5),
        2 if extents.len() < 2 => random.random_range(500..1400),
        3 if mix.ordered_sums && extents.len() < 3 => random.random_range(200..1400),
        _ => random.random_range(5..150),
    });
    if extents.iter().product::<usize>() < 40 && extents.len() > 1 {
        extents[0] = random.random_range(0..200);
    }
    let (body, values, pool, inputs) = Default::default();
    let plants_fault = random.random_ratio(1, 5);
    Generator { random, mix, extents, body, values, pool, inputs, plants_fault }.case()
}

impl Generator {
    fn case(mut self) -> Case {
        let header = if self.mix.epilogue { self.matmul() } else { self.nest() };
        if self.mix.integers {
            let position = self.position();
            self.pool.push(position);
        }
        let mut outputs = Vec::new();
        for index in 0..self.random.random_range(1..5) {
            let (elem, is_uniform) = (self.elem(), self.random.random_ratio(1, 5) && !self.mix.epilogue);
            let access = self.access(Some(is_uniform));
            if self.random.random_ratio(1, 3) {
                let value = self.emit(
                    elem.widened(),
                    is_uniform,
                    format!("loop.load %out{index} {{{}}}", access.attrs),
                );
                self.pool.push(value);
            }
            outputs.push((self.data(elem, access.length), access));
        }
        for _ in 0..*[3, 10, 25, 60].choose(&mut self.random).unwrap() {
            if self.values.len() < 180 {
                let value = self.step();
                self.pool.push(value);
            }
        }
        let mut stores = String::new();
        for (index, (data, access)) in outputs.iter().enumerate() {
            let value = self.stored(data.elem().widened(), access.is_uniform);
            writeln!(stores, "loop.store %{}, %out{index} {{{}}}", value.id, access.attrs).unwrap();
        }
        let outputs: Vec<Tensor> = outputs.into_iter().map(|(data, _)| data).collect();
        let list = |tensors: &[Tensor], separator: &str, item: fn(usize, String) -> String| {
            let items = tensors
                .iter()
                .enumerate()
                .map(|(index, data)| item(index, format!("buffer<{} x {}>", data.len(), data.elem())));
            items.collect::<Vec<_>>().join(separator)
        };
        let text = format!(
            "func.func @main({}) -> ({}) {{\n{}\n{header} {{\n{}{stores}}}\nreturn {}\n}}",
            list(&self.inputs, ", ", |index, ty| format!("%in{index}: {ty}")),
            list(&outputs, ", ", |_, ty| ty),
            list(&outputs, "\n", |index, ty| format!("%out{index} = loop.output : {ty}")),
            self.body,
            list(&outputs, ", ", |index, _| format!("%out{index}")),
        );
        Case { text, inputs: self.inputs, outputs }
    }

    fn nest(&mut self) -> String {
        let tile = ["", ", tile = 1", ", tile = 200", ", tile = 4096"].choose(&mut self.random).unwrap();
        format!("loop.nest {{extents = {:?}{tile}}}", self.extents)
    }

    /// An outer product of whole numbers, which is exact.
    fn matmul(&mut self) -> String {
        let (batch, &[rows, columns]) = self.extents.split_last_chunk().unwrap();
        let strides = [[1, 1], [columns, 1]].map(|strides| [&vec![0; batch.len()][..], &strides].concat());
        for length in [rows, columns] {
            let whole = |_| f64::from(self.random.random_range(1..40));
            self.inputs.push(Tensor::from_fn(Elem::F32, &[length], whole).unwrap());
        }
        self.values.push(Value { id: 0, elem: Elem::F32, is_uniform: false });
        self.pool.push(self.values[0]);
        format!(
            "loop.matmul %in0, %in1 {{depth = 1, extents = {:?}, strides = {strides:?}}} (%0: f32)",
            self.extents
        )
    }

    fn elem(&mut self) -> Elem {
        let mut elems = vec![Elem::F32, Elem::F32, Elem::F32, Elem::F32, Elem::F16, Elem::Bf16, Elem::Bool];
        elems.extend(Elem::ALL.iter().filter(|elem| elem.is_integer() && self.mix.integers));
        elems.extend(self.mix.f64.then_some(Elem::F64));
        *elems.choose(&mut self.random).unwrap()
    }

    fn data(&mut self, elem: Elem, length: usize) -> Tensor {
        let edges = edge_values(elem);
        let rarity = *[2, 10, 1000, 100_000].choose(&mut self.random).unwrap();
        let mut element = |_| match (elem.is_float(), self.random.random_ratio(1, rarity)) {
            (false, true) if self.random.random() => {
                (self.random.random::<i64>() >> self.random.random_range(0..64)).into()
            }
            (_, true) => *edges.choose(&mut self.random).unwrap(),
            (true, false) => Scalar::Float(self.random.random_range(-4.0..4.0)),
            (false, false) => self.random.random_range(-2..3i64).into(),
        };
        Tensor::from_fn(elem, &[length], &mut element).unwrap()
    }

    /// For a load, anything. For a store, distinct elements: one for each row if `store` is true, else for each point.
    fn access(&mut self, store: Option<bool>) -> Access {
        let last = self.extents.len() - 1;
        let mut order: Vec<usize> = (0..=last).rev().collect();
        let is_plain = self.random.random_ratio(3, 4);
        if !is_plain {
            order.shuffle(&mut self.random);
        }
        let (mut strides, mut step, mut offset) = (vec![0; last + 1], 1, self.random.random_range(0..3));
        for axis in order {
            if store.map_or_else(|| self.random.random_ratio(1, 4), |is_uniform| is_uniform && axis == last) {
                continue;
            }
            let stride = if is_plain { step } else { step * *[1, 2, -1].choose(&mut self.random).unwrap() };
            let extent = self.extents[axis].max(1) as i64;
            offset -= stride.min(0) * (extent - 1);
            (strides[axis], step) = (stride, stride.abs() * extent + self.random.random_range(0..2));
        }
        Access {
            attrs: format!("offset = {offset}, strides = {strides:?}"),
            length: step as usize + 20,
            is_uniform: strides[last] == 0,
        }
    }

    fn emit(&mut self, elem: Elem, is_uniform: bool, op: String) -> Value {
        let value = Value { id: self.values.len(), elem, is_uniform };
        writeln!(self.body, "%{} = {op} : {elem}", value.id).unwrap();
        self.values.push(value);
        value
    }

    fn op(&mut self, elem: Elem, name: &str, operands: &[Value], attrs: &str) -> Value {
        let names: Vec<String> = operands.iter().map(|operand| format!("%{}", operand.id)).collect();
        let is_uniform = name == "loop.reduce" || operands.iter().all(|operand| operand.is_uniform);
        self.emit(elem, is_uniform, format!("{name} {} {attrs}", names.join(", ")))
    }

    fn constant(&mut self, elem: Elem, value: i64) -> Value {
        // Text has no integers past those of an `i64`.
        let value = elem.convert(if elem == Elem::U64 { value & i64::MAX } else { value }.into());
        let text = if elem == Elem::Bool { value.is_true().to_string() } else { value.to_string() };
        self.emit(elem, true, format!("prim.constant {{value = {text}}}"))
    }

    fn load(&mut self, data: Tensor, access: &Access) -> Value {
        let elem = data.elem().widened();
        self.inputs.push(data);
        self.emit(
            elem,
            access.is_uniform,
            format!("loop.load %in{} {{{}}}", self.inputs.len() - 1, access.attrs),
        )
    }

    /// A value from the pool, converted if none has the type.
    fn pick(&mut self, elem: Elem) -> Value {
        let fitting: Vec<Value> = self.pool.iter().copied().filter(|value| value.elem == elem).collect();
        let recent = if self.random.random() { fitting.len().saturating_sub(2) } else { 0 };
        fitting[recent..].choose(&mut self.random).copied().unwrap_or_else(|| {
            let other = *self.pool.choose(&mut self.random).unwrap();
            self.op(elem, "prim.cast", &[other], "")
        })
    }

    fn step(&mut self) -> Value {
        let (elem, choice) = (self.elem(), self.random.random_range(0..25));
        if choice < 4 || self.pool.is_empty() {
            let access = self.access(None);
            let data = self.data(elem, access.length);
            return self.load(data, &access);
        }
        let x = *self.pool[self.pool.len().saturating_sub(6)..].choose(&mut self.random).unwrap();
        let mix = self.mix;
        match choice {
            4 => {
                let bits = *[2, 2, 9, 40, 63].choose(&mut self.random).unwrap();
                let value = self.random.random::<i64>() >> (63 - bits);
                self.constant(x.elem, value)
            }
            5 => self.op(elem.widened(), "prim.cast", &[x], ""),
            6 | 7 => {
                let operands = [self.pick(Elem::Bool), x, self.pick(x.elem)];
                self.op(x.elem, "prim.select", &operands, "")
            }
            8 | 9 if !mix.epilogue => self.reduce(x),
            22 | 23 if mix.integers => self.op(elem.widened(), "prim.cast", &[x], ""),
            24 if mix.integers => self.quantize(elem.widened()),
            10 if elem.is_half() => {
                let x = self.pick(Elem::F32);
                self.op(Elem::F32, "loop.round", &[x], &format!("{{to = \"{elem}\"}}"))
            }
            11 if mix.integers => self.position(),
            12 if mix.integers && !mix.epilogue => self.gather(elem),
            10..15 => {
                let is_allowed =
                    |op: &&Unary| mix.functions || x.elem != Elem::F32 || !FUNCTIONS.contains(op);
                let ops = Unary::ALL
                    .iter()
                    .filter(is_allowed)
                    .filter_map(|op| Some((op.kind(), op.result_elem(x.elem)?)));
                let (kind, elem) = *ops.collect::<Vec<_>>().choose(&mut self.random).unwrap();
                self.op(elem, kind.name, &[x], "")
            }
            _ => {
                let is_allowed = |op: &&Binary| match op {
                    Binary::Pow => mix.functions || x.elem != Elem::F32,
                    Binary::Rem => mix.integers,
                    _ => true,
                };
                let ops = Binary::ALL
                    .iter()
                    .filter(is_allowed)
                    .filter_map(|op| Some((op.kind(), op.result_elem(x.elem)?)));
                let (kind, elem) = *ops.collect::<Vec<_>>().choose(&mut self.random).unwrap();
                let mut operands = [x, self.pick(x.elem)];
                operands.shuffle(&mut self.random);
                self.op(elem, kind.name, &operands, "")
            }
        }
    }

    fn position(&mut self) -> Value {
        let access = self.access(None);
        self.emit(Elem::I64, access.is_uniform, format!("loop.index {{{}}}", access.attrs))
    }

    /// Clamps a float between constants, and converts it.
    fn quantize(&mut self, elem: Elem) -> Value {
        let mut x = self.pick(Elem::F32);
        let mut steps = ["prim.max", "prim.min", "prim.round", "prim.floor", "prim.ceil"];
        steps.shuffle(&mut self.random);
        for name in &steps[..4] {
            let mut operands = vec![x];
            if let "prim.max" | "prim.min" = *name {
                let limit = *[0, 2, 255, 1 << 31, 1 << 40].choose(&mut self.random).unwrap();
                operands.push(self.constant(Elem::F32, if *name == "prim.max" { -limit } else { limit }));
                operands.shuffle(&mut self.random);
            }
            x = self.op(Elem::F32, name, &operands, "");
        }
        self.op(elem, "prim.cast", &[x], "")
    }

    fn gather(&mut self, elem: Elem) -> Value {
        let (of_indices, access, size) =
            (self.access(None), self.access(None), self.random.random_range(1..6));
        let index_elem = std::iter::repeat_with(|| self.elem()).find(|elem| elem.is_integer()).unwrap();
        let least = if index_elem.is_unsigned() { 0 } else { -size };
        let mut indices: Vec<Scalar> =
            (0..of_indices.length).map(|_| self.random.random_range(least..size).into()).collect();
        if std::mem::take(&mut self.plants_fault) {
            let (min, max) = index_elem.extremes();
            let wrong = [size.into(), (least - 1).into(), min, max, (1 << 32).into()];
            indices[self.random.random_range(0..of_indices.length - 20)] =
                *wrong.choose(&mut self.random).unwrap();
        }
        let indices = Tensor::from_fn(index_elem, &[indices.len()], |at| indices[at]);
        let index = self.load(indices.unwrap(), &of_indices);
        let index = self.op(Elem::I64, "prim.check_index", &[index], &format!("{{size = {size}}}"));
        let table = self.data(elem, access.length + 3 * size as usize);
        self.inputs.push(table);
        let load = format!(
            "loop.load %in{}, %{} {{{}, index_stride = 3}}",
            self.inputs.len() - 1,
            index.id,
            access.attrs
        );
        self.emit(elem.widened(), access.is_uniform && index.is_uniform, load)
    }

    fn reduce(&mut self, mut x: Value) -> Value {
        let kinds =
            if x.elem == Elem::Bool { &["max", "min"][..] } else { &["max", "min", "sum", "sum", "prod"] };
        let (kind, elem) = (*kinds.choose(&mut self.random).unwrap(), x.elem);
        let hides_order = elem.is_float() && !self.mix.ordered_sums;
        if hides_order && kind == "prod" {
            x = self.op(elem, "prim.sign", &[x], "");
        } else if hides_order && kind == "sum" {
            for (clamp, limit) in [("prim.min", 100), ("prim.max", -100)] {
                let limit = self.constant(elem, limit);
                x = self.op(elem, clamp, &[x, limit], "");
            }
            x = self.op(elem, "prim.round", &[x], "");
        }
        let total = self.op(elem, "loop.reduce", &[x], &format!("{{kind = \"{kind}\"}}"));
        if !hides_order {
            return total;
        }
        // Which of two zeros is the greater depends on the order.
        let zero = self.constant(elem, 0);
        self.op(elem, "prim.add", &[total, zero], "")
    }

    /// A value to store. Some are sums of many, which keeps many alive at once.
    fn stored(&mut self, elem: Elem, must_be_uniform: bool) -> Value {
        let mut value = self.pick(elem);
        if elem == Elem::F32 && self.values.len() < 160 && self.random.random() {
            for term in self.pool.clone().into_iter().rev().filter(|term| term.elem == elem) {
                value = self.op(elem, "prim.add", &[value, term], "");
            }
        }
        if must_be_uniform && !value.is_uniform { self.reduce(value) } else { value }
    }
}
