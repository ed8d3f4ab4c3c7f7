//! Nodes that are kept as they are: unknown operators, and what follows them with no known shape.

use bytes::Bytes;
use eggfuse_dialects::prim;
use eggfuse_ir::{Attr, Attrs, Cause, Diagnostic, Dim, Function, Result, Shape, Type, Value, attrs};
use prost::Message;

use super::{Importer, location, order};
use crate::onnx::proto::{AttributeProto, NodeProto, TensorProto};
use crate::onnx::signature::{declared_dim, declared_dims, declared_elem};
use crate::onnx::{ImportError, domain, export};

impl<'a> Importer<'a> {
    pub(super) fn opaque(&mut self, proto: &'a NodeProto) -> Result<Vec<Value>> {
        let types: Vec<Type> =
            proto.output.iter().map(|name| self.hinted_type(name).unwrap_or_else(Type::opaque)).collect();
        let results = self.opaque_with_types(proto, &types, types.iter().any(Type::is_tensor))?;
        self.doubtful.extend(&results);
        Ok(results)
    }

    /// `results` spell the node in ops. Gives the node itself instead, if it is better exported whole.
    pub(super) fn whole_for_export(
        &mut self,
        proto: &'a NodeProto,
        results: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let stays = |cap| export::stays_whole(proto, self.model.opset(proto), cap);
        let is_opened = self.model.opened.contains(&location(proto));
        if is_opened
            || !self.model.export_opset.is_some_and(stays)
            || results.iter().any(|&y| self.tracked(y).is_some())
        {
            return Ok(results);
        }
        let mut types = self.b.function.types(&results);
        types.resize(proto.output.len(), Type::opaque());
        self.opaque_with_types(proto, &types, false)
    }

    fn opaque_with_types(
        &mut self,
        proto: &'a NodeProto,
        types: &[Type],
        are_guessed: bool,
    ) -> Result<Vec<Value>> {
        let names = order::reads(proto);
        let attrs = self.opaque_attrs(proto)?.with_flag("guessed", are_guessed);
        let operands = names.iter().map(|name| self.lookup(name)).collect::<Result<Vec<_>>>();
        let operands = operands.map_err(|error| {
            let cause = if error.cause.is_in_model() { Cause::Unsupported } else { error.cause };
            Diagnostic::new(cause, format!("{}; {}", prim::cannot_run(&attrs), error.message))
        })?;
        let op = self.b.build(&prim::OPAQUE, &operands, attrs, &[], types)?;
        Ok(self.b.function[op].results.to_vec())
    }

    fn opaque_attrs(&self, proto: &NodeProto) -> Result<Attrs> {
        let mut node = proto.clone();
        for tensor in node.tensors_mut().into_iter().filter(|tensor| tensor.is_left_in_file()) {
            tensor.embed(self.model.storage.data(tensor)?);
        }
        Ok(attrs! {
            op_type: &*proto.op_type,
            domain: domain(&proto.domain),
            opset: self.model.opset(proto),
            node: Bytes::from(node.encode_to_vec()),
            names: Attr::list(order::reads(proto)),
        })
    }

    /// Whether a node that failed with `error` may be sound, and is kept as it is. It `is_doubtful` if it reads what
    /// an opaque node gives, and `is_symbolic` if it reads a value of no fixed shape.
    pub(super) fn may_stay_opaque(&self, error: &Diagnostic, is_doubtful: bool, is_symbolic: bool) -> bool {
        let is_for_export = self.model.is_for_export();
        match self.need {
            Some(ImportError::NeedsShapes | ImportError::NeedsValue(_)) => is_for_export,
            Some(_) => false,
            None if !error.cause.is_in_model() && error.cause != Cause::Input => false,
            // A runtime would refuse to load a node that contradicts the shapes which it is written with.
            None if is_for_export => {
                error.cause == Cause::Unsupported || (self.model.is_exact && is_symbolic)
            }
            None => is_doubtful,
        }
    }

    /// A tensor of a type that eggfuse does not have.
    pub(super) fn opaque_constant(&mut self, tensor: &TensorProto) -> Result<Value> {
        let node = NodeProto::constant("constant", AttributeProto::tensor("value", tensor.clone()));
        let attrs = self.opaque_attrs(&node)?;
        self.b.typed_op(&prim::OPAQUE, &[], attrs, Type::opaque())
    }

    /// What the graph says of a value. A shape counts only if the inputs determine it.
    fn hinted_type(&self, name: &str) -> Option<Type> {
        let info = self.scopes.last()?.hints.get(name)?;
        let elem = declared_elem(info).ok()?;
        let is_bound = |dim: &Dim| dim.as_symbol().is_none_or(|symbol| self.symbols.contains(symbol));
        let is_guessable = self.b.region == Function::BODY && self.guessable.contains(name);
        let shape = declared_dims(info).filter(|_| is_guessable).and_then(|dims| {
            dims.iter().map(|dim| declared_dim(dim).filter(is_bound)).collect::<Option<Shape>>()
        });
        let ranked = shape.map(|shape| Type::tensor(elem, shape)).filter(|ty| ty.check_limits().is_ok());
        Some(ranked.unwrap_or_else(|| Type::unranked(elem)))
    }
}
