//! Building a right-hand side with the IR's own [`Builder`], so that a rule can share its code with a pass.

use egg::Id;
use eggfuse_dialects::prim::{self, PERM};
use eggfuse_ir::{Builder, Function, Result, Value};
use rustc_hash::FxHashMap;

use super::graph::{Graph, Node, Op, Operands};

/// A function on the side, whose parameters stand for classes.
pub(super) struct Splice<'g> {
    pub g: &'g mut Graph,
    function: Function,
    classes: FxHashMap<Value, Id>,
}

impl<'g> Splice<'g> {
    pub(super) fn new(g: &'g mut Graph) -> Splice<'g> {
        Splice { g, function: Function::new(""), classes: FxHashMap::default() }
    }

    pub(super) fn value(&mut self, class: Id) -> Value {
        let value = self.function.add_param("", self.g.ty(class).clone());
        self.classes.insert(value, class);
        value
    }

    pub(super) fn builder(&mut self) -> Builder<'_> {
        Builder::new(&mut self.function)
    }

    /// Adds what `build` gives to the e-graph, with each run of reshapes or of transposes as one.
    pub(super) fn finish(mut self, build: impl FnOnce(&mut Splice<'g>) -> Result<Value>) -> Option<Id> {
        let result = build(&mut self).ok()?;
        let Splice { g, mut function, mut classes } = self;
        function.add_output("", result);
        function.remove_dead_ops();
        for op in function.ops(Function::BODY) {
            let operands: Operands = op.operands.iter().map(|operand| classes[operand]).collect();
            let ty = function.ty(op.result()).clone();
            let class = match op.kind {
                kind if kind == &prim::RESHAPE => g.reshape(operands[0], ty.shape())?,
                kind if kind == &prim::TRANSPOSE => g.transpose(operands[0], &PERM.of(&op.attrs))?,
                kind => g.insert(Node::new(Op { kind, attrs: op.attrs.clone(), ty }, &operands)),
            };
            classes.insert(op.result(), class);
        }
        Some(classes[&result])
    }
}
