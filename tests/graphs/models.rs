//! An ONNX model from a seed, made of what leads an import to guess. What it declares about shapes is often a lie.
//!
//! It is built around one set of input shapes, on which it is valid. The calls are on that set and on others near it.

use eggfuse_formats::onnx::proto::{ModelProto, NodeProto, TensorProto};
use eggfuse_formats::onnx::{Model, Specialization};
use eggfuse_ir::{Elem, Function, Tensor};
use prost::Message;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::model_moves::MOVES;
use crate::export::protos::{graph, integers, model, node, port, with_ints};

const CALLS: usize = 8;
const MOST_ELEMENTS: usize = 2000;
/// On both sides of every bound that a move has.
const SIZES: [usize; 8] = [0, 1, 1, 2, 2, 3, 4, 9];

/// A value of f32, and its shape in the call that the model is built around.
#[derive(Clone)]
pub(super) struct Named {
    pub name: String,
    pub shape: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Draft {
    pub random: SmallRng,
    pub opset: i64,
    proto: ModelProto,
    /// For each input, the size of each axis and whether it may vary.
    inputs: Vec<Vec<(usize, bool)>>,
    names: usize,
}

/// The model, and the inputs of some calls, not all of which it takes.
pub(super) fn model_and_calls(seed: u64) -> (ModelProto, Vec<Vec<Tensor>>) {
    let mut random = SmallRng::seed_from_u64(seed);
    let opset = *[11, 13, 18, 18].choose(&mut random).unwrap();
    let mut proto = model(opset, graph(&[], Vec::new(), &[]), Vec::new());
    proto.opset_import.truncate(1);
    let mut draft = Draft { random, opset, proto, inputs: Vec::new(), names: 0 };
    let shape: Vec<usize> = (0..draft.pick(&[2, 3, 3, 4])).map(|_| draft.size()).collect();
    let mut values = vec![Named { name: draft.input(&shape), shape }];
    let length = draft.random.random_range(2..8);
    while values.len() < length {
        let x = if draft.chance(0.8) { values[values.len() - 1].clone() } else { draft.pick(&values) };
        let before = draft.clone();
        match draft.pick(MOVES)(&mut draft, &x).and_then(|name| draft.measured(name)) {
            Some(value) => values.push(value),
            None => draft = Draft { random: draft.random, ..before },
        }
    }
    for (index, value) in values.iter().enumerate().skip(1) {
        let declared = port(&format!("{} f32{}", value.name, draft.declared(&value.shape).concat()));
        if index + 1 == length || draft.chance(0.2) {
            draft.proto.graph.as_mut().unwrap().output.push(declared);
        } else if draft.chance(0.6) {
            draft.proto.graph.as_mut().unwrap().value_info.push(declared);
        }
    }
    let calls = (0..CALLS).map(|index| draft.call(index)).collect();
    (draft.proto, calls)
}

/// The model for just these inputs, which leaves nothing to guess; `None` if it does not take them.
pub(super) fn specialised(proto: &ModelProto, inputs: &[Tensor]) -> Option<Function> {
    let model = Model::from_bytes(proto.encode_to_vec()).unwrap();
    let values = model.inputs().iter().map(|port| port.name.clone()).zip(inputs.iter().cloned()).collect();
    model.import(&Specialization { values, ..Specialization::default() }).ok()?.functions.pop()
}

impl Draft {
    pub(super) fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    pub(super) fn size(&mut self) -> usize {
        self.pick(&[1, 2, 2, 3, 3, 4, 4, 5])
    }

    pub(super) fn axis(&mut self, x: &Named) -> Option<usize> {
        (!x.shape.is_empty()).then(|| self.random.random_range(0..x.shape.len()))
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    /// For each axis, after a space: its size, a name for that size, a name for any size, or a name of its own.
    fn declared(&mut self, shape: &[usize]) -> Vec<String> {
        let word = |size: &usize| match self.random.random_range(0..10) {
            0..3 => format!(" {size}"),
            3..7 => format!(" was{size}"),
            7..9 => " shared".into(),
            _ => format!(" {}", self.name()),
        };
        shape.iter().map(word).collect()
    }

    pub(super) fn input(&mut self, shape: &[usize]) -> String {
        let (name, words) = (self.name(), self.declared(shape));
        self.inputs.push(
            shape.iter().zip(&words).map(|(&size, word)| (size, *word != format!(" {size}"))).collect(),
        );
        self.proto.graph.as_mut().unwrap().input.push(port(&format!("{name} f32{}", words.concat())));
        name
    }

    fn stored(&mut self, tensor: TensorProto) -> String {
        let name = self.name();
        self.proto.graph.as_mut().unwrap().initializer.push(TensorProto { name: name.clone(), ..tensor });
        name
    }

    pub(super) fn integers(&mut self, values: &[i64]) -> String {
        self.stored(integers("", values))
    }

    pub(super) fn number(&mut self, value: f32) -> String {
        self.stored(TensorProto::new("", Elem::F32, &[], value.to_le_bytes().to_vec().into()))
    }

    /// An input or an initialiser.
    pub(super) fn operand(&mut self, shape: &[usize]) -> String {
        if self.chance(0.6) || shape.iter().product::<usize>() > 64 {
            return self.input(shape);
        }
        let tensor = self.tensor(shape);
        self.stored(TensorProto::new("", Elem::F32, shape, tensor.data().clone()))
    }

    /// From `"Operator a b"`. It is not in the graph yet.
    pub(super) fn node(&mut self, call: &str) -> NodeProto {
        node(&format!("{} = {call}", self.name()))
    }

    /// An operator whose `axes` became an input in opset `since`.
    pub(super) fn with_axes(&mut self, call: &str, since: i64, axes: &[i64]) -> NodeProto {
        if self.opset < since {
            return with_ints(self.node(call), "axes", axes);
        }
        let axes = self.integers(axes);
        self.node(&format!("{call} {axes}"))
    }

    /// Adds the node that `make` gives, and gives its output.
    pub(super) fn add_with(&mut self, make: impl FnOnce(&mut Draft) -> NodeProto) -> String {
        let node = make(self);
        let name = node.output[0].clone();
        self.proto.graph.as_mut().unwrap().node.push(node);
        name
    }

    pub(super) fn add(&mut self, call: &str) -> String {
        self.add_with(|draft| draft.node(call))
    }

    /// `None` if the value cannot be computed, or is large.
    fn measured(&mut self, name: String) -> Option<Named> {
        let mut proto = self.proto.clone();
        proto.graph.as_mut().unwrap().output.push(port(&format!("{name} f32")));
        let function = specialised(&proto, &self.call(0))?;
        let shape = function.ty(function.body().yields[0]).static_sizes()?.to_vec();
        (shape.len() <= 5 && shape.iter().product::<usize>() <= MOST_ELEMENTS)
            .then_some(Named { name, shape })
    }

    /// The first has the shapes that the model is built around. Then in turn, all axes of one size get another, or
    /// one axis does.
    fn call(&mut self, index: usize) -> Vec<Tensor> {
        let mut inputs = self.inputs.clone();
        let mut free: Vec<&mut usize> =
            inputs.iter_mut().flatten().filter(|axis| axis.1).map(|axis| &mut axis.0).collect();
        if index > 0 && !free.is_empty() {
            let (chosen, new) = (self.random.random_range(0..free.len()), self.pick(&SIZES));
            let old = *free[chosen];
            for (at, size) in free.iter_mut().enumerate() {
                if at == chosen || (index % 2 == 1 && **size == old) {
                    **size = new;
                }
            }
        }
        inputs.iter().map(|axes| self.tensor(&Vec::from_iter(axes.iter().map(|axis| axis.0)))).collect()
    }

    fn tensor(&mut self, shape: &[usize]) -> Tensor {
        Tensor::from_fn(Elem::F32, shape, |_| self.random.random_range(-2.0..2.0)).unwrap()
    }
}
