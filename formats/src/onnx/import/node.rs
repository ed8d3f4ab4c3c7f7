//! What an operator's definition sees of its node, and how it builds ops.

use std::cell::Cell;

use eggfuse_dialects::prim::{self, Binary, Prim};
use eggfuse_dialects::quant::Format;
use eggfuse_ir::{
    Attrs, Builder, Diagnostic, Dim, Elem, OpKind, Result, Shape, Tensor, Type, Value, show_shape,
};

use super::Importer;
use crate::onnx::ImportError;
use crate::onnx::ops::{Build, Operator, position};
use crate::onnx::proto::{AttributeProto, GraphProto, NodeProto, attribute_type};

/// A file of a few bytes can describe a list of any length, and no operator has a use for one this long.
const MAX_LIST_LENGTH: usize = 1 << 20;

/// A node being imported. An input or an attribute that its operator does not read is an error.
pub(in crate::onnx) struct Node<'n, 'a> {
    pub(super) importer: &'n mut Importer<'a>,
    proto: &'a NodeProto,
    pub opset: i64,
    inputs: Vec<Option<Value>>,
    read_inputs: Vec<Cell<bool>>,
    read_attributes: Vec<Cell<bool>>,
}

impl<'n, 'a> Node<'n, 'a> {
    pub(super) fn new(
        importer: &'n mut Importer<'a>,
        proto: &'a NodeProto,
        opset: i64,
        inputs: Vec<Option<Value>>,
    ) -> Node<'n, 'a> {
        let read_inputs = inputs.iter().map(|input| Cell::new(input.is_none())).collect();
        let read_attributes = vec![Cell::new(false); proto.attribute.len()];
        Node { importer, proto, opset, inputs, read_inputs, read_attributes }
    }

    /// False if an assumption would leave the node opaque.
    pub(in crate::onnx) fn may_guess(&self) -> bool {
        !self.importer.model.is_exact
    }

    pub(in crate::onnx) fn is_for_export(&self) -> bool {
        self.importer.model.is_for_export()
    }

    pub(super) fn build(mut self, operator: &Operator) -> Result<Vec<Value>> {
        let results = match operator.build {
            Build::One(build) => vec![build(&mut self)?],
            Build::Many(build) => build(&mut self)?,
        };
        let unread = |flags: &[Cell<bool>]| flags.iter().position(|read| !read.get());
        if let Some(index) = unread(&self.read_attributes) {
            return Err(Diagnostic::unsupported(format!(
                "unsupported attribute `{}`",
                self.proto.attribute[index].name
            )));
        }
        if let Some(index) = unread(&self.read_inputs) {
            return Err(Diagnostic::unsupported(format!(
                "unsupported input {index} ({:?})",
                self.proto.input[index]
            )));
        }
        match (results.len()..self.output_count()).find(|&index| self.wants(index)) {
            Some(index) => Err(Diagnostic::unsupported(format!(
                "unsupported output {index} ({:?})",
                self.proto.output[index]
            ))),
            None => Ok(results),
        }
    }
}

/// Inputs and outputs.
impl Node<'_, '_> {
    pub(crate) fn optional(&self, index: usize) -> Option<Value> {
        self.read_inputs.get(index)?.set(true);
        self.inputs[index]
    }

    pub(crate) fn input(&self, index: usize) -> Result<Value> {
        self.optional(index).ok_or_else(|| format!("expected input {index}, found none").into())
    }

    /// The first `N` inputs.
    pub(crate) fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        let inputs = (0..N).map(|index| self.input(index)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| inputs[index]))
    }

    /// All the inputs, of which there is at least one.
    pub(crate) fn variadic(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// How an input's integers are packed, if they are narrower than a byte.
    pub(crate) fn format_of_input(&self, index: usize) -> Option<&'static Format> {
        self.importer.narrow.get(self.proto.input.get(index)?).copied()
    }

    /// Notes that the outputs are in `format`, and gives the type that holds them. An export has no such type.
    pub(crate) fn gives_narrow(&mut self, format: &'static Format) -> Result<Elem> {
        if self.is_for_export() {
            return Err(super::narrow::unsupported(format));
        }
        self.importer.narrow.extend(self.proto.output.iter().map(|name| (name.clone(), format)));
        Ok(format.elem())
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    /// Whether the output has a name, even if nothing reads it.
    pub(crate) fn names_output(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    /// Whether anything reads the output.
    pub(crate) fn wants(&self, output: usize) -> bool {
        let scope = self.importer.scopes.last().expect("a graph is open");
        self.proto.output.get(output).is_some_and(|name| scope.needed.contains(&**name))
    }
}

/// Attributes.
impl<'a> Node<'_, 'a> {
    fn attribute(&self, name: &str, kind: i32, expected: &str) -> Result<Option<&'a AttributeProto>> {
        let Some(index) = self.proto.attribute.iter().position(|attribute| attribute.name == name) else {
            return Ok(None);
        };
        self.read_attributes[index].set(true);
        match &self.proto.attribute[index] {
            attribute if attribute.r#type == kind => Ok(Some(attribute)),
            _ => Err(format!("expected the attribute `{name}` to be {expected}").into()),
        }
    }

    /// Accepts attributes that have no bearing on anything eggfuse supports.
    pub(crate) fn accept(&self, names: &[&str]) {
        for (attribute, read) in self.proto.attribute.iter().zip(&self.read_attributes) {
            read.set(read.get() || names.contains(&&*attribute.name));
        }
    }

    pub(crate) fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, attribute_type::INT, "an integer")?.map(AttributeProto::i))
    }

    pub(crate) fn required_int(&self, name: &str) -> Result<i64> {
        self.int(name)?.ok_or_else(|| missing(name))
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub(crate) fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, attribute_type::INTS, "a list of integers")?.map(|list| &list.ints[..]))
    }

    pub(crate) fn float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.attribute(name, attribute_type::FLOAT, "a float")?.map(|attribute| attribute.f().into()))
    }

    pub(crate) fn floats(&self, name: &str) -> Result<Option<Vec<f64>>> {
        let list = self.attribute(name, attribute_type::FLOATS, "a list of floats")?;
        Ok(list.map(|list| list.floats.iter().map(|&x| x.into()).collect()))
    }

    pub(crate) fn string(&self, name: &str) -> Result<Option<String>> {
        let attribute = self.attribute(name, attribute_type::STRING, "a string")?;
        Ok(attribute.map(|attribute| String::from_utf8_lossy(attribute.s()).into()))
    }

    pub(crate) fn strings(&self, name: &str) -> Result<Option<Vec<String>>> {
        let list = self.attribute(name, attribute_type::STRINGS, "a list of strings")?;
        Ok(list.map(|list| list.strings.iter().map(|bytes| String::from_utf8_lossy(bytes).into()).collect()))
    }

    pub(super) fn graph(&self, name: &str) -> Result<&'a GraphProto> {
        let attribute = self.attribute(name, attribute_type::GRAPH, "a graph")?;
        attribute.and_then(|attribute| attribute.g.as_ref()).ok_or_else(|| missing(name))
    }

    /// One of `choices`, of which the first is the default.
    pub(crate) fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(found) = self.string(name)? else { return Ok(choices[0]) };
        let known = choices.iter().copied().find(|&choice| choice == found);
        known.ok_or_else(|| format!("expected `{name}` to be one of {choices:?}, found {found:?}").into())
    }

    /// A tensor attribute as a constant or a weight.
    pub(crate) fn stored(&mut self, name: &str) -> Result<Option<Value>> {
        let attribute = self.attribute(name, attribute_type::TENSOR, "a tensor")?;
        let tensor = attribute.and_then(|attribute| attribute.t.as_ref());
        let name = self.proto.output.first().map_or("", String::as_str);
        tensor.map(|tensor| self.importer.stored(tensor, name)).transpose()
    }

    /// The results of the graph attribute that `condition` picks: the first if it holds.
    pub(crate) fn branch(&mut self, condition: Value, names: [&str; 2]) -> Result<Vec<Value>> {
        let [first, second] = names.map(|name| self.graph(name));
        self.importer.branch(condition, [first?, second?])
    }

    /// The attribute `axis` as a position in `x`.
    pub(crate) fn axis(&self, x: Value, default: i64) -> Result<usize> {
        position(self.int("axis")?.unwrap_or(default), self.rank(x))
    }
}

/// Values that must be known at import.
impl Node<'_, '_> {
    /// The elements. If they depend on the inputs, the error asks for those.
    pub(crate) fn tensor_of(&mut self, value: Value) -> Result<Tensor> {
        self.importer.demand(value)
    }

    /// As [`Node::tensor_of`], for a list of sizes, axes or scales.
    pub(crate) fn list_of(&mut self, value: Value) -> Result<Tensor> {
        let ty = self.ty(value);
        if ty.element_count().as_usize() > Some(MAX_LIST_LENGTH) {
            return Err(format!("expected a list of at most {MAX_LIST_LENGTH} numbers, found {ty}").into());
        }
        self.tensor_of(value)
    }

    /// The elements, if they are whole numbers that are known without more being asked of the caller.
    pub(crate) fn known_dims(&mut self, value: Value) -> Option<Vec<Dim>> {
        Some(self.importer.known(value)?.dims()?.iter().map(|dim| self.importer.simplified(dim)).collect())
    }

    /// A list of sizes. Those that depend on values are found during the run, where they can be.
    pub(crate) fn dims_of(&mut self, value: Value) -> Result<Vec<Dim>> {
        if self.known_dims(value).is_none() {
            self.importer.find_sizes(value)?;
        }
        self.dims_ahead(value)
    }

    /// A list that does not wait for the run.
    fn dims_ahead(&mut self, value: Value) -> Result<Vec<Dim>> {
        if self.known_dims(value).is_none() {
            self.list_of(value)?;
        }
        self.known_dims(value).ok_or_else(|| format!("expected whole numbers in {}", self.ty(value)).into())
    }

    pub(crate) fn dim_of(&mut self, value: Value) -> Result<Dim> {
        match &self.dims_of(value)?[..] {
            [dim] => Ok(dim.clone()),
            _ => Err(format!("expected one integer, found {}", self.ty(value)).into()),
        }
    }

    /// The number in `value` as a size that the run finds, if it may differ between calls and the run can.
    pub(crate) fn found_size(&mut self, value: Value) -> Result<Option<Dim>> {
        self.importer.found_size(value, "size")
    }

    /// One integer that cannot be symbolic, such as an axis.
    pub(crate) fn int_of(&mut self, value: Value) -> Result<i64> {
        self.dims_ahead(value)?;
        self.dim_of(value).and_then(|dim| self.fixed(&dim))
    }

    /// The row-major positions of the true elements.
    pub(crate) fn positions_of(&mut self, flags: Value) -> Result<Value> {
        let count = self.count(flags)?;
        let size = self.importer.found_size(count, "found")?.map_or_else(|| self.dim_of(count), Ok)?;
        self.nonzero(flags, &size)
    }

    /// A list that older opsets give as an attribute and newer ones as an input.
    pub(crate) fn dim_list(&mut self, attribute: &str, input: usize) -> Result<Option<Vec<Dim>>> {
        match self.ints(attribute)? {
            Some(list) => Ok(Some(list.iter().map(|&n| n.into()).collect())),
            None => self.optional(input).map(|value| self.dims_of(value)).transpose(),
        }
    }

    /// As [`Node::dim_list`], for a list that cannot be symbolic.
    pub(crate) fn int_list(&mut self, attribute: &str, input: usize) -> Result<Option<Vec<i64>>> {
        self.optional(input).map(|list| self.dims_ahead(list)).transpose()?;
        let Some(dims) = self.dim_list(attribute, input)? else { return Ok(None) };
        dims.iter().map(|dim| self.fixed(dim)).collect::<Result<_>>().map(Some)
    }

    /// Runtimes differ on the shape of this node's result, so an export hands it on with none declared.
    pub(crate) fn dispute_shape(&mut self) -> Result<()> {
        if self.is_for_export() { Err(self.importer.needs(ImportError::NeedsShapes)) } else { Ok(()) }
    }

    /// A dimension that cannot be symbolic.
    pub(crate) fn fixed(&mut self, dim: &Dim) -> Result<i64> {
        dim.as_constant().ok_or_else(|| self.importer.needs(ImportError::NeedsShapes))
    }
}

/// Types, and assumptions about dimensions.
impl Node<'_, '_> {
    pub(crate) fn ty(&self, value: Value) -> Type {
        self.importer.b.ty(value)
    }

    pub(crate) fn elem(&self, value: Value) -> Elem {
        self.importer.b.elem(value)
    }

    pub(crate) fn shape(&self, value: Value) -> Shape {
        self.importer.b.shape(value)
    }

    pub(crate) fn rank(&self, value: Value) -> usize {
        self.importer.b.rank(value)
    }

    /// The shape of a value that must have rank `N`.
    pub(crate) fn shape_of<const N: usize>(&self, what: &str, value: Value) -> Result<[Dim; N]> {
        let shape = self.shape(value).to_vec().try_into();
        shape.map_err(|_| format!("expected {what} to have rank {N}, found {}", self.ty(value)).into())
    }

    /// Whether `a <= b` is possible. If it is, it holds from here on.
    pub(crate) fn assume_at_most(&mut self, a: &Dim, b: &Dim) -> bool {
        self.importer.assume_at_most(a, b)
    }

    pub(crate) fn expect_at_most(&mut self, what: &str, found: &Dim, most: &Dim) -> Result<()> {
        if self.assume_at_most(found, most) {
            return Ok(());
        }
        Err(format!("expected {what} to be at most {most}, found {found}").into())
    }

    pub(crate) fn expect_size(&mut self, what: &str, found: &Dim) -> Result<()> {
        if self.assume_at_most(&Dim::ZERO, found) {
            return Ok(());
        }
        Err(format!("expected {what} to be 0 or more, found {found}").into())
    }

    /// The one spelling of both sizes.
    pub(crate) fn expect_equal(&mut self, what: &str, found: &Dim, expected: &Dim) -> Result<Dim> {
        match self.importer.assume_equal(expected, found) {
            Some(size) => Ok(size),
            None => Err(format!("expected {what} to be {expected}, found {found}").into()),
        }
    }

    /// `x`, which must have this shape, spelled with it.
    pub(crate) fn expect_shape(&mut self, what: &str, x: Value, expected: &[Dim]) -> Result<Value> {
        let found = self.shape(x);
        if found.len() != expected.len()
            || found.iter().zip(expected).any(|(a, b)| self.importer.assume_equal(b, a).is_none())
        {
            let (expected, found) = (show_shape(expected), show_shape(&found));
            return Err(format!("expected {what} to be {expected}, found {found}").into());
        }
        self.reshape(x, expected)
    }

    pub(crate) fn broadcast_shape(&mut self, shapes: &[&[Dim]]) -> Result<Shape> {
        self.importer.broadcast_shape(shapes)
    }

    /// `x`, which must broadcast to `shape`, with its sizes spelled as they are there.
    pub(crate) fn fitted(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        let mut own = self.shape(x);
        if own.len() > shape.len() {
            return Err(format!("expected {} to broadcast to {}", self.ty(x), show_shape(shape)).into());
        }
        for (size, other) in own.iter_mut().rev().zip(shape.iter().rev()).filter(|(size, _)| **size != 1) {
            size.clone_from(other);
        }
        self.expect_shape("an operand's shape", x, &own)
    }

    pub(crate) fn op(&mut self, kind: OpKind, operands: &[Value], attrs: Attrs) -> Result<Value> {
        self.importer.b.op(kind, operands, attrs).map_err(|error| {
            // The node itself may have found two sizes to be equal, which its operands still spell apart.
            let mut dims = operands.iter().flat_map(|&x| self.shape(x));
            let is_stale = dims.any(|dim| self.importer.simplified(&dim) != dim);
            if is_stale { self.importer.needs(ImportError::NeedsShapes) } else { error }
        })
    }

    /// The two sides of a product, with the sizes that have to agree spelled alike.
    pub(crate) fn matrices(&mut self, a: Value, b: Value) -> Result<[Value; 2]> {
        let (a_shape, b_shape) = (self.shape(a), self.shape(b));
        let ([a_batch @ .., rows, a_depth], [b_batch @ .., b_depth, columns]) = (&a_shape[..], &b_shape[..])
        else {
            return Ok([a, b]);
        };
        let what = format!("the inner size of {}", show_shape(&a_shape));
        let depth = self.expect_equal(&what, a_depth, b_depth)?;
        let batch = self.broadcast_shape(&[a_batch, b_batch])?;
        let a = self.fitted(a, &[&batch[..], &[rows.clone(), depth.clone()]].concat())?;
        let b = self.fitted(b, &[&batch[..], &[depth, columns.clone()]].concat())?;
        Ok([a, b])
    }

    /// An op whose operands broadcast against each other.
    pub(crate) fn broadcasting(&mut self, kind: OpKind, operands: &[Value]) -> Result<Value> {
        let shapes: Vec<Shape> = operands.iter().map(|&x| self.shape(x)).collect();
        let shape = self.broadcast_shape(&shapes.iter().map(|shape| &shape[..]).collect::<Vec<_>>())?;
        let operands = operands.iter().map(|&x| self.fitted(x, &shape)).collect::<Result<Vec<_>>>()?;
        self.op(kind, &operands, Attrs::default())
    }
}

/// As for any builder, but sizes that have to agree are assumed to.
impl<'a> Prim<'a> for Node<'_, 'a> {
    fn builder(&mut self) -> &mut Builder<'a> {
        &mut self.importer.b
    }

    fn binary(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        self.broadcasting(op.kind(), &[a, b])
    }

    fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        self.broadcasting(&prim::SELECT, &[condition, a, b])
    }

    fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let [a, b] = self.matrices(a, b)?;
        self.builder().matmul(a, b)
    }

    fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let first = self.ty(parts[0]);
        let respell = |&part: &Value| match self.shape(part).get(axis) {
            Some(size) if axis < first.rank() => {
                self.expect_shape("a part's shape", part, first.with_dim(axis, size).shape())
            }
            _ => Ok(part),
        };
        let parts = parts.iter().map(respell).collect::<Result<Vec<_>>>()?;
        self.builder().concat(&parts, axis)
    }
}

fn missing(attribute: &str) -> Diagnostic {
    format!("expected the attribute `{attribute}`").into()
}
