//! The ops that become loop nests.

use eggfuse_dialects::loops::{Access, Body, BufferId, Inst, Nest, Node, NodeId, Store, Work};
use eggfuse_dialects::prim::{self, Binary, Reduction, Slice, Unary};
use eggfuse_ir::{Dim, Elem, Form, Operation, Shape, Type};

use super::Converter;
use super::operand::{Elements, Operand};

/// The most elements that a reduction over separate axes, such as a pooling window, is unrolled for.
const MAX_UNROLLED: usize = 32;

impl Converter<'_> {
    /// Adds a nest over the axes of `target` that stores what `compute` builds.
    pub(super) fn fill(&mut self, target: &Operand, compute: impl FnOnce(&mut Body) -> NodeId) {
        let mut body = Body::default();
        let value = compute(&mut body);
        body.stores.push(Store { value, view: target.view().expect("a target is in memory") });
        let mut extents = Shape::from(target.shape());
        if extents.is_empty() {
            extents.push(Dim::ONE);
            body =
                body.map_accesses(|access| Some(access.with_strides([0]))).expect("the change never fails");
        }
        let rows = &extents[..extents.len() - usize::from(body.reduces())];
        if !rows.contains(&Dim::ZERO) {
            self.push(Work::Nest(Nest { extents, body, tile: None }));
        }
    }

    pub(super) fn copy(&mut self, x: &Operand, target: &Operand) {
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
        x.reshape(shape).unwrap_or_else(|| self.materialize(x).through(Access::contiguous(shape), shape))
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
        let result = self.temporary(ty);
        self.fill(&result, |body| {
            let x: Vec<NodeId> = inputs.iter().map(|input| input.broadcast(ty.shape()).load(body)).collect();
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

    pub(super) fn reduce(&mut self, reduction: Reduction, x: &Operand, axes: &[usize], ty: &Type) -> Operand {
        let kept: Vec<usize> = (0..ty.rank()).filter(|axis| !axes.contains(axis)).collect();
        let result = self.temporary(ty);
        let (rows, reduced) = (result.transpose(&kept), x.transpose(axes));
        let count = reduced.ty.element_count();
        let extents = [rows.shape(), std::slice::from_ref(&count)].concat();
        let ordered = x.transpose(&[&kept, axes].concat());
        let finish = |body: &mut Body, total| {
            if reduction == Reduction::Mean { mean(body, total, &count, extents.len()) } else { total }
        };
        // A few elements that do not lie along one row are combined one by one, which saves a copy.
        match reduced.ty.static_sizes().filter(|_| ordered.reshape(&extents).is_none()) {
            Some(sizes) if (1..=MAX_UNROLLED).contains(&sizes.iter().product()) => self.fill(&rows, |body| {
                let total = unrolled(body, reduction, &x.transpose(&kept), &reduced.access, &sizes);
                finish(body, total)
            }),
            _ => {
                let lanes = self.reshape(&ordered, &extents);
                self.fill(&rows.place(0, &extents), |body| {
                    let element = lanes.load(body);
                    let kind = if reduction == Reduction::Mean { Reduction::Sum } else { reduction };
                    let total = body.push(ty.elem().widened(), Inst::Reduce(kind, element));
                    finish(body, total)
                });
            }
        }
        result
    }

    pub(super) fn concat(&mut self, parts: &[Operand], axis: usize, ty: &Type) -> Operand {
        let result = self.temporary(ty);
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
        let result = self.temporary(ty);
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

fn mean(body: &mut Body, total: NodeId, count: &Dim, rank: usize) -> NodeId {
    let elem = body[total].elem;
    let count = match count.as_constant() {
        Some(count) => body.add(Node::constant(elem, count.into())),
        None => {
            let access = Access { offset: count.clone(), strides: Shape::from_elem(Dim::ZERO, rank) };
            let index = body.push(Elem::I64, Inst::Index(access));
            body.push(elem, Inst::Cast(index))
        }
    };
    body.push(elem, Inst::Binary(Binary::Div, total, count))
}

/// Combines `first` with its copies at each offset that `window` reaches over `sizes`.
fn unrolled(
    body: &mut Body,
    reduction: Reduction,
    first: &Operand,
    window: &Access,
    sizes: &[usize],
) -> NodeId {
    let elements: Vec<NodeId> = (0..sizes.iter().product())
        .map(|flat: usize| {
            let index = |axis: usize| flat / sizes[axis + 1..].iter().product::<usize>() % sizes[axis];
            let shift: Dim =
                window.strides.iter().enumerate().map(|(axis, stride)| stride * index(axis)).sum();
            let access = Access { offset: &first.access.offset + shift, ..first.access.clone() };
            first.through(access, first.shape()).load(body)
        })
        .collect();
    let elem = body[elements[0]].elem;
    elements[1..]
        .iter()
        .fold(elements[0], |total, &x| body.push(elem, Inst::Binary(reduction.combiner(), total, x)))
}
