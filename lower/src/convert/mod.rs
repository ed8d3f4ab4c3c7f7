//! From tensors to buffers: one step for each op that computes, and none for an op that only moves elements.

mod attention;
mod control;
mod interface;
mod kernels;
mod matmul;
mod nests;
mod operand;
mod reduce;
mod sliding;

use cranelift_entity::{EntityRef, SecondaryMap};
use eggfuse_dialects::loops::{Access, Buffer, BufferId, Program, Step, Storage, Work};
use eggfuse_dialects::prim::{self, Binary, Reduction, Slice, Window};
use eggfuse_dialects::shapes::{inverse_permutation, is_like_a_mask};
use eggfuse_ir::{
    AXES, AXIS, Attr, Dim, Elem, Form, Function, Guard, Location, Operation, RegionId, Relation, Result,
    SYMBOL, Semantics, Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::access;
use operand::{Elements, Operand};

/// Lowers a tensor-level function, without fusing anything.
pub fn convert_to_loops(function: &Function) -> Result<Program> {
    let mut function = function.clone();
    // Loop fusion makes one loop of a composite that has no kernel.
    function.sweep(|b, op| b.expand(op, &kernels::has_kernel))?;
    function.remove_dead_ops();
    let mut converter = Converter::new(&function);
    converter.convert_params()?;
    converter.region(Function::BODY)?;
    converter.convert_outputs()
}

struct Converter<'a> {
    function: &'a Function,
    /// Its steps are those of the block being converted.
    program: Program,
    operands: FxHashMap<Value, Operand>,
    /// The op that uses each value, or `None` if several do or it is yielded.
    sole_users: FxHashMap<Value, Option<&'a Operation>>,
    /// The results of the `prim.update_slice`s that lead from a tied parameter to its output.
    in_place: FxHashSet<Value>,
    /// How often each buffer has been updated in place.
    versions: SecondaryMap<BufferId, usize>,
    /// Buffers whose declared shape a `loop.call` relies on.
    shaped: FxHashSet<BufferId>,
    /// Earlier buffers were written before the last size was found, when no output has a place yet.
    first_of_stage: BufferId,
    /// 1 if the block runs and 0 if not, as far as dimensions decide that.
    reached: Dim,
    loc: Location,
}

impl<'a> Converter<'a> {
    fn new(function: &'a Function) -> Converter<'a> {
        let mut sole_users = FxHashMap::default();
        for region in function.regions_within(Function::BODY) {
            let uses =
                function.ops(region).flat_map(|op| op.operands.iter().map(move |value| (value, Some(op))));
            for (&value, user) in uses.chain(function[region].yields.iter().map(|value| (value, None))) {
                sole_users.entry(value).and_modify(|user| *user = None).or_insert(user);
            }
        }
        Converter {
            function,
            program: Program::with_interface_of(function),
            operands: FxHashMap::default(),
            sole_users,
            in_place: FxHashSet::default(),
            versions: SecondaryMap::new(),
            shaped: FxHashSet::default(),
            first_of_stage: BufferId::new(0),
            reached: Dim::ONE,
            loc: function.loc.clone(),
        }
    }

    fn region(&mut self, region: RegionId) -> Result<()> {
        for op in self.function.ops(region) {
            self.loc = op.loc.clone();
            let results = self.operation(op).map_err(|error| error.or_at(&op.loc))?;
            self.operands.extend(op.results.iter().copied().zip(results));
        }
        Ok(())
    }

    fn operation(&mut self, op: &Operation) -> Result<Vec<Operand>> {
        if op.is(&prim::OPAQUE) {
            return Err(prim::cannot_run(&op.attrs));
        }
        let inputs = op.operands.iter().map(|&value| self.operand(value)).collect::<Result<Vec<_>>>()?;
        let types = self.function.types(&op.results);
        if op.is(&prim::IF) {
            return self.branch(op, &inputs, &types);
        }
        if op.is(&prim::LOOP) {
            return self.repeat(op, &inputs, &types);
        }
        if op.is(&prim::BIND) {
            let size = self.whole_buffer(&inputs[0]);
            self.push(Work::Bind { size, symbol: SYMBOL.of(&op.attrs) });
            self.first_of_stage = self.program.buffers.next_key();
            return Ok(Vec::new());
        }
        if types.is_empty() || !types.iter().all(Type::is_tensor) {
            return Err(format!("expected an op on tensors, found {}", op.kind.name).into());
        }
        match self.literal(op, &types[0])?.or_else(|| self.view(op, &inputs, &types[0])) {
            Some(result) => Ok(vec![result]),
            None => self.compute(op, &inputs, &types),
        }
    }

    /// The result of an op that has no operands.
    fn literal(&mut self, op: &Operation, ty: &Type) -> Result<Option<Operand>> {
        Ok(Some(match op.kind {
            kind if kind == &prim::WEIGHT => self.declare(ty, Storage::Weight(op.attrs.clone())),
            kind if kind == &prim::CONSTANT => match op.attrs.get("value") {
                Some(Attr::List(_) | Attr::Bytes(_)) => self.declare(ty, Storage::Constant(op.attrs.clone())),
                _ => {
                    let value = prim::constant_value(&op.attrs, &Type::scalar(ty.elem()))?.get(0);
                    Operand::repeated(Elements::Splat(value), Dim::ZERO, ty)
                }
            },
            kind if kind == &prim::IOTA => {
                Operand { elements: Elements::Index, access: Access::contiguous(ty.shape()), ty: ty.clone() }
            }
            kind if kind == &prim::DIM => self.dimensions(&prim::dim_values(&op.attrs), ty),
            _ => return Ok(None),
        }))
    }

    /// The result of an op that index arithmetic can stand for.
    fn view(&mut self, op: &Operation, inputs: &[Operand], ty: &Type) -> Option<Operand> {
        let x = inputs.first()?;
        Some(match op.kind {
            kind if kind == &prim::RESHAPE => {
                self.guard(x.ty.element_count(), Relation::Equal, ty.element_count());
                self.reshape(x, ty.shape())
            }
            kind if kind == &prim::TRANSPOSE => x.transpose(&prim::PERM.of(&op.attrs)),
            kind if kind == &prim::BROADCAST => x.broadcast(ty.shape()),
            kind if kind == &prim::SLICE => self.checked_slice(x, &Slice::of(&op.attrs)),
            kind if kind == &prim::WINDOW => x.window(Window::of(&op.attrs), ty.shape()),
            kind if kind == &prim::CAST && [x.ty.elem(), x.ty.elem().widened()].contains(&ty.elem()) => {
                Operand { ty: ty.clone(), ..x.clone() }
            }
            _ => return None,
        })
    }

    fn compute(&mut self, op: &Operation, inputs: &[Operand], types: &[Type]) -> Result<Vec<Operand>> {
        let ty = &types[0];
        if let Some((inputs, once)) = without_repeats(op, inputs, ty) {
            return Ok(vec![self.compute(op, &inputs, &[once])?[0].broadcast(ty.shape())]);
        }
        let is_elementwise = prim::is_elementwise(op.kind) || op.is(&prim::CHECK_INDEX);
        if let Some(reduction) = Reduction::of(op.kind) {
            return Ok(vec![self.reduce(reduction, &inputs[0], &AXES.of(&op.attrs), ty)]);
        }
        // A mask that is the outer product of two vectors can join the loops that read it.
        if op.is(&prim::MATMUL) && inputs[0].shape().last() == Some(&Dim::ONE) && is_like_a_mask(ty) {
            return Ok(vec![self.elementwise(
                &Operation { kind: Binary::Mul.kind(), ..op.clone() },
                inputs,
                ty,
            )]);
        }
        if let Some(def) = sliding::kernel(self.function, op) {
            return Ok(vec![self.slide(def, op, inputs, ty)]);
        }
        if let Some(def) = matmul::product_kernel(op, ty) {
            return Ok(vec![self.product(def, op, inputs, ty)]);
        }
        let result = match op.kind {
            _ if is_elementwise => self.elementwise(op, inputs, ty),
            kind if kind == &prim::CONCAT => self.concat(inputs, AXIS.of(&op.attrs), ty),
            kind if kind == &prim::GATHER => self.gather(&inputs[0], &inputs[1], AXIS.of(&op.attrs), ty),
            kind if kind == &prim::UPDATE_SLICE => self.update_slice(op, &inputs[0], &inputs[1]),
            kind if kind == &prim::MATMUL => self.wide_matmul(&inputs[0], &inputs[1], ty),
            kind if kind == &prim::CUMSUM && ty.elem().bytes() >= 4 => {
                self.cumsum(&inputs[0], AXIS.of(&op.attrs))
            }
            kind if attention::is_attention(kind) => self.attention(op, inputs, ty)?,
            kind if kind == &prim::EINSUM => return Err("run --einsum-to-matmul before lowering".into()),
            kind if !matches!(kind.semantics, Semantics::Structural) => {
                return Ok(self.call(op, inputs, types));
            }
            kind => return Err(format!("cannot lower {}", kind.name).into()),
        };
        Ok(vec![result])
    }

    fn operand(&self, value: Value) -> Result<Operand> {
        let operand = &self.operands[&value];
        match operand.elements {
            Elements::Buffer { id, version } if version != self.versions[id] => {
                Err("a tied parameter is updated in place, so its old value cannot be used after the update"
                    .into())
            }
            _ => Ok(operand.clone()),
        }
    }

    /// Slices that only symbols keep in range are checked in each call.
    fn checked_slice(&mut self, x: &Operand, slice: &Slice) -> Operand {
        if slice.size != 0 {
            let (low, high) = slice.ends();
            self.guard(Dim::ZERO, Relation::AtMost, low);
            self.guard(high + 1, Relation::AtMost, x.shape()[slice.axis].clone());
        }
        x.slice(slice)
    }

    /// Adds a guard, which holds trivially in a call whose dimensions do not lead to this block.
    fn guard(&mut self, lhs: Dim, relation: Relation, rhs: Dim) {
        let guard = Guard { lhs, relation, rhs, loc: self.loc.clone() };
        if !guard.is_trivial() {
            let (lhs, rhs) = (&guard.lhs * &self.reached, &guard.rhs * &self.reached);
            self.program.signature.add_guard(Guard { lhs, rhs, ..guard });
        }
    }

    fn declare(&mut self, ty: &Type, storage: Storage) -> Operand {
        let buffer = Buffer { ty: ty.with_form(Form::Buffer), storage, loc: self.loc.clone() };
        Operand::whole(self.program.buffers.push(buffer), ty)
    }

    fn temporary(&mut self, ty: &Type) -> Operand {
        self.declare(ty, Storage::UNPLANNED)
    }

    /// A temporary whose neighbours in memory lie along `inner`, if that is given, and not along the last axis.
    fn temporary_along(&mut self, ty: &Type, inner: Option<usize>) -> Operand {
        let order = operand::ending_with(inner, ty.rank());
        self.temporary(&ty.with_shape(access::select(ty.shape(), &order)))
            .transpose(&inverse_permutation(&order))
    }

    /// The element type in memory, if `x` is in memory.
    fn stored_elem(&self, x: &Operand) -> Option<Elem> {
        Some(self.program.buffers[x.view()?.buffer].ty.elem())
    }

    fn push(&mut self, work: Work) {
        self.program.steps.push(Step { work, loc: self.loc.clone() });
    }
}

/// The operands and the result type of `op` at index 0 of each symbolic axis, if all that it reads only repeats along
/// those. So a weight that is expanded to the batch is still worked on once, at load.
fn without_repeats(op: &Operation, inputs: &[Operand], ty: &Type) -> Option<(Vec<Operand>, Type)> {
    let own_axes = if op.is(&prim::MATMUL) { 2 } else { prim::is_elementwise(op.kind).then_some(0)? };
    let is_symbolic = |size: &Dim| size.as_constant().is_none();
    let repeats = |x: &Operand| {
        let mut axes = x.shape().iter().zip(&x.access.strides).rev().enumerate();
        axes.all(|(back, (size, stride))| !is_symbolic(size) || (*stride == 0 && back >= own_axes))
    };
    if !ty.shape().iter().any(is_symbolic) || !inputs.iter().all(repeats) {
        return None;
    }
    let once = |ty: &Type| {
        ty.with_shape(ty.shape().iter().map(|size| if is_symbolic(size) { Dim::ONE } else { size.clone() }))
    };
    Some((inputs.iter().map(|x| x.through(x.access.clone(), once(&x.ty).shape())).collect(), once(ty)))
}
