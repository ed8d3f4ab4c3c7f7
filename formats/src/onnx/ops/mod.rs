//! The operators. Each is one entry in a table, with a function that spells it in `prim` and `nn` ops.

mod activation;
mod attention;
mod contrib;
mod contrib_attention;
mod contrib_quantize;
mod control;
mod convolution;
mod elementwise;
mod fourier;
mod generate;
mod grid;
mod group_query;
mod indexing;
mod layout;
mod linear;
mod loss;
mod norm;
mod pooling;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod rotary;
mod slicing;
mod transposed;
mod trigonometry;
mod windows;

use std::collections::HashMap;
use std::sync::LazyLock;

use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Dim, Elem, Result, Scalar, Shape, Value};

use super::elem_of;
use super::import::{Node, Turn};

/// The versions of ONNX's own operator set whose meanings are known.
pub(super) const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

/// Each topic's title, domain and operators.
const TABLES: &[(&str, &str, &[Operator])] = &[
    ("Arithmetic and logic", "", elementwise::OPERATORS),
    ("Trigonometry", "", trigonometry::OPERATORS),
    ("Activations", "", activation::OPERATORS),
    ("Normalisation", "", norm::OPERATORS),
    ("Attention", "", attention::OPERATORS),
    ("Rotary embedding", "", rotary::OPERATORS),
    ("Products", "", linear::OPERATORS),
    ("Convolution", "", convolution::OPERATORS),
    ("Pooling", "", pooling::OPERATORS),
    ("Resampling", "", resize::OPERATORS),
    ("Sampling on a grid", "", grid::OPERATORS),
    ("Signals", "", fourier::OPERATORS),
    ("Recurrent layers", "", recurrent::OPERATORS),
    ("Losses", "", loss::OPERATORS),
    ("Quantisation", "", quantize::OPERATORS),
    ("Reductions", "", reduce::OPERATORS),
    ("Constants and shapes", "", generate::OPERATORS),
    ("Random numbers", "", random::OPERATORS),
    ("Layout", "", layout::OPERATORS),
    ("Control", "", control::OPERATORS),
    ("Slices", "", slicing::OPERATORS),
    ("Indexing", "", indexing::OPERATORS),
    ("ONNX Runtime's fused operators (`com.microsoft`)", "com.microsoft", contrib::OPERATORS),
    ("ONNX Runtime's quantised operators (`com.microsoft`)", "com.microsoft", contrib_quantize::OPERATORS),
];

pub(super) struct Operator {
    name: &'static str,
    pub build: Build,
    /// The first opset in which it has a meaning that `build` knows.
    since: i64,
    /// For the manual: what is not supported, or is otherwise worth knowing.
    note: &'static str,
    /// Whether an export hands its nodes on without looking into them.
    pub is_only_run: bool,
}

/// By the number of outputs.
pub(super) enum Build {
    One(fn(&mut Node) -> Result<Value>),
    Many(fn(&mut Node) -> Result<Vec<Value>>),
}

/// An operator with one output.
const fn op(name: &'static str, build: fn(&mut Node) -> Result<Value>) -> Operator {
    Operator { name, build: Build::One(build), since: *OPSETS.start(), note: "", is_only_run: false }
}

/// An operator with several outputs.
const fn many(name: &'static str, build: fn(&mut Node) -> Result<Vec<Value>>) -> Operator {
    Operator { name, build: Build::Many(build), since: *OPSETS.start(), note: "", is_only_run: false }
}

impl Operator {
    const fn since(self, since: i64) -> Operator {
        Operator { since, ..self }
    }

    const fn only_run(self) -> Operator {
        Operator { is_only_run: true, ..self }
    }

    const fn note(self, note: &'static str) -> Operator {
        Operator { note, ..self }
    }
}

pub(super) fn find(domain: &str, name: &str, opset: i64) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<(&str, &str), &Operator>> = LazyLock::new(|| {
        let entries = TABLES.iter().flat_map(|&(_, domain, table)| table.iter().map(move |op| (domain, op)));
        entries.map(|(domain, op)| ((domain, op.name), op)).collect()
    });
    // ONNX Runtime's domain has one version, which its tools sometimes do not declare.
    let is_known = |op: &&Operator| match domain {
        "" => (op.since..=*OPSETS.end()).contains(&opset),
        _ => opset <= 1,
    };
    BY_NAME.get(&(domain, name)).copied().filter(is_known)
}

/// The supported operators as Markdown, a section for each topic.
pub fn operator_reference() -> String {
    let mut page = format!(
        "Opsets {} to {} are supported. This list is generated from the importer's table.\n",
        OPSETS.start(),
        OPSETS.end()
    );
    for (title, _, table) in TABLES {
        let mut operators: Vec<_> = table.iter().collect();
        operators.sort_by_key(|op| op.name);
        let names: Vec<_> = operators.iter().map(|op| format!("`{}`", op.name)).collect();
        page += &format!("\n### {title}\n\n{}\n", names.join(", "));
        operators.retain(|op| !op.note.is_empty());
        page += if operators.is_empty() { "" } else { "\n" };
        page.extend(operators.iter().map(|op| format!("- `{}`: {}\n", op.name, op.note)));
    }
    page
}

/// An axis that may count from the end, as a position below `rank`.
pub(super) fn position(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    if !(-rank..rank).contains(&axis) {
        return Err(format!("expected an axis from {} to {}, found {axis}", -rank, rank - 1).into());
    }
    Ok(axis.rem_euclid(rank) as usize)
}

/// Distinct axes, in the order given.
fn positions(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for &axis in axes {
        let at = position(axis, rank)?;
        if positions.contains(&at) {
            return Err(format!("the axes {axes:?} repeat one").into());
        }
        positions.push(at);
    }
    Ok(positions)
}

/// What several operators build.
impl Node<'_, '_> {
    /// Runs `compute` on `x` in f32 if it is a 16-bit float, so that the result is rounded once.
    fn widened(
        &mut self,
        x: Value,
        compute: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let elem = self.elem(x);
        let wide = self.cast(x, elem.widened())?;
        let result = compute(self, wide)?;
        self.cast(result, elem)
    }

    /// The type that the node asks to have its intermediate values in.
    fn stash_type(&self) -> Result<Elem> {
        self.int("stash_type")?.map_or(Ok(Elem::F32), elem_of)
    }

    fn cast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        self.cast(x, self.elem(like))
    }

    /// A constant of rank 0 in the type of `like`.
    fn scalar_like(&mut self, like: Value, value: impl Into<Scalar>) -> Result<Value> {
        self.scalar(self.elem(like), value)
    }

    /// A tensor whose elements are all `value`.
    fn filled(&mut self, elem: Elem, value: impl Into<Scalar>, shape: &[Dim]) -> Result<Value> {
        let element = self.scalar(elem, value)?;
        self.broadcast(element, shape)
    }

    /// A dimension as a value of rank 0.
    fn dim(&mut self, elem: Elem, dim: &Dim) -> Result<Value> {
        let value = self.dims(&[], std::slice::from_ref(dim))?;
        self.cast(value, elem)
    }

    /// `x` times a factor that is often 1.
    fn scaled(&mut self, x: Value, factor: f64) -> Result<Value> {
        if factor == 1.0 {
            return Ok(x);
        }
        let factor = self.scalar_like(x, factor)?;
        self.mul(x, factor)
    }

    /// `x` after steps of arithmetic with constants.
    fn chain(&mut self, x: Value, steps: &[(Binary, f64)]) -> Result<Value> {
        steps.iter().try_fold(x, |x, &(op, constant)| self.binary_scalar(op, x, constant))
    }

    /// `x` after some functions, in turn.
    fn through(&mut self, x: Value, functions: &[Unary]) -> Result<Value> {
        functions.iter().try_fold(x, |x, &function| self.unary(function, x))
    }

    /// The type that an attribute names.
    fn elem_attribute(&self, name: &str, default: Elem) -> Result<Elem> {
        self.int(name)?.filter(|&code| code != 0).map_or(Ok(default), elem_of)
    }

    /// `x` plus an optional input.
    fn biased(&mut self, x: Value, bias: Option<Value>) -> Result<Value> {
        let Some(bias) = bias else { return Ok(x) };
        let bias = self.fitted(bias, &self.shape(x))?;
        self.add(x, bias)
    }

    /// A reshape that has to keep the number of elements.
    pub(super) fn regrouped(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        let ty = self.ty(x);
        let target = ty.with_shape(shape);
        target.check_limits()?;
        let what = format!("the number of elements in {ty}");
        self.expect_equal(&what, &ty.element_count(), &target.element_count())?;
        self.reshape(x, shape)
    }

    /// A vector as a tensor of `rank` axes that extends along `axis`.
    fn along(&mut self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        let mut shape = Shape::from_elem(Dim::ONE, rank - axis);
        shape[0] = self.ty(vector).element_count();
        self.reshape(vector, &shape)
    }

    /// Each element's index along `axis`, in a tensor that broadcasts to `shape`.
    fn coordinate(&mut self, shape: &[Dim], axis: usize) -> Result<Value> {
        let indices = self.iota(&shape[axis])?;
        self.along(indices, axis, shape.len())
    }
}
