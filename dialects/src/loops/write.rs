//! From a [`Program`] to IR.

use cranelift_entity::{EntityRef, SecondaryMap};
use eggfuse_ir::{
    Attr, Attrs, Builder, Dim, Elem, Function, OpKind, Result, Tensor, Type, Value, Values, attrs,
};

use super::{Access, Body, BufferId, Condition, Inst, Node, Program, Step, Storage, View, Work, ops};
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
        match &step.work {
            Work::Branch(branch) => {
                branch.arms.iter().flatten().try_for_each(|step| self.declare_buffers(b, step))
            }
            _ => Ok(()),
        }
    }

    fn declare(&mut self, b: &mut Builder<'_>, id: BufferId) -> Result<Value> {
        if let Some(value) = self.values[id] {
            return Ok(value);
        }
        let buffer = &self.program.buffers[id];
        let (kind, attrs): (OpKind, _) = match &buffer.storage {
            Storage::Arena { live } => {
                let live = live.as_ref().map(|live| Attr::list([*live.start(), *live.end()]));
                (&ops::ALLOC, Attrs::default().with_optional("live", live))
            }
            Storage::Global => (&ops::GLOBAL, Attrs::default()),
            Storage::Output => (&ops::OUTPUT, Attrs::default()),
            Storage::Weight(attrs) => (&prim::WEIGHT, attrs.clone()),
            Storage::Constant(attrs) => (&prim::CONSTANT, attrs.clone()),
            Storage::Param { .. } => unreachable!("parameters have values from the start"),
        };
        b.loc = buffer.loc.clone();
        Ok(*self.values[id].insert(b.typed_op(kind, &[], attrs, buffer.ty.clone())?))
    }

    fn value(&self, id: BufferId) -> Value {
        self.values[id].expect("a step's buffers are declared before it")
    }

    fn step(&self, b: &mut Builder<'_>, step: &Step) -> Result<()> {
        b.loc = step.loc.clone();
        let mut regions = Vec::new();
        let (kind, mut operands, attrs): (OpKind, Values, _) = match &step.work {
            Work::Nest(nest) => {
                regions.push(b.region(&[], |b, _| self.body(b, &nest.body, &[]))?);
                let attrs = attrs! { extents: &nest.extents[..] }.with_optional("tile", nest.tile);
                (&ops::NEST, Values::new(), attrs)
            }
            Work::Matmul(matmul) => {
                let products = vec![Type::scalar(Elem::F32); matmul.rhs.len()];
                regions.push(b.region(&products, |b, products| self.body(b, &matmul.epilogue, products))?);
                let attrs = attrs! { extents: &matmul.extents[..], depth: &matmul.depth };
                self.kernel(&ops::MATMUL, matmul.operands().map(|(view, _)| view).collect(), attrs)
            }
            Work::Attention(call) => {
                let extents = call.batch.iter().chain([&call.queries, &call.keys, &call.depth, &call.width]);
                let attrs = call.attention.attrs().with("extents", Attr::list(extents));
                self.kernel(&ops::ATTENTION, call.views.iter().collect(), attrs)
            }
            Work::Call(call) => {
                let list =
                    Attr::list(call.attrs.iter().flat_map(|(name, value)| [name.into(), value.clone()]));
                let attrs = attrs! { op: call.kind.name }
                    .with_optional("attrs", (!call.attrs.is_empty()).then_some(list));
                let buffers = [&call.result].into_iter().chain(&call.operands);
                (&ops::CALL, buffers.map(|&id| self.value(id)).collect(), attrs)
            }
            Work::Branch(branch) => {
                for arm in &branch.arms {
                    regions.push(b.region(&[], |b, _| {
                        arm.iter().try_for_each(|step| self.step(b, step)).map(|()| vec![])
                    })?);
                }
                match &branch.condition {
                    Condition::When(dim) => (&ops::IF, Values::new(), attrs! { when: dim }),
                    Condition::Flag(flag) => {
                        (&ops::IF, Values::from_elem(self.value(*flag), 1), Attrs::default())
                    }
                }
            }
        };
        operands.extend(step.work.scratch().map(|scratch| self.value(scratch)));
        b.build(kind, &operands, attrs, &regions, &[]).map(drop)
    }

    fn kernel(&self, kind: OpKind, views: Vec<&View>, attrs: Attrs) -> (OpKind, Values, Attrs) {
        let offsets: Vec<&Dim> = views.iter().map(|view| &view.access.offset).collect();
        let attrs = attrs
            .with("strides", Attr::list(views.iter().map(|view| &view.access.strides[..])))
            .with_optional(
                "offsets",
                offsets.iter().any(|offset| **offset != 0).then(|| Attr::list(offsets)),
            );
        (kind, views.iter().map(|view| self.value(view.buffer)).collect(), attrs)
    }

    fn body(&self, b: &mut Builder<'_>, body: &Body, products: &[Value]) -> Result<Vec<Value>> {
        let mut values = Vec::with_capacity(body.len());
        for (_, node) in body.nodes() {
            let operands: Values = node.operands().iter().map(|id| values[id.index()]).collect();
            values.push(self.node(b, node, &operands, products)?);
        }
        for store in &body.stores {
            let operands = [values[store.value.index()], self.value(store.view.buffer)];
            b.build(&ops::STORE, &operands, access_attrs(&store.view.access), &[], &[])?;
        }
        Ok(Vec::new())
    }

    fn node(
        &self,
        b: &mut Builder<'_>,
        node: &Node,
        operands: &[Value],
        products: &[Value],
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
            Inst::Accumulator(side) => Ok(products[*side]),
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

fn access_attrs(access: &Access) -> Attrs {
    attrs! { strides: &access.strides[..] }
        .with_optional("offset", Some(&access.offset).filter(|offset| **offset != 0))
}
