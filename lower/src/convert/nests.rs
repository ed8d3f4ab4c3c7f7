//! The ops that become loop nests.

use eggfuse_dialects::loops::kernels::REPEAT;
use eggfuse_dialects::loops::{Access, Body, BufferId, Inst, MAX_BATCH_RANK, Nest, NodeId, Store, Work};
use eggfuse_dialects::prim::{self, Binary, Slice, Unary};
use eggfuse_ir::{Attrs, Dim, Elem, Form, Operation, Shape, Type};

use super::Converter;
use super::kernels::kernel_call;
use super::operand::{Elements, Operand, ending_with};
use crate::access;

impl Converter<'_> {
    /// Adds a nest over the axes of `target` that stores what `compute` builds.
    pub(super) fn fill(&mut self, target: &Operand, compute: impl FnOnce(&mut Body) -> NodeId) {
        let mut body = Body::default();
        let value = compute(&mut body);
        self.push_nest(body, value, target);
    }

    fn push_nest(&mut self, mut body: Body, value: NodeId, target: &Operand) {
        body.stores.push(Store { value, view: target.view().expect("a target is in memory") });
        let mut extents = Shape::from(target.shape());
        if extents.is_empty() {
            extents.push(Dim::ONE);
            body =
                body.map_accesses(|access| Some(access.with_strides([0]))).expect("the change never fails");
        }
        // Rows run the way that the target lies.
        if let Some(inner) = target.inner_axis().filter(|&inner| inner + 1 < extents.len() && !body.reduces())
        {
            let order = ending_with(Some(inner), extents.len());
            body = access::over_axes(&body, &order);
            extents = access::select(&extents, &order);
        }
        let rows = &extents[..extents.len() - usize::from(body.reduces())];
        if !rows.contains(&Dim::ZERO) {
            self.push(Work::Nest(Nest { extents, body, tile: None }));
        }
    }

    pub(super) fn copy(&mut self, x: &Operand, target: &Operand) {
        // A part of an axis of size 1 may have a symbolic size. The target stays in place along it, and so must `x`.
        let mut x = x.clone();
        for (own, targets) in x.access.strides.iter_mut().zip(&target.access.strides) {
            if *targets == 0 {
                *own = Dim::ZERO;
            }
        }
        self.fill(target, |body| x.load(body));
    }

    /// A row-major copy of `x`.
    pub(super) fn materialize(&mut self, x: &Operand) -> Operand {
        let result = self.temporary(&x.ty);
        self.copy(x, &result);
        result
    }

    pub(super) fn in_memory(&mut self, x: &Operand) -> Operand {
        if x.view().is_some() { x.clone() } else { self.materialize(x) }
    }

    /// A buffer of exactly the type of `x` that holds it.
    pub(super) fn whole_buffer(&mut self, x: &Operand) -> BufferId {
        let is_whole = x.view().is_some_and(|view| {
            self.program.buffers[view.buffer].ty == x.ty.with_form(Form::Buffer)
                && view.access == Access::contiguous(x.shape())
        });
        let whole = if is_whole { x.clone() } else { self.materialize(x) };
        let id = whole.view().expect("it is in memory").buffer;
        self.shaped.insert(id);
        id
    }

    pub(super) fn reshape(&mut self, x: &Operand, shape: &[Dim]) -> Operand {
        x.reshape(shape).unwrap_or_else(|| {
            if let Some(kept) = self.reshape_along(x, shape) {
                return kept;
            }
            let copy = self.repeat_each(x).unwrap_or_else(|| self.materialize(x));
            copy.through(Access::contiguous(shape), shape)
        })
    }

    /// A reshaped copy of `x` with the same axis innermost, if that is not the last and the reshape leaves it whole.
    fn reshape_along(&mut self, x: &Operand, shape: &[Dim]) -> Option<Operand> {
        let inner = x
            .inner_axis()
            .filter(|&inner| inner + 2 < x.ty.rank() && shape.get(..=inner) == x.shape().get(..=inner))?;
        let result = self.temporary_along(&x.ty.with_shape(shape), Some(inner));
        self.copy(x, &result.reshape(x.shape())?);
        Some(result)
    }

    /// A row-major copy of `x`, if it has each element of a row a few times over. A nest would have no row to speak of.
    fn repeat_each(&mut self, x: &Operand) -> Option<Operand> {
        const FEW: usize = 8;
        let last = x.ty.rank().checked_sub(1)?;
        let repeats = x.access.strides[last] == 0
            && x.shape()[last].as_usize().is_some_and(|times| (2..=FEW).contains(&times));
        let fits = self.stored_elem(x) == Some(x.ty.elem())
            && x.ty.elem().bytes() == 4
            && last <= MAX_BATCH_RANK + 1;
        (repeats && fits && x.inner_axis()? + 1 == last).then(|| {
            let (result, once) =
                (self.temporary(&x.ty), x.through(x.access.clone(), x.ty.with_dim(last, 1).shape()));
            self.push_kernel(kernel_call(&REPEAT, Attrs::default(), &[result.clone(), once]));
            result
        })
    }

    /// A tensor whose elements are `values`.
    pub(super) fn dimensions(&mut self, values: &[Dim], ty: &Type) -> Operand {
        let element = |value: &Dim, ty: &Type| Operand::repeated(Elements::Index, value.clone(), ty);
        if let [only] = values {
            return element(only, ty);
        }
        let parts: Vec<_> = values.iter().map(|value| element(value, &ty.with_shape([1]))).collect();
        let joined = self.concat(&parts, 0, &ty.with_shape([values.len()]));
        self.reshape(&joined, ty.shape())
    }

    pub(super) fn elementwise(&mut self, op: &Operation, inputs: &[Operand], ty: &Type) -> Operand {
        let inputs: Vec<Operand> = inputs.iter().map(|input| input.broadcast(ty.shape())).collect();
        let result = self.temporary_along(ty, shared_inner_axis(&inputs));
        self.fill(&result, |body| {
            let x: Vec<NodeId> = inputs.iter().map(|input| input.load(body)).collect();
            let inst = match (Unary::of(op.kind), Binary::of(op.kind)) {
                (Some(unary), _) => Inst::Unary(unary, x[0]),
                (_, Some(op)) => return binary(body, op, [x[0], x[1]], ty.elem().widened()),
                _ if op.is(&prim::SELECT) => Inst::Select(x[0], x[1], x[2]),
                _ if op.is(&prim::CAST) => return cast(body, x[0], ty.elem()),
                _ => Inst::CheckIndex { index: x[0], size: prim::SIZE.of(&op.attrs), loc: op.loc.clone() },
            };
            body.push(ty.elem().widened(), inst)
        });
        result
    }

    pub(super) fn concat(&mut self, parts: &[Operand], axis: usize, ty: &Type) -> Operand {
        let result = self.temporary_along(ty, shared_inner_axis(parts));
        let mut start = Dim::ZERO;
        for part in parts {
            let size = part.shape()[axis].clone();
            let slice = Slice { axis, start: start.clone(), size: size.clone(), step: 1 };
            self.copy(part, &result.slice(&slice));
            start = start + size;
        }
        result
    }

    pub(super) fn gather(&mut self, x: &Operand, indices: &Operand, axis: usize, ty: &Type) -> Operand {
        let x = self.in_memory(x);
        let inner = shared_inner_axis(std::slice::from_ref(&x)).filter(|&inner| inner != axis);
        let inner = inner.map(|inner| if inner < axis { inner } else { inner + ty.rank() - x.ty.rank() });
        let result = self.temporary_along(ty, inner);
        let loc = self.loc.clone();
        let mut view = x.view().expect("it is in memory");
        let stride = view.access.strides.remove(axis);
        view.access.strides.insert_many(axis, std::iter::repeat_n(Dim::ZERO, indices.ty.rank()));
        self.fill(&result, |body| {
            let index = indices.place(axis, ty.shape()).load(body);
            let index = body.push(Elem::I64, Inst::CheckIndex { index, size: x.shape()[axis].clone(), loc });
            body.push(ty.elem().widened(), Inst::Load { view, gather: Some((index, stride)) })
        });
        result
    }

    pub(super) fn update_slice(&mut self, op: &Operation, x: &Operand, update: &Operand) -> Operand {
        let mut update = update.clone();
        let result = match x.elements {
            Elements::Buffer { id, version } if self.in_place.contains(&op.result()) => {
                if update.view().is_some_and(|view| view.buffer == id) {
                    update = self.materialize(&update);
                }
                self.versions[id] = version + 1;
                Operand { elements: Elements::Buffer { id, version: version + 1 }, ..x.clone() }
            }
            _ => self.materialize(x),
        };
        let target = self.checked_slice(&result, &Slice::updated_by(&op.attrs, &update.ty));
        self.copy(&update, &target);
        result
    }
}

/// How to lay out what is computed from `operands`: as the first does that is no repeat. So a convolution's channels
/// stay innermost up to the next one, whatever the order of the axes in between.
pub(super) fn shared_inner_axis(operands: &[Operand]) -> Option<usize> {
    let (x, inner) = operands.iter().filter(|x| x.is_distinct()).find_map(|x| Some((x, x.inner_axis()?)))?;
    x.shape()[inner + 1..].iter().any(|size| *size != 1).then_some(inner)
}

/// An explicit cast always rounds, although arithmetic on 16-bit floats need not.
fn cast(body: &mut Body, x: NodeId, to: Elem) -> NodeId {
    let wide = if body[x].elem == to.widened() { x } else { body.push(to.widened(), Inst::Cast(x)) };
    if to.is_half() { body.push(Elem::F32, Inst::Round(to, wide)) } else { wide }
}

/// Squares and cubes, the powers that models use, are products.
pub(super) fn binary(body: &mut Body, op: Binary, [a, b]: [NodeId; 2], elem: Elem) -> NodeId {
    match body[b].inst {
        Inst::Constant(bytes) if op == Binary::Pow && [2.0, 3.0].contains(&elem.read(&bytes, 0).to_f64()) => {
            let factors = elem.read(&bytes, 0).to_i64();
            (1..factors).fold(a, |product, _| body.push(elem, Inst::Binary(Binary::Mul, product, a)))
        }
        _ => body.push(elem, Inst::Binary(op, a, b)),
    }
}
