//! The loop interpreter: a row at a time, a scalar at a time, by each op's own meaning.
#![expect(unsafe_code)]

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{
    Access, Body, BufferId, Buffers, Computation, Inst, KernelCall, Node, NodeId, View, Work, loop_sizes,
};
use eggfuse_dialects::shapes::Offsets;
use eggfuse_dialects::{prim, reference};
use eggfuse_ir::{Bindings, Diagnostic, Dim, NoWeights, Result, Scalar, Tensor, Type};

use crate::memory::{Frame, Memory, expect_memory};

pub(crate) struct Interpreter<'a> {
    buffers: &'a Buffers,
    bindings: &'a Bindings,
    memory: &'a Memory,
}

/// The values of a body's nodes along one row. A uniform node has one.
struct Row<'a> {
    /// Counted in row-major order.
    index: usize,
    outer: &'a [usize],
    lanes: usize,
    values: Vec<Vec<Scalar>>,
}

impl Row<'_> {
    fn get(&self, node: NodeId, lane: usize) -> Scalar {
        let values = &self.values[node.index()];
        values[lane.min(values.len() - 1)]
    }
}

impl<'a> Interpreter<'a> {
    /// # Safety
    /// Each buffer that is touched by the work given to [`Interpreter::run`] is in `frame`, and those that
    /// it writes are writable.
    pub(crate) unsafe fn new(&Frame { buffers, bindings, memory, .. }: &Frame<'a>) -> Interpreter<'a> {
        Interpreter { buffers, bindings, memory }
    }

    pub(crate) fn run(&self, work: &Work) -> Result<()> {
        match work {
            Work::Nest(nest) => self.nest(&nest.body, &nest.extents, &[], &mut Vec::new()),
            Work::Kernel(call) => call.parts().iter().try_for_each(|part| self.kernel(part)),
            _ => unreachable!("every engine does these alike"),
        }
    }

    fn read(&self, buffer: BufferId, index: usize) -> Scalar {
        // SAFETY: the promise made to `new`; the slice is gone before anything is written.
        self.buffers[buffer].ty.elem().read(unsafe { self.memory.bytes(buffer) }, index)
    }

    fn write(&self, buffer: BufferId, index: usize, value: Scalar) {
        // SAFETY: the promise made to `new`; no other slice is alive.
        self.buffers[buffer].ty.elem().write(unsafe { self.memory.bytes_mut(buffer) }, index, value);
    }

    /// The positions of the elements that `view` sees over `sizes`, in row-major order.
    fn positions<'s>(&self, view: &View, sizes: &'s [usize]) -> Result<Offsets<'s>> {
        let (offset, strides) = view.access.evaluate(self.bindings)?;
        Ok(Offsets::new(sizes, strides, offset))
    }

    fn copy(&self, view: &View, ty: &Type) -> Result<Tensor> {
        let sizes = ty.sizes(self.bindings)?;
        let mut positions = self.positions(view, &sizes)?;
        let next = |_| self.read(view.buffer, positions.next().expect("there is one for each element"));
        Tensor::from_fn(ty.elem(), &sizes, next)
    }

    /// Evaluates the op that a kernel computes, on copies of its views.
    fn kernel(&self, call: &KernelCall) -> Result<()> {
        let mut accumulators = Vec::new();
        for computation in call.computations(self.buffers)? {
            let (mut operands, mut attrs) = (self.operands(&computation)?, computation.attrs.clone());
            if let Some((body, extents)) = call.score_body() {
                let (at, scores);
                ((attrs, at), scores) =
                    (computation.on_scores(), self.scores(&computation, &operands, body, extents)?);
                operands.insert(at, scores);
            }
            let Computation { kind, results, .. } = computation;
            let (targets, types): (Vec<_>, Vec<_>) = results.into_iter().unzip();
            let results = reference::evaluate_all(kind, &attrs, &operands, &types, self.bindings)?;
            for (target, result) in targets.into_iter().zip(results) {
                let Some(view) = target else {
                    accumulators.push(result);
                    continue;
                };
                for (index, value) in self.positions(&view, result.sizes())?.zip(result.iter()) {
                    self.write(view.buffer, index, value);
                }
            }
        }
        call.epilogue
            .iter()
            .try_for_each(|body| self.nest(body, &call.extents, &accumulators, &mut Vec::new()))
    }

    fn operands(&self, computation: &Computation) -> Result<Vec<Tensor>> {
        computation.operands.iter().map(|(view, ty)| self.copy(view, ty)).collect()
    }

    /// What a score body makes of all the products.
    fn scores(
        &self,
        attention: &Computation,
        operands: &[Tensor],
        body: &Body,
        extents: &[Dim],
    ) -> Result<Tensor> {
        let function = attention.products(operands.iter().map(Tensor::ty))?;
        let products = reference::run(&function, operands, &NoWeights)?.remove(0);
        let (ty, scale) = (products.ty(), f64::from(attention.attrs.float("scale") as f32));
        let scaled = Tensor::from_fn(ty.elem(), products.sizes(), |at| scale * products.get(at).to_f64())?;
        let mut scores = Vec::new();
        self.nest(body, extents, &[scaled], &mut scores)?;
        Tensor::from_fn(ty.elem(), products.sizes(), |at| f64::from(scores[at]))
    }

    /// A body that yields adds its values to `yielded`.
    fn nest(
        &self,
        body: &Body,
        extents: &[Dim],
        accumulators: &[Tensor],
        yielded: &mut Vec<f32>,
    ) -> Result<()> {
        let extents = loop_sizes(extents, self.bindings)?;
        let (&lanes, outer) = extents.split_last().expect("a nest has a loop");
        if lanes == 0 && !body.reduces() {
            return Ok(());
        }
        let uniform = body.uniform_nodes();
        let per_lane = uniform.iter().filter(|&&is_uniform| !is_uniform).count() * size_of::<Scalar>();
        expect_memory(lanes * per_lane, "the interpreter's values for one row")?;
        let mut row = Row { index: 0, outer, lanes, values: vec![Vec::new(); body.len()] };
        for index in 0..outer.iter().product() {
            row.index = index;
            for (id, node) in body.nodes() {
                let count = if uniform[id.index()] { 1 } else { lanes };
                row.values[id.index()] = self.node(body, node, count, &row, accumulators)?;
            }
            if let Some(result) = body.result {
                yielded.extend((0..lanes).map(|lane| row.get(result, lane).to_f32()));
            }
            for store in &body.stores {
                let at = self.locate(&store.view.access, &row)?;
                let count = if store.view.access.is_uniform() { 1 } else { lanes };
                for lane in 0..count {
                    self.write(store.view.buffer, at(lane) as usize, row.get(store.value, lane));
                }
            }
        }
        Ok(())
    }

    /// The value of `access` at each lane of `row`.
    fn locate(&self, access: &Access, row: &Row<'_>) -> Result<impl Fn(usize) -> isize + use<>> {
        let (mut start, strides) = access.evaluate(self.bindings)?;
        let mut rest = row.index;
        for (&extent, &stride) in row.outer.iter().zip(&strides).rev() {
            start = start.wrapping_add(stride.wrapping_mul((rest % extent) as isize));
            rest /= extent;
        }
        let step = strides[row.outer.len()];
        Ok(move |lane: usize| start.wrapping_add(step.wrapping_mul(lane as isize)))
    }

    /// The first `count` lanes of `node`.
    fn node(
        &self,
        body: &Body,
        node: &Node,
        count: usize,
        row: &Row<'_>,
        accumulators: &[Tensor],
    ) -> Result<Vec<Scalar>> {
        let each =
            |value: &dyn Fn(usize) -> Scalar| (0..count).map(|lane| node.elem.convert(value(lane))).collect();
        Ok(match &node.inst {
            Inst::Constant(bytes) => vec![node.elem.read(bytes, 0)],
            Inst::Index(access) => {
                let at = self.locate(access, row)?;
                each(&|lane| (at(lane) as i64).into())
            }
            Inst::Load { view, gather } => {
                let at = self.locate(&view.access, row)?;
                let gather = match gather {
                    Some((index, stride)) => Some((*index, self.bindings.value(stride)?)),
                    None => None,
                };
                let jump = |lane| gather.map_or(0, |(index, stride)| row.get(index, lane).to_i64() * stride);
                each(&|lane| self.read(view.buffer, (at(lane) + jump(lane) as isize) as usize))
            }
            Inst::Accumulator(side) => each(&|lane| accumulators[*side].get(row.index * row.lanes + lane)),
            Inst::CheckIndex { index, size, loc } => {
                let size = self.bindings.size(size)?;
                let check = |lane| Ok((prim::check_index(row.get(*index, lane), size)? as i64).into());
                (0..count)
                    .map(check)
                    .collect::<Result<_, String>>()
                    .map_err(|message| Diagnostic::at(loc, message))?
            }
            Inst::Unary(op, x) => each(&|lane| op.apply(body[*x].elem, row.get(*x, lane))),
            Inst::Binary(op, a, b) => each(&|lane| op.apply(row.get(*a, lane), row.get(*b, lane))),
            Inst::Select(condition, a, b) => {
                each(&|lane| row.get(if row.get(*condition, lane).is_true() { *a } else { *b }, lane))
            }
            Inst::Cast(x) => each(&|lane| row.get(*x, lane)),
            Inst::Round(to, x) => each(&|lane| to.convert(row.get(*x, lane))),
            Inst::Reduce(reduction, x) => {
                let fold = |total, lane| reduction.combiner().apply(total, row.get(*x, lane));
                each(&|_| (0..row.lanes).fold(reduction.identity(node.elem), fold))
            }
        })
    }
}
