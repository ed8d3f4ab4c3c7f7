//! One step, fitted to the sizes of one call.
#![expect(unsafe_code)]

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{BufferId, Call, Work};
use eggfuse_ir::{Bindings, Eval, Result, Semantics, Sizes, TensorMut, TensorRef, Type};
use smallvec::SmallVec;

use crate::codegen::BoundKernel;
use crate::executable::{Compiled, Executable};
use crate::interp::Interpreter;
use crate::machine::{Engine, Machine};
use crate::memory::Memory;
use crate::{bounds, native};

/// The sizes of each buffer in one call, or why it has none, which matters only if a step uses it.
#[derive(Default)]
pub(crate) struct Extents(SecondaryMap<BufferId, Option<Result<Sizes, String>>>);

impl Extents {
    pub(crate) fn measure(&mut self, id: BufferId, ty: &Type, bindings: &Bindings) {
        self.0[id] = Some(ty.sizes(bindings));
    }

    pub(crate) fn sizes(&self, id: BufferId) -> Result<&[usize], String> {
        let measured = self.0[id].as_ref().expect("buffers are measured before they are used");
        measured.as_deref().map_err(String::clone)
    }

    /// In elements.
    pub(crate) fn length(&self, id: BufferId) -> Result<usize, String> {
        Ok(self.sizes(id)?.iter().product())
    }
}

/// A step whose accesses all lie within their buffers, and whose points write distinct elements.
pub(crate) enum Fitted {
    Nest(BoundKernel),
    Matmul(Box<native::Matmul>),
    Attention(Box<native::Attention>),
    /// Works out its sizes as it runs.
    Interpreted,
}

impl Fitted {
    pub(crate) fn new(
        executable: &Executable,
        step: &Compiled,
        extents: &Extents,
        bindings: &Bindings,
    ) -> Result<Fitted> {
        for reach in &step.reaches {
            reach.check(extents.length(reach.buffer)?, bindings)?;
        }
        let loops = step.work.body().map(|(_, loops)| bounds::extents(loops, bindings)).transpose()?;
        let elem = |id: BufferId| executable.buffers[id].ty.elem();
        Ok(match (&step.work, step.kernel.as_ref().zip(loops)) {
            (Work::Nest(nest), Some((kernel, loops))) => {
                Fitted::Nest(kernel.bind(&loops, nest.tile, bindings)?)
            }
            (Work::Matmul(matmul), Some((kernel, loops))) => {
                Fitted::Matmul(Box::new(native::Matmul::new(matmul, kernel, loops, &elem, bindings)?))
            }
            (Work::Attention(call), _) if executable.machine.engine != Engine::Interpreter => {
                Fitted::Attention(Box::new(native::Attention::new(call, bindings)?))
            }
            _ => Fitted::Interpreted,
        })
    }

    pub(crate) fn scratch_bytes(&self, machine: &Machine) -> usize {
        match self {
            Fitted::Matmul(matmul) => matmul.scratch_bytes(machine),
            Fitted::Attention(attention) => attention.scratch_bytes(machine.threads()),
            _ => 0,
        }
    }

    /// # Safety
    /// `self` was made from the other arguments. Each buffer that the step touches is in `memory` with its
    /// size in `extents`, or its scratch size, and those that it writes are writable and overlap no other.
    pub(crate) unsafe fn run(
        &self,
        executable: &Executable,
        step: &Compiled,
        extents: &Extents,
        bindings: &Bindings,
        memory: &Memory,
    ) -> Result<()> {
        let machine = &*executable.machine;
        // SAFETY: the caller's promise, and `new` checked every access against `extents`.
        unsafe {
            match (self, &step.work) {
                (Fitted::Nest(kernel), _) => kernel.run(memory.addresses(), &machine.pool)?,
                (Fitted::Matmul(matmul), _) => matmul.run(machine, &step.packed, memory),
                (Fitted::Attention(attention), _) => attention.run(machine, memory),
                (Fitted::Interpreted, Work::Call(call)) => {
                    evaluate(executable, call, extents, bindings, memory)?
                }
                (Fitted::Interpreted, work) => {
                    Interpreter::new(&executable.buffers, bindings, memory).run(work)?
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// As for [`Fitted::run`].
unsafe fn evaluate(
    executable: &Executable,
    call: &Call,
    extents: &Extents,
    bindings: &Bindings,
    memory: &Memory,
) -> Result<(), String> {
    let Semantics::Eval(eval) = call.kind.semantics else { unreachable!("only primitives are called") };
    let elem = |id: BufferId| executable.buffers[id].ty.elem();
    let mut operands = SmallVec::<[TensorRef<'_>; 4]>::new();
    for &id in &call.operands {
        // SAFETY: the caller's promise; a step reads nothing that it writes.
        let data = unsafe { memory.bytes(id) };
        operands.push(TensorRef { elem: elem(id), sizes: extents.sizes(id)?, data });
    }
    // SAFETY: the caller's promise.
    let data = unsafe { memory.bytes_mut(call.result) };
    let result = TensorMut { elem: elem(call.result), sizes: extents.sizes(call.result)?, data };
    eval(&Eval { operands: &operands, attrs: &call.attrs, bindings }, &mut [result])
        .map_err(|message| format!("{}: {message}", call.kind.name))
}
