//! Loops: a body as the region of a `prim.loop`, or else imported once for each turn.

use eggfuse_dialects::prim::{self, Turns};
use eggfuse_ir::{Cause, Diagnostic, Dim, Elem, Function, Result, Type, Value};

use super::Node;
use crate::onnx::proto::GraphProto;
use crate::onnx::signature::declared_dims;

/// Of all the bodies of a model's loops, each counted as often as it is imported.
const MAX_REPEATED_NODES: usize = 1 << 16;

/// What one turn of a loop gives.
pub(in crate::onnx) struct Turn {
    pub states: Vec<Value>,
    pub rows: Vec<Value>,
    /// Whether the loop stops once the first state is false.
    pub is_conditional: bool,
}

impl Node<'_, '_> {
    /// The last states and the stacked rows of up to `count` turns. `body` gets a turn's number and its states.
    pub(in crate::onnx) fn repeated(
        &mut self,
        count: &Dim,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Result<Turn>,
    ) -> Result<Vec<Value>> {
        let types = self.importer.b.function.types(initial);
        let args = [&[Type::tensor(Elem::I64, [Dim::ONE; 0])], &types[..]].concat();
        let region = self.importer.b.region(&args, |_, _| Ok(Vec::new()))?;
        let args = self.importer.b.function[region].args.clone();
        let outer = std::mem::replace(&mut self.importer.b.region, region);
        let turn = body(self, args[0], &args[1..]).and_then(|mut turn| {
            for (state, ty) in turn.states.iter_mut().zip(&types) {
                *state = self.expect_shape("the shape of a state after a turn", *state, ty.shape())?;
            }
            Ok(turn)
        });
        self.importer.b.region = outer;
        let Turn { states, rows, is_conditional } = turn?;
        let (b, turns) = (&mut self.importer.b, Turns { count: count.clone(), conditional: is_conditional });
        b.function[region].yields = [states, rows].concat();
        let op = b.build(&prim::LOOP, initial, turns.attrs(), &[region], &[])?;
        Ok(b.function[op].results.to_vec())
    }

    /// The outputs of the attribute `body` for these inputs.
    pub(in crate::onnx) fn body(&mut self, inputs: &[Value]) -> Result<Vec<Value>> {
        let graph = self.graph("body")?;
        self.expect_equal(
            "the number of the body's inputs",
            &graph.input.len().into(),
            &inputs.len().into(),
        )?;
        self.importer.repeated_nodes += graph.node.len() + 1;
        if self.importer.repeated_nodes > MAX_REPEATED_NODES {
            return Err(Diagnostic::unsupported(format!(
                "unsupported: loops that come to more than {MAX_REPEATED_NODES} nodes"
            )));
        }
        let (names, loc) = (graph.input.iter().map(|info| &*info.name), self.importer.b.loc.clone());
        let outputs = self.importer.graph(graph, names.zip(inputs.iter().copied()).collect())?;
        self.importer.b.loc = loc;
        let function: &Function = self.importer.b.function;
        match outputs
            .iter()
            .find(|&&output| !function.ty(output).is_tensor())
            .and_then(|&output| function.producer(output))
        {
            Some(op) if op.is(&prim::OPAQUE) => {
                Err(Diagnostic::unsupported(format!("its body has an {}", prim::cannot_run(&op.attrs))))
            }
            Some(_) => Err(Diagnostic::unsupported("unsupported: a body that gives no tensor")),
            None => Ok(outputs),
        }
    }

    /// `x`, which has one element, in the rank that the body declares for its input `index`.
    pub(in crate::onnx) fn as_body_input(&mut self, x: Value, index: usize) -> Result<Value> {
        let rank = self.graph("body")?.input.get(index).and_then(declared_dims).map_or(0, <[_]>::len);
        self.regrouped(x, &vec![Dim::ONE; rank])
    }

    pub(in crate::onnx) fn body_outputs(&self) -> Result<usize> {
        Ok(self.graph("body")?.output.len())
    }

    /// What `build` gives with the body as a region. `None` if it fails in a way that unrolling may not: a state's shape
    /// changes, or a size depends on the turn.
    pub(in crate::onnx) fn as_region(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<Option<Vec<Value>>> {
        let id: *const GraphProto = self.graph("body")?;
        if self.importer.inlined.contains(&id) {
            return Ok(None);
        }
        let (guards, loc) = (self.importer.b.function.guards.len(), self.importer.b.loc.clone());
        match build(self) {
            Err(error) if matches!(error.cause, Cause::Model | Cause::TooSymbolic) => {
                self.importer.inlined.insert(id);
                self.importer.b.function.guards.truncate(guards);
                (self.importer.need, self.importer.b.loc) = (None, loc);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}
