//! Seeded random loop nests, as IR text.
//!
//! Sums and products only see small whole numbers, so that their order cannot matter and every engine must
//! give the same bits.

use std::fmt::Write;

use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::{Elem, Scalar, Tensor};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mix {
    /// Every type, with indices and gathers; each op is exact or correctly rounded.
    AllTypes,
    /// The same ops on the types that the JIT takes.
    Floats,
    /// Those types with the elementary functions too, which only the native engines round alike.
    Functions,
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
}

const FUNCTIONS: [Unary; 7] = {
    use Unary::*;
    [Exp, Log, Erf, Tanh, Sigmoid, Sin, Cos]
};

pub(crate) fn case(seed: u64, mix: Mix) -> Case {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut extents: Vec<usize> = (0..random.random_range(0..4)).map(|_| random.random_range(1..5)).collect();
    extents.push(match random.random_range(0..10) {
        0..2 => random.random_range(0..5),
        2 if extents.len() < 2 => random.random_range(500..1400),
        _ => random.random_range(5..150),
    });
    if extents.iter().product::<usize>() < 40 && extents.len() > 1 {
        extents[0] = random.random_range(0..200);
    }
    let (body, values, pool, inputs) = Default::default();
    Generator { random, mix, extents, body, values, pool, inputs }.case()
}

impl Generator {
    fn case(mut self) -> Case {
        let mut outputs = Vec::new();
        for index in 0..self.random.random_range(1..5) {
            let (elem, is_uniform) = (self.elem(), self.random.random_ratio(1, 5));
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
            "func.func @main({}) -> ({}) {{\n{}\nloop.nest {{extents = {:?}{}}} {{\n{}{stores}}}\nreturn {}\n}}",
            list(&self.inputs, ", ", |index, ty| format!("%in{index}: {ty}")),
            list(&outputs, ", ", |_, ty| ty),
            list(&outputs, "\n", |index, ty| format!("%out{index} = loop.output : {ty}")),
            self.extents,
            ["", ", tile = 1", ", tile = 200", ", tile = 4096"].choose(&mut self.random).unwrap(),
            self.body,
            list(&outputs, ", ", |index, _| format!("%out{index}")),
        );
        Case { text, inputs: self.inputs, outputs }
    }

    fn elem(&mut self) -> Elem {
        let floats = [Elem::F32, Elem::F32, Elem::F32, Elem::F32, Elem::F16, Elem::Bf16, Elem::Bool];
        *if self.mix == Mix::AllTypes { &Elem::ALL[..] } else { &floats }.choose(&mut self.random).unwrap()
    }

    fn data(&mut self, elem: Elem, length: usize) -> Tensor {
        let special = [0.0, -0.0, 0.5, 1e-40, 7e4, -3e38, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        let rarity = *[10, 1000].choose(&mut self.random).unwrap();
        let mut element = |_| match (elem.is_float(), self.random.random_ratio(1, rarity)) {
            (true, true) => Scalar::Float(*special.choose(&mut self.random).unwrap()),
            (true, false) => Scalar::Float(self.random.random_range(-4.0..4.0)),
            (false, true) => self.random.random::<i64>().into(),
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
        let value = elem.convert(value.into());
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
        let (elem, choice) = (self.elem(), self.random.random_range(0..22));
        if choice < 4 || self.pool.is_empty() {
            let access = self.access(None);
            let data = self.data(elem, access.length);
            return self.load(data, &access);
        }
        let x = *self.pool[self.pool.len().saturating_sub(6)..].choose(&mut self.random).unwrap();
        let mix = self.mix;
        match choice {
            4 => {
                let value = self.random.random_range(0..4);
                self.constant(x.elem, value)
            }
            5 => self.op(elem.widened(), "prim.cast", &[x], ""),
            6 | 7 => {
                let operands = [self.pick(Elem::Bool), x, self.pick(x.elem)];
                self.op(x.elem, "prim.select", &operands, "")
            }
            8 | 9 => self.reduce(x),
            10 if elem.is_half() => {
                let x = self.pick(Elem::F32);
                self.op(Elem::F32, "loop.round", &[x], &format!("{{to = \"{elem}\"}}"))
            }
            11 if mix == Mix::AllTypes => {
                let access = self.access(None);
                self.emit(Elem::I64, access.is_uniform, format!("loop.index {{{}}}", access.attrs))
            }
            12 if mix == Mix::AllTypes => self.gather(elem),
            10..15 => {
                let is_allowed =
                    |op: &&Unary| mix == Mix::Functions || x.elem != Elem::F32 || !FUNCTIONS.contains(op);
                let ops = Unary::ALL
                    .iter()
                    .filter(is_allowed)
                    .filter_map(|op| Some((op.kind(), op.result_elem(x.elem)?)));
                let (kind, elem) = *ops.collect::<Vec<_>>().choose(&mut self.random).unwrap();
                self.op(elem, kind.name, &[x], "")
            }
            _ => {
                let is_allowed = |op: &&Binary| match op {
                    Binary::Pow => mix == Mix::Functions || x.elem != Elem::F32,
                    Binary::Rem => mix == Mix::AllTypes,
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

    fn gather(&mut self, elem: Elem) -> Value {
        let (of_indices, access, size) =
            (self.access(None), self.access(None), self.random.random_range(1..6));
        let index_elem = *[Elem::I64, Elem::I32].choose(&mut self.random).unwrap();
        let indices =
            Tensor::from_fn(index_elem, &[of_indices.length], &mut |_| self.random.random_range(-size..size));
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
        if elem.is_float() && kind == "prod" {
            x = self.op(elem, "prim.sign", &[x], "");
        } else if elem.is_float() && kind == "sum" {
            for (clamp, limit) in [("prim.min", 100), ("prim.max", -100)] {
                let limit = self.constant(elem, limit);
                x = self.op(elem, clamp, &[x, limit], "");
            }
            x = self.op(elem, "prim.round", &[x], "");
        }
        let total = self.op(elem, "loop.reduce", &[x], &format!("{{kind = \"{kind}\"}}"));
        if !elem.is_float() {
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
