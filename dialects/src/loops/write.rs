//! From a [`Program`] to IR.

use cranelift_entity::{EntityRef, SecondaryMap};
use eggfuse_ir::{Attr, Attrs, Builder, Dim, Function, OpKind, Result, Tensor, Type, Value, Values, attrs};

use super::{Access, Body, BufferId, Condition, Inst, KernelCall, Node, Program, Step, Work, ops};
use crate::prim::{self, Prim};

impl Program {
    /// The function that [`Program::read`] reads back as this program. Unused buffers are left out.
    pub fn write(&self) -> Result<Function> {
        let mut function = self.signature.clone();
        let mut writer = Writer { program: self, values: SecondaryMap::new() };
        for (id, &value) in self.buffers.keys().zip(&function.body().args) {
            writer.values[id] = Some(value);
        }
        let mut b = Builder::new(&mut function);
        for step in &self.steps {
            writer.declare_buffers(&mut b, step)?;
            writer.step(&mut b, step)?;
        }
        let outputs = self.outputs.iter().map(|&id| writer.declare(&mut b, id)).collect::<Result<_>>()?;
        function[Function::BODY].yields = outputs;
        Ok(function)
    }
}

struct Writer<'a> {
    program: &'a Program,
    values: SecondaryMap<BufferId, Option<Value>>,
}

impl Writer<'_> {
    /// Buffers are declared at the top level, just before the step that first needs them.
    fn declare_buffers(&mut self, b: &mut Builder<'_>, step: &Step) -> Result<()> {
        step.work.touches().iter().try_for_each(|touch| self.declare(b, touch.buffer).map(drop))?;
        step.work.blocks().iter().flatten().try_for_each(|step| self.declare_buffers(b, step))
    }

    fn declare(&mut self, b: &mut Builder<'_>, id: BufferId) -> Result<Value> {
        if let Some(value) = self.values[id] {
            return Ok(value);
        }
        let buffer = &self.program.buffers[id];
        let (kind, attrs) = buffer.storage.declaration().expect("parameters have values from the start");
        b.loc = buffer.loc.clone();
        Ok(*self.values[id].insert(b.typed_op(kind, &[], attrs, buffer.ty.clone())?))
    }

    fn value(&self, id: BufferId) -> Value {
        self.values[id].expect("a step's buffers are declared before it")
    }

    fn step(&self, b: &mut Builder<'_>, step: &Step) -> Result<()> {
        b.loc = step.loc.clone();
        let mut regions = Vec::new();
        for block in step.work.blocks() {
            regions.push(
                b.region(&[], |b, _| block.iter().try_for_each(|step| self.step(b, step)).map(|()| vec![]))?,
            );
        }
        let (kind, operands, attrs): (OpKind, Values, _) = match &step.work {
            Work::Nest(nest) => {
                regions.push(b.region(&[], |b, _| self.body(b, &nest.body, &[]))?);
                let attrs = attrs! { extents: &nest.extents[..] }.with_optional("tile", nest.tile);
                (&ops::NEST, Values::new(), attrs)
            }
            Work::Kernel(call) => {
                if let Some((body, _)) = step.work.body() {
                    let accumulators = vec![Type::scalar(call.def.accumulator); call.sides().len().max(1)];
                    regions
                        .push(b.region(&accumulators, |b, accumulators| self.body(b, body, accumulators))?);
                }
                let buffers = call.views.iter().map(|view| view.buffer).chain(call.scratch);
                (&call.def.op, buffers.map(|id| self.value(id)).collect(), call.text_attrs())
            }
            Work::Bind { size, symbol } => (
                &ops::BIND,
                Values::from_elem(self.value(*size), 1),
                attrs! { symbol: Dim::symbol(symbol.clone()) },
            ),
            Work::Loop(repeated) => {
                let attrs = repeated.turns.attrs().with("states", repeated.states.len());
                (&ops::FOR, repeated.buffers().map(|id| self.value(id)).collect(), attrs)
            }
            Work::Yield(buffers) => {
                (&ops::YIELD, buffers.iter().map(|&id| self.value(id)).collect(), Attrs::default())
            }
            Work::Branch(branch) => match &branch.condition {
                Condition::When(dim) => (&ops::IF, Values::new(), attrs! { when: dim }),
                Condition::Flag(flag) => {
                    (&ops::IF, Values::from_elem(self.value(*flag), 1), Attrs::default())
                }
            },
        };
        b.build(kind, &operands, attrs, &regions, &[]).map(drop)
    }

    fn body(&self, b: &mut Builder<'_>, body: &Body, accumulators: &[Value]) -> Result<Vec<Value>> {
        let mut values = Vec::with_capacity(body.len());
        for (_, node) in body.nodes() {
            let operands: Values = node.operands().iter().map(|id| values[id.index()]).collect();
            values.push(self.node(b, node, &operands, accumulators)?);
        }
        for store in &body.stores {
            let operands = [values[store.value.index()], self.value(store.view.buffer)];
            b.build(&ops::STORE, &operands, access_attrs(&store.view.access), &[], &[])?;
        }
        Ok(body.result.iter().map(|id| values[id.index()]).collect())
    }

    fn node(
        &self,
        b: &mut Builder<'_>,
        node: &Node,
        operands: &[Value],
        accumulators: &[Value],
    ) -> Result<Value> {
        match &node.inst {
            Inst::Constant(bytes) => {
                let value = Tensor::from_values(node.elem, &[], &[node.elem.read(bytes, 0)])?;
                b.typed_op(&prim::CONSTANT, &[], prim::constant_attrs(&value), Type::scalar(node.elem))
            }
            Inst::Index(access) => b.op(&ops::INDEX, &[], access_attrs(access)),
            Inst::Load { view, gather } => {
                let stride = gather.as_ref().map(|(_, stride)| stride);
                let attrs = access_attrs(&view.access).with_optional("index_stride", stride);
                b.op(&ops::LOAD, &[&[self.value(view.buffer)], operands].concat(), attrs)
            }
            Inst::Accumulator(side) => Ok(accumulators[*side]),
            Inst::CheckIndex { size, loc, .. } => {
                let b = &mut Builder { function: b.function, region: b.region, loc: loc.clone() };
                b.op(&prim::CHECK_INDEX, operands, attrs! { size: size })
            }
            Inst::Unary(op, _) => b.unary(*op, operands[0]),
            Inst::Binary(op, ..) => b.binary(*op, operands[0], operands[1]),
            Inst::Select(..) => b.select(operands[0], operands[1], operands[2]),
            Inst::Cast(_) => b.cast(operands[0], node.elem),
            Inst::Round(to, _) => b.op(&ops::ROUND, operands, attrs! { to: to.name() }),
            Inst::Reduce(kind, _) => {
                b.op(&ops::REDUCE, operands, attrs! { kind: ops::reduction_name(*kind) })
            }
        }
    }
}

impl KernelCall {
    /// Its own attributes, and those that say where its views lie.
    pub(super) fn text_attrs(&self) -> Attrs {
        if self.def.sizes.is_empty() {
            return self.attrs.clone();
        }
        let offsets: Vec<&Dim> = self.views.iter().map(|view| &view.access.offset).collect();
        self.attrs
            .clone()
            .with("extents", &self.extents[..])
            .with("strides", Attr::list(self.views.iter().map(|view| &view.access.strides[..])))
            .with_optional("offsets", offsets.iter().any(|offset| **offset != 0).then(|| Attr::list(offsets)))
    }
}

fn access_attrs(access: &Access) -> Attrs {
    attrs! { strides: &access.strides[..] }
        .with_optional("offset", Some(&access.offset).filter(|offset| **offset != 0))
}
