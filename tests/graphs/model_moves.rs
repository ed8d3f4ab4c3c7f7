//! The ways to make a new value in an ONNX model: those that an import has to guess at, and those that fuse.

use eggfuse_formats::onnx::data_type_of;
use eggfuse_formats::onnx::proto::NodeProto;
use eggfuse_ir::Elem;
use rand::seq::SliceRandom;

use super::models::{Draft, Named};
use crate::export::protos::{branch, with_int, with_ints};

type Move = fn(&mut Draft, &Named) -> Option<String>;

pub(super) const MOVES: &[Move] = &[
    broadcast,
    matmul,
    past,
    slice,
    slice_to_a_size,
    slice_to_a_root,
    slice_to_a_root,
    squeeze,
    branch_on_a_size,
    branch_on_a_value,
    reshape,
    transpose,
    difference_of_sizes,
    pool,
    silu,
    gelu,
    norm,
    norm,
    softmax,
    attention,
    attention,
];

fn cast(d: &mut Draft, x: &str, to: Elem) -> String {
    d.add_with(|d| with_int(d.node(&format!("Cast {x}")), "to", data_type_of(to).into()))
}

/// As a vector of one element.
fn size_of(d: &mut Draft, x: &str, axis: usize) -> String {
    let (shape, axis) = (d.add(&format!("Shape {x}")), d.integers(&[axis as i64]));
    d.add(&format!("Gather {shape} {axis}"))
}

fn with_size(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

/// An operand that broadcasts to `shape`.
fn partner(d: &mut Draft, shape: &[usize]) -> String {
    let first = d.pick(&[0, 0, shape.len() / 2]);
    let shape: Vec<usize> = shape[first..].iter().map(|&size| if d.chance(0.2) { 1 } else { size }).collect();
    d.operand(&shape)
}

fn broadcast(d: &mut Draft, x: &Named) -> Option<String> {
    let (other, op) = (partner(d, &x.shape), d.pick(&["Add", "Mul"]));
    Some(d.add(&format!("{op} {} {other}", x.name)))
}

fn matmul(d: &mut Draft, x: &Named) -> Option<String> {
    let shape = [*x.shape.last()?, d.size()];
    let matrix = d.operand(&shape);
    Some(d.add(&format!("MatMul {} {matrix}", x.name)))
}

fn past(d: &mut Draft, x: &Named) -> Option<String> {
    let (axis, length) = (d.axis(x)?, d.pick(&[0, 1, 3]));
    let past = d.input(&with_size(&x.shape, axis, length));
    Some(d.add_with(|d| with_int(d.node(&format!("Concat {past} {}", x.name)), "axis", axis as i64)))
}

fn slice(d: &mut Draft, x: &Named) -> Option<String> {
    let axis = d.axis(x)? as i64;
    let (start, end) =
        d.pick(&[(0, 1), (0, 2), (0, 3), (1, i64::MAX), (-1, i64::MAX), (-2, i64::MAX), (1, -1)]);
    let bounds = [start, end, axis].map(|bound| d.integers(&[bound])).join(" ");
    Some(d.add(&format!("Slice {} {bounds}", x.name)))
}

fn first(d: &mut Draft, x: &Named, axis: usize, count: &str) -> String {
    let (zero, axis) = (d.integers(&[0]), d.integers(&[axis as i64]));
    d.add(&format!("Slice {} {zero} {count} {axis}", x.name))
}

fn slice_to_a_size(d: &mut Draft, x: &Named) -> Option<String> {
    let (axis, length) = (d.axis(x)?, d.size());
    let other = d.input(&[length]);
    let count = size_of(d, &other, 0);
    Some(first(d, x, axis, &count))
}

/// No import can spell this size, so it is left with what the model declares.
fn slice_to_a_root(d: &mut Draft, x: &Named) -> Option<String> {
    let axis = d.axis(x)?;
    let size = size_of(d, &x.name, axis);
    let real = cast(d, &size, Elem::F32);
    let root = d.add(&format!("Sqrt {real}"));
    let count = cast(d, &root, Elem::I64);
    Some(first(d, x, axis, &count))
}

fn squeeze(d: &mut Draft, x: &Named) -> Option<String> {
    Some(d.add(&format!("Squeeze {}", x.name)))
}

fn branch_on_a_size(d: &mut Draft, x: &Named) -> Option<String> {
    let (axis, squeezes) = (d.axis(x)?, d.chance(0.5));
    let (size, bound) = (size_of(d, &x.name, axis), d.integers(&[if squeezes { 1 } else { 3 }]));
    let condition = d.add(&format!("{} {size} {bound}", if squeezes { "Equal" } else { "Less" }));
    let then = match squeezes {
        true => d.with_axes(&format!("Squeeze {}", x.name), 13, &[axis as i64]),
        false => with_int(d.node(&format!("Concat {0} {0}", x.name)), "axis", axis as i64),
    };
    Some(choice(d, &condition, then, x))
}

/// One branch needs an axis not to be empty.
fn branch_on_a_value(d: &mut Draft, x: &Named) -> Option<String> {
    let (axis, flag, zero) = (d.axis(x)?, d.input(&[]), d.number(0.0));
    let (condition, last) = (d.add(&format!("Less {flag} {zero}")), d.integers(&[-1]));
    let then = with_int(d.node(&format!("Gather {} {last}", x.name)), "axis", axis as i64);
    Some(choice(d, &condition, then, x))
}

fn choice(d: &mut Draft, condition: &str, then: NodeProto, x: &Named) -> String {
    let arms = [vec![then], vec![d.node(&format!("Neg {}", x.name))]];
    d.add_with(|d| branch(&format!("{} = If {condition}", d.node("If").output[0]), arms))
}

/// To one of its own sizes, or to that of another input, and what is left.
fn reshape(d: &mut Draft, x: &Named) -> Option<String> {
    let axis = d.axis(x)?;
    let source = if d.chance(0.5) { x.name.clone() } else { d.input(&x.shape) };
    let (size, rest) = (size_of(d, &source, axis), d.pick(&[&[-1][..], &[-1, 2]]));
    let rest = d.integers(rest);
    let target = d.add_with(|d| with_int(d.node(&format!("Concat {size} {rest}")), "axis", 0));
    Some(d.add(&format!("Reshape {} {target}", x.name)))
}

fn transposed(d: &mut Draft, x: &str, perm: &[i64]) -> String {
    d.add_with(|d| with_ints(d.node(&format!("Transpose {x}")), "perm", perm))
}

fn transpose(d: &mut Draft, x: &Named) -> Option<String> {
    d.axis(x)?;
    let mut perm = Vec::from_iter(0..x.shape.len() as i64);
    perm.shuffle(&mut d.random);
    Some(transposed(d, &x.name, &perm))
}

fn difference_of_sizes(d: &mut Draft, x: &Named) -> Option<String> {
    let axis = d.axis(x)?;
    let other = d.input(&x.shape[axis..=axis]);
    let (total, new) = (size_of(d, &other, 0), size_of(d, &x.name, axis));
    let past = d.add(&format!("Sub {total} {new}"));
    let offset = cast(d, &past, Elem::F32);
    Some(d.add(&format!("Add {} {offset}", x.name)))
}

fn pool(d: &mut Draft, x: &Named) -> Option<String> {
    let window = vec![2; x.shape.len().checked_sub(2).filter(|rank| (1..=2).contains(rank))?];
    Some(d.add_with(|d| with_ints(d.node(&format!("MaxPool {}", x.name)), "kernel_shape", &window)))
}

fn silu(d: &mut Draft, x: &Named) -> Option<String> {
    let gate = d.add(&format!("Sigmoid {}", x.name));
    Some(d.add(&format!("Mul {} {gate}", x.name)))
}

fn with_number(d: &mut Draft, call: &str, number: f32) -> String {
    let number = d.number(number);
    d.add(&format!("{call} {number}"))
}

fn gelu(d: &mut Draft, x: &Named) -> Option<String> {
    let scaled = with_number(d, &format!("Div {}", x.name), std::f32::consts::SQRT_2);
    let erf = d.add(&format!("Erf {scaled}"));
    let gate = with_number(d, &format!("Add {erf}"), 1.0);
    let doubled = d.add(&format!("Mul {} {gate}", x.name));
    Some(with_number(d, &format!("Mul {doubled}"), 0.5))
}

fn norm(d: &mut Draft, x: &Named) -> Option<String> {
    let scale = d.operand(&[*x.shape.last()?]);
    if d.opset >= 17 && d.chance(0.3) {
        return Some(d.add(&format!("LayerNormalization {} {scale}", x.name)));
    }
    let mean = |d: &mut Draft, x: &str| d.add_with(|d| d.with_axes(&format!("ReduceMean {x}"), 18, &[-1]));
    let mut centred = x.name.clone();
    if d.chance(0.5) {
        let centre = mean(d, &centred);
        centred = d.add(&format!("Sub {centred} {centre}"));
    }
    let squares = d.add(&format!("Mul {centred} {centred}"));
    let variance = mean(d, &squares);
    let variance = with_number(d, &format!("Add {variance}"), 0.01);
    let deviation = d.add(&format!("Sqrt {variance}"));
    let normal = d.add(&format!("Div {centred} {deviation}"));
    Some(d.add(&format!("Mul {normal} {scale}")))
}

fn softmax(d: &mut Draft, x: &Named) -> Option<String> {
    let axis = d.axis(x)? as i64;
    Some(d.add_with(|d| with_int(d.node(&format!("Softmax {}", x.name)), "axis", axis)))
}

fn attention(d: &mut Draft, x: &Named) -> Option<String> {
    let tokens = x.shape.len().checked_sub(2)?;
    let length = if d.chance(0.5) { x.shape[tokens] } else { d.size() };
    let is_self = length == x.shape[tokens] && d.chance(0.5);
    let [k, v] = [(); 2]
        .map(|()| if is_self { x.name.clone() } else { d.input(&with_size(&x.shape, tokens, length)) });
    let mut perm = Vec::from_iter(0..x.shape.len() as i64);
    perm.swap(tokens, tokens + 1);
    let keys = transposed(d, &k, &perm);
    let products = d.add(&format!("MatMul {} {keys}", x.name));
    let mut scores = with_number(d, &format!("Mul {products}"), 0.5);
    if d.chance(0.6) {
        let mask = partner(d, &with_size(&x.shape, tokens + 1, length));
        scores = d.add(&format!("Add {scores} {mask}"));
    }
    let weights = d.add_with(|d| with_int(d.node(&format!("Softmax {scores}")), "axis", -1));
    Some(d.add(&format!("MatMul {weights} {v}")))
}
