//! The verifier of loop programs. The runtime's `unsafe` code relies on each of these invariants.
//!
//! Buffers:
//! - The first ones are the signature's parameters, with their types, and are `tied` as its outputs say.
//! - Each output is its own `loop.output`, or the parameter that it is tied to.
//! - Only a temporary is scratch, which is used as nothing else. A constant buffer has a static shape.
//!
//! Bodies:
//! - A node comes after its operands, and has the type that its op gives for theirs. A load or a store has the
//!   type of its buffer, widened.
//! - An access has a stride for each loop, and a gather's index is a checked one.
//! - A store that is the same for a whole row stores a value that is too.
//! - An epilogue has an accumulator for each side, and neither reduces nor checks indices.
//! - A score body has one accumulator and an f32 result, and neither reduces nor stores. No other body has a result.
//! - There are at most [`MAX_BODY_NODES`] nodes, and twice as many nodes and stores.
//!
//! Kernels:
//! - The attributes, and the number, element types, ranks and strides of the views, are as the [`KernelDef`] says.
//! - One whose sides differ in width comes apart into [one call for each](KernelCall::parts).
//! - The op that it computes accepts the views that it reads, and gives the types of those that it writes.
//!
//! Steps:
//! - Only temporaries, outputs, globals and tied parameters are written.
//! - A step that writes a buffer uses it in no other way, except that a body may load just what it stores.
//! - A step that writes a global touches only constant buffers, and depends on no symbol.
//! - A branch's flag is one boolean, and a bound size is one i64.
//! - A loop's body ends with a yield, and there is no other. It names a buffer for each state and each stack, with the
//!   elements of the state or of a row, and none that the loop writes. A conditional loop has a flag and no stacks.
//! - No arm or body binds a symbol, and no step up to one that does uses an output or writes a parameter.
//! - Every access lies within its buffer, and no two points write one element. That depends on sizes, so
//!   whoever runs a step first calls [`Touch::check`] with them. The verifier makes the same call, and refuses a
//!   step that is sure to run and sure to fail it.

use std::collections::HashSet;
use std::ops::Deref;

use cranelift_entity::EntityRef;
use eggfuse_ir::{Bindings, Cause, Diagnostic, Dim, Elem, Form, Infer, MAX_RANK, Result, Type, Types};

use super::{
    Body, Buffer, BufferId, Computation, Condition, Inst, KernelCall, KernelDef, Loop, MAX_BATCH_RANK,
    MAX_BODY_NODES, MAX_SIDES, NodeId, Program, Step, Storage, Touch, Toucher, Work, loop_sizes,
};
use crate::prim::Reduction;

/// A program that has passed [`Program::verify`], and has not changed since.
#[derive(Clone, Debug)]
pub struct Verified(Program);

impl Verified {
    pub fn into_program(self) -> Program {
        self.0
    }
}

impl Deref for Verified {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.0
    }
}

impl Program {
    pub fn verify(self) -> Result<Verified> {
        let verifier = Verifier { program: &self, sample: sample_sizes(&self) };
        for buffer in self.buffers.values() {
            check_buffer(buffer).map_err(|message| Diagnostic::at(&buffer.loc, message))?;
        }
        verifier.interface().map_err(|error| error.or_at(&self.signature.loc))?;
        verifier.steps(&self.steps, true)?;
        verifier.stages()?;
        Ok(Verified(self))
    }
}

/// Small values for the symbols that meet the guards, or else none.
fn sample_sizes(program: &Program) -> Bindings {
    let symbols = program.symbols();
    let samples = [2, 1, 64].map(|size| symbols.iter().map(|symbol| (symbol.clone(), size)).collect());
    let is_valid =
        |sample: &Bindings| program.signature.guards.iter().all(|guard| guard.check(sample).is_ok());
    samples.into_iter().find(is_valid).unwrap_or_default()
}

fn check_buffer(buffer: &Buffer) -> Result<(), String> {
    let ty = &buffer.ty;
    if let Some((kind, attrs)) = buffer.storage.declaration() {
        kind.result_types(&Infer {
            operands: &[],
            attrs: &attrs,
            declared: std::slice::from_ref(ty),
            regions: &[],
        })
        .map_err(|error| error.into_message())?;
    }
    if ty.form() != Form::Buffer
        && !matches!((ty.form(), &buffer.storage), (Form::Scratch, Storage::Arena { .. }))
    {
        return Err(format!("expected a buffer, found {ty}"));
    }
    if buffer.storage.is_constant() && ty.static_sizes().is_none() {
        return Err(format!("expected a weight, a constant or a global to have no symbols, found {ty}"));
    }
    Ok(())
}

struct Verifier<'a> {
    program: &'a Program,
    sample: Bindings,
}

impl Verifier<'_> {
    fn interface(&self) -> Result<()> {
        let Program { signature, buffers, outputs, .. } = self.program;
        let expected = Program::with_interface_of(signature).buffers;
        let params = buffers.iter().filter(|(_, buffer)| matches!(buffer.storage, Storage::Param { .. }));
        if !params
            .map(|(id, it)| (id, &it.ty, &it.storage))
            .eq(expected.iter().map(|(id, it)| (id, &it.ty, &it.storage)))
            || (expected.len(), outputs.len()) != (signature.params.len(), signature.outputs.len())
        {
            return Err("expected a buffer for each parameter and each output of the signature".into());
        }
        let mut returned = HashSet::new();
        for (output, &id) in signature.outputs.iter().zip(outputs) {
            let is_its_own = match output.tied {
                Some(param) => id.index() == param && param < expected.len(),
                None => buffers.get(id).is_some_and(|buffer| buffer.storage == Storage::Output),
            };
            if !is_its_own || !returned.insert(id) {
                return Err(format!(
                    "expected {:?} to be its own loop.output, or its tied parameter",
                    output.name
                )
                .into());
            }
        }
        match buffers.iter().find(|(id, buffer)| buffer.storage == Storage::Output && !returned.contains(id))
        {
            Some((_, buffer)) => Err(Diagnostic::at(&buffer.loc, "this loop.output is not returned")),
            None => Ok(()),
        }
    }

    /// The caller gives places for the outputs only once every size is known.
    fn stages(&self) -> Result<()> {
        let (steps, buffers) = (self.program.all_steps(), &self.program.buffers);
        let early = steps.iter().rev().skip_while(|step| step.work.bound_symbol().is_none());
        let needs_place = |touch: &Touch| match buffers[touch.buffer].storage {
            Storage::Param { .. } => touch.writes,
            ref storage => *storage == Storage::Output,
        };
        match early.filter(|step| step.work.touches().iter().any(needs_place)).last() {
            Some(step) => Err(Diagnostic::at(&step.loc, "a step before a loop.bind cannot use an output")),
            None => Ok(()),
        }
    }

    fn steps(&self, steps: &[Step], are_sure_to_run: bool) -> Result<()> {
        steps.iter().try_for_each(|step| {
            self.step(&step.work, are_sure_to_run).map_err(|error| error.or_at(&step.loc))
        })
    }

    fn step(&self, work: &Work, is_sure_to_run: bool) -> Result<()> {
        match work {
            Work::Nest(nest) => {
                expect_count("extents", nest.extents.len(), 1, MAX_RANK + 1)?;
                self.body(&nest.body, nest.extents.len(), None)?;
            }
            Work::Kernel(call) => {
                self.kernel(call).map_err(|message| format!("{}: {message}", call.def.op.name))?
            }
            Work::Loop(repeated) => self.repeated(repeated)?,
            Work::Yield(_) => return Err("expected loop.yield only at the end of a loop.for".into()),
            Work::Bind { .. } if !is_sure_to_run => {
                return Err("expected loop.bind outside any branch or loop".into());
            }
            Work::Bind { size, .. } => self.expect_single("the size", *size, Elem::I64)?,
            Work::Branch(branch) => {
                if let Condition::Flag(flag) = branch.condition {
                    self.expect_single("the condition", flag, Elem::Bool)?;
                }
                branch.arms.iter().try_for_each(|arm| self.steps(arm, false))?;
            }
        }
        let touches = work.touches();
        self.writes(&touches)?;
        let runs_at_load = work.runs_at_load(&self.program.buffers);
        if runs_at_load {
            let reads_constants =
                touches.iter().all(|touch| self.program.buffers[touch.buffer].storage.is_constant());
            if !reads_constants || !work.can_run_at_load() {
                return Err(
                    "a step that depends on a symbol, an input or the arena cannot write a loop.global"
                        .into(),
                );
            }
        }
        if is_sure_to_run || runs_at_load {
            self.bounds(work, &touches).map_err(|error| error.caused_by(Cause::Model))?;
        }
        Ok(())
    }

    fn repeated(&self, repeated: &Loop) -> Result<()> {
        let Loop { turns, index, states, stacks, body } = repeated;
        self.expect_single("the index", *index, Elem::I64)?;
        match states.first() {
            _ if !turns.conditional => {}
            Some(&flag) if stacks.is_empty() => self.expect_single("the condition", flag, Elem::Bool)?,
            _ => return Err("expected a conditional loop to have a state and no stacks".into()),
        }
        let Some((Step { work: Work::Yield(yielded), .. }, steps)) = body.split_last() else {
            return Err("expected a loop.for to end with a loop.yield".into());
        };
        let carried = states.len() + stacks.len();
        expect_count("buffers to yield", yielded.len(), carried, carried)?;
        for (position, (target, &source)) in repeated.buffers().skip(1).zip(yielded).enumerate() {
            let rows = if position < states.len() { &Dim::ONE } else { &turns.count };
            let (to, from) = (self.buffer_type(target)?, self.buffer_type(source)?);
            if (to.elem(), to.element_count()) != (from.elem(), from.element_count() * rows) {
                return Err(format!("expected {rows} of {from} to fill {to}").into());
            }
            if repeated.buffers().any(|id| id == source) {
                return Err("a loop cannot yield a buffer that it writes".into());
            }
        }
        self.steps(steps, false)
    }

    fn expect_single(&self, what: &str, id: BufferId, elem: Elem) -> Result<(), String> {
        match self.buffer_type(id)? {
            ty if ty.elem() == elem && ty.element_count() == 1 => Ok(()),
            ty => Err(format!("expected {what} to be a buffer of one {elem}, found {ty}")),
        }
    }

    fn buffer_type(&self, id: BufferId) -> Result<&Type, String> {
        match self.program.buffers.get(id) {
            Some(buffer) if buffer.ty.form() == Form::Buffer => Ok(&buffer.ty),
            Some(buffer) => Err(format!("expected a buffer, found {}", buffer.ty)),
            None => Err(format!("{id} is not declared")),
        }
    }

    fn kernel(&self, call: &KernelCall) -> Result<(), String> {
        let def: &KernelDef = call.def;
        def.op.check_attrs(&call.text_attrs())?;
        let sizes = def.extent_names().count();
        expect_count("extents", call.extents.len(), sizes, sizes + MAX_BATCH_RANK)?;
        let counts = def.views.iter().map(|view| (view.count)(&call.attrs).into_inner());
        let (least, most) =
            counts.fold((0, 0usize), |sum, count| (sum.0 + count.0, sum.1.saturating_add(count.1)));
        let each_side = def.side.len();
        expect_count(
            "buffers",
            call.views.len(),
            least + each_side,
            most.saturating_add(MAX_SIDES * each_side),
        )?;
        if call.sides().any(|side| side.len() != each_side) {
            return Err(format!("expected {each_side} buffers for each side"));
        }
        for (view_def, view) in call.operands() {
            self.buffer_type(view.buffer)?;
            if !view_def.axes.is_empty() {
                view.access.expect_rank(call.shape_of(view_def).len())?;
            }
            if view_def.has_dense_rows && view.access.strides.last() != Some(&Dim::ONE) {
                return Err(format!("expected the last stride of `{}` to be 1", view_def.name));
            }
        }
        let is_scratch =
            |id| self.program.buffers.get(id).is_some_and(|buffer| buffer.ty.form() == Form::Scratch);
        if call.scratch.is_some_and(|scratch| !def.has_scratch || !is_scratch(scratch)) {
            return Err("expected scratch only where the kernel needs it, and from a loop.alloc".into());
        }
        if (call.epilogue.is_some(), call.score.is_some()) != (def.has_epilogue(), def.has_score()) {
            return Err("expected the body that the kernel declares, and no other".into());
        }
        if let Some(body) = &call.epilogue {
            self.body(body, call.extents.len(), Some(call))?;
        }
        if let Some((body, extents)) = call.score_body() {
            self.body(body, extents.len(), Some(call))?;
        }
        for part in call.checked_parts()? {
            part.computations(&self.program.buffers)?.iter().try_for_each(check_computation)?;
        }
        Ok(())
    }

    /// `call` is `None` for a nest.
    fn body(&self, body: &Body, rank: usize, call: Option<&KernelCall>) -> Result<(), String> {
        expect_count("ops in a body", body.len(), 0, MAX_BODY_NODES)?;
        expect_count("ops and stores in a body", body.len() + body.stores.len(), 0, 2 * MAX_BODY_NODES)?;
        body.accesses().try_for_each(|access| access.expect_rank(rank))?;
        if call.is_some_and(|call| call.def.has_score()) {
            let gives_f32 =
                body.result.is_some_and(|id| id.index() < body.len() && body[id].elem == Elem::F32);
            if !gives_f32 || body.reduces() || !body.stores.is_empty() {
                return Err("a score body must yield an f32, and cannot reduce or store".into());
            }
        } else if body.result.is_some() {
            return Err("only a score body yields".into());
        } else if call.is_some() && !body.can_be_epilogue() {
            return Err("an epilogue cannot reduce or check an index".into());
        }
        for (id, node) in body.nodes() {
            let is_in_order = node.operands().iter().all(|&operand| operand < id);
            if !is_in_order || node.elem.is_half() || !self.is_well_typed(body, id, call)? {
                return Err(format!("expected a well-typed op on earlier values, found {node:?}"));
            }
        }
        let uniform = body.uniform_nodes();
        for store in &body.stores {
            let target = self.buffer_type(store.view.buffer)?;
            if store.value.index() >= body.len() || body[store.value].elem != target.elem().widened() {
                return Err(format!("expected a store to {target} of {}", target.elem().widened()));
            }
            if store.view.access.is_uniform() && !uniform[store.value.index()] {
                return Err(
                    "a store with a last stride of 0 needs a value that is the same along the row".into()
                );
            }
        }
        Ok(())
    }

    fn is_well_typed(&self, body: &Body, id: NodeId, call: Option<&KernelCall>) -> Result<bool, String> {
        let of = |id: NodeId| body[id].elem;
        let gives = |elem: Option<Elem>| elem == Some(of(id));
        Ok(match body[id].inst {
            Inst::Constant(_) | Inst::Cast(_) => true,
            Inst::Index(_) => of(id) == Elem::I64,
            Inst::Load { ref view, ref gather } => {
                if gather
                    .as_ref()
                    .is_some_and(|(index, _)| !matches!(body[*index].inst, Inst::CheckIndex { .. }))
                {
                    return Err("expected the index of a load to come from prim.check_index".into());
                }
                of(id) == self.buffer_type(view.buffer)?.elem().widened()
            }
            Inst::Accumulator(side) => {
                call.is_some_and(|call| side < call.sides().len().max(1) && of(id) == call.def.accumulator)
            }
            Inst::CheckIndex { index, .. } => of(index).is_integer() && of(id) == Elem::I64,
            Inst::Unary(op, x) => gives(op.result_elem(of(x))),
            Inst::Binary(op, a, b) => of(a) == of(b) && gives(op.result_elem(of(a))),
            Inst::Select(condition, a, b) => [of(condition), of(a), of(b)] == [Elem::Bool, of(id), of(id)],
            Inst::Round(to, x) => to.is_half() && [of(x), of(id)] == [Elem::F32; 2],
            Inst::Reduce(kind, x) => kind != Reduction::Mean && gives(kind.combiner().result_elem(of(x))),
        })
    }

    fn writes(&self, touches: &[Touch]) -> Result<(), String> {
        for (at, written) in touches.iter().enumerate().filter(|(_, touch)| touch.writes) {
            let storage = &self.program.buffers[written.buffer].storage;
            if matches!(storage, Storage::Param { tied: false } | Storage::Weight(_) | Storage::Constant(_)) {
                return Err(
                    "cannot write to a weight, a constant, or a parameter that no output is tied to".into()
                );
            }
            let is_own_load = |touch: &Touch| {
                !touch.writes
                    && ![touch.by, written.by].contains(&Toucher::Step)
                    && touch.range == written.range
            };
            let mut others = touches[..at].iter().chain(&touches[at + 1..]);
            if others.any(|other| other.buffer == written.buffer && !is_own_load(other)) {
                return Err(
                    "a step that writes a buffer may only load the very elements that it stores".into()
                );
            }
        }
        Ok(())
    }

    /// Few steps fail with the sample, so only they cost a proof.
    fn bounds(&self, work: &Work, touches: &[Touch]) -> Result<()> {
        let is_static = |dims: &[Dim]| dims.iter().all(|dim| dim.as_constant().is_some());
        if let Some((_, extents)) = work.body().filter(|(_, extents)| is_static(extents)) {
            loop_sizes(extents, &self.sample)?;
        }
        for touch in touches {
            for extent in touch.range.iter().flat_map(|(_, extents)| extents) {
                extent.as_constant().map(|_| self.sample.size(extent)).transpose()?;
            }
            let ty = &self.program.buffers[touch.buffer].ty;
            if let Ok(sizes) = ty.sizes(&self.sample)
                && let Err(error) = touch.check(sizes.iter().product(), &self.sample)
                && error.cause == Cause::Model
                && touch.always_fails(&ty.element_count())
            {
                return Err(error);
            }
        }
        Ok(())
    }
}

fn check_computation(Computation { kind, attrs, operands, results }: &Computation) -> Result<(), String> {
    let operands: Types = operands.iter().map(|(_, ty)| ty.clone()).collect();
    let results: Types = results.iter().map(|(_, ty)| ty.clone()).collect();
    let inferred = kind
        .result_types(&Infer { operands: &operands, attrs, declared: &results, regions: &[] })
        .map_err(|error| error.into_message())?;
    if inferred != results {
        return Err(format!("expected buffers for {inferred:?}, found ones for {results:?}"));
    }
    Ok(())
}

fn expect_count(what: &str, found: usize, least: usize, most: usize) -> Result<(), String> {
    match found {
        _ if found < least => Err(format!("expected at least {least} {what}, found {found}")),
        _ if found > most => Err(format!("expected at most {most} {what}, found {found}")),
        _ => Ok(()),
    }
}
