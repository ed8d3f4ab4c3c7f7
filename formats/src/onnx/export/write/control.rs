//! `If` and `Loop` nodes.

use eggfuse_dialects::prim::Turns;
use eggfuse_ir::{Dim, Elem, Operation, Result, Type};

use super::Writer;
use super::graph::{Name, Scope};
use crate::onnx::proto::{AttributeProto, GraphProto, NodeProto, attribute_type};

const BRANCHES: [&str; 2] = ["then_branch", "else_branch"];

impl Writer<'_> {
    pub(super) fn branch(&mut self, op: &Operation, mut operands: Vec<Name>) -> Result<Vec<Name>> {
        let condition = match operands.pop() {
            Some(condition) => condition,
            None => self.scalar(op.attrs.dim("when")).and_then(|when| self.cast(when, Elem::Bool))?,
        };
        let function = self.frame.function;
        let mut arm = |index: usize| {
            let region = op.regions[index];
            self.arm(BRANCHES[index], &function.types(&function[region].yields), |w| w.region(region))
        };
        let arms = [arm(0)?, arm(1)?];
        self.loc = op.loc.clone();
        Ok(self.choice(condition, arms))
    }

    /// ONNX's loop has a condition beside its states, which a conditional one takes from its first.
    pub(super) fn repeat(&mut self, op: &Operation, states: Vec<Name>) -> Result<Vec<Name>> {
        self.opsets.require("Loop", 11)?;
        let (function, Turns { count, conditional }) = (self.frame.function, Turns::of(&op.attrs));
        let (region, flag) = (&function[op.regions[0]], Type::tensor(Elem::Bool, [Dim::ONE; 0]));
        let as_flag =
            |w: &mut Self, states: &[Name]| w.reshape(states[0].clone(), function.ty(op.results[0]), &flag);
        let own = [self.scalar(&count)?, if conditional { as_flag(self, &states)? } else { Name::new() }];

        let (mut input, going) = (Vec::new(), self.names.fresh("going"));
        for &arg in &region.args {
            let name = self.names.fresh("state");
            input.push(self.info(&name, function.ty(arg)));
            self.frame.values.insert(arg, name);
        }
        input.insert(1, self.info(&going, &flag));
        let types = [std::slice::from_ref(&flag), &function.types(&region.yields)].concat();
        let body = self.arm("body", &types, |w| {
            let mut yields = w.region(op.regions[0])?;
            yields.insert(0, if conditional { as_flag(w, &yields)? } else { going });
            Ok(yields)
        })?;
        self.loc = op.loc.clone();
        Ok(self.push(NodeProto {
            op_type: "Loop".into(),
            input: own.into_iter().chain(states).collect(),
            output: vec!["wanted".into(); op.results.len()],
            attribute: vec![graph_attribute(("body", GraphProto { input, ..body }))],
            ..NodeProto::default()
        }))
    }

    /// A graph of the nodes that `fill` writes. It gives the graph's outputs, which have `types`.
    pub(super) fn arm(
        &mut self,
        name: &str,
        types: &[Type],
        fill: impl FnOnce(&mut Self) -> Result<Vec<Name>>,
    ) -> Result<GraphProto> {
        if types.iter().any(|ty| ty.elem() == Elem::Bf16) {
            self.opsets.require("If of bf16", 16)?;
        }
        self.scopes.push(Scope::default());
        let results = fill(self)?;
        let names: Vec<Name> = types.iter().map(|_| self.names.fresh(name)).collect();
        let output = names.iter().zip(types).map(|(name, ty)| self.info(name, ty)).collect();
        let scope = self.finish(&results, &Vec::from_iter(names.iter().map(|name| &**name)));
        let (node, value_info) = (scope.nodes, scope.infos);
        Ok(GraphProto { name: name.into(), node, output, value_info, ..GraphProto::default() })
    }

    /// The outputs of the first arm if `condition` holds, and otherwise those of the second.
    pub(super) fn choice(&mut self, condition: Name, arms: [GraphProto; 2]) -> Vec<Name> {
        let output = vec!["wanted".into(); arms[0].output.len()];
        let attribute = BRANCHES.into_iter().zip(arms).map(graph_attribute).collect();
        self.push(NodeProto {
            op_type: "If".into(),
            input: vec![condition],
            output,
            attribute,
            ..NodeProto::default()
        })
    }
}

fn graph_attribute((name, graph): (&str, GraphProto)) -> AttributeProto {
    AttributeProto {
        name: name.into(),
        g: Some(graph),
        r#type: attribute_type::GRAPH,
        ..AttributeProto::default()
    }
}
