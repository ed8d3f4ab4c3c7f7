//! The work done once, at load: reading weights, computing globals and packing matrices for the GEMM.
#![expect(unsafe_code)]

use bytes::Bytes;
use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{BufferId, Matmul, Storage, View, Work};
use eggfuse_dialects::prim;
use eggfuse_ir::{Bindings, Form, Result, WeightRef, WeightSource, allocate_bytes};
use eggfuse_kernels::PackedMatrix;

use crate::bounds;
use crate::executable::{Compiled, Executable};
use crate::machine::{Engine, MatrixKey};
use crate::memory::Memory;
use crate::native::Operand;
use crate::step::{Extents, Fitted};

/// The contents of each constant buffer that a call reads.
#[derive(Default)]
pub(crate) struct Constants(SecondaryMap<BufferId, Option<Contents>>);

#[derive(Clone)]
enum Contents {
    Stored(Bytes),
    Computed(Vec<u8>),
}

impl Constants {
    /// Goes through the steps in order, and lets go of each buffer that no call needs as soon as it can.
    pub(crate) fn load(executable: &mut Executable, weights: &dyn WeightSource) -> Result<Constants> {
        let made = executable
            .buffers
            .values()
            .filter(|buffer| matches!(buffer.storage, Storage::Global | Storage::Constant(_)));
        let bytes =
            made.filter_map(|buffer| Some(buffer.ty.element_count().as_usize()? * buffer.ty.elem().bytes()));
        bounds::expect_memory(bytes.sum(), "the constants")?;
        let mut loader = Loader {
            weights,
            constants: Constants::default(),
            memory: Memory::new(executable.buffers.len()),
            extents: Extents::default(),
            read_by_calls: SecondaryMap::new(),
        };
        for position in 0..executable.steps.len() {
            let packed = loader.step(executable, &executable.steps[position]);
            let step = &mut executable.steps[position];
            step.packed = packed.map_err(|error| error.or_at(&step.loc))?;
            loader.let_go(executable, position);
        }
        Ok(loader.constants)
    }

    pub(crate) fn place(&self, memory: &mut Memory) {
        for (id, contents) in self.0.iter() {
            let bytes: &[u8] = match contents {
                Some(Contents::Stored(bytes)) => bytes,
                Some(Contents::Computed(bytes)) => bytes,
                None => continue,
            };
            memory.place(id, bytes.as_ptr(), bytes.len());
        }
    }
}

struct Loader<'a> {
    weights: &'a dyn WeightSource,
    constants: Constants,
    memory: Memory,
    extents: Extents,
    read_by_calls: SecondaryMap<BufferId, bool>,
}

impl Loader<'_> {
    fn step(&mut self, executable: &Executable, step: &Compiled) -> Result<Vec<Option<PackedMatrix>>> {
        let is_constant = |id: BufferId| executable.buffers[id].storage.is_constant();
        for id in step.reaches.iter().map(|reach| reach.buffer).filter(|&id| is_constant(id)) {
            self.fetch(executable, id).map_err(|error| error.or_at(&executable.buffers[id].loc))?;
        }
        let mut packed = Vec::new();
        if step.runs_at_load {
            let bindings = Bindings::default();
            let fitted = Fitted::new(executable, step, &self.extents, &bindings)?;
            // SAFETY: such a step touches only constant buffers, which are in place, and it is fitted to them.
            unsafe { fitted.run(executable, step, &self.extents, &bindings, &self.memory)? };
        } else if let Work::Matmul(matmul) = &step.work {
            packed =
                matmul.rhs.iter().map(|side| self.pack(executable, matmul, side)).collect::<Result<_>>()?;
        }
        Ok(packed)
    }

    fn let_go(&mut self, executable: &Executable, position: usize) {
        let step = &executable.steps[position];
        for (index, reach) in step.reaches.iter().enumerate() {
            if !step.runs_at_load && step.packed_reach(index).is_none() {
                self.read_by_calls[reach.buffer] = true;
            } else if let Some(weight) = weight_of(executable, reach.buffer) {
                self.weights.release(&weight);
            }
        }
        for id in step.reaches.iter().map(|reach| reach.buffer) {
            if !self.read_by_calls[id] && executable.uses.span(id).is_some_and(|span| *span.end() == position)
            {
                self.constants.0[id] = None;
            }
        }
    }

    fn fetch(&mut self, executable: &Executable, id: BufferId) -> Result<()> {
        if self.constants.0[id].is_some() {
            return Ok(());
        }
        let buffer = &executable.buffers[id];
        self.extents.measure(id, &buffer.ty, &Bindings::default());
        let length = self.extents.length(id)? * buffer.ty.elem().bytes();
        let contents = self.constants.0[id].insert(match &buffer.storage {
            Storage::Weight(attrs) => {
                Contents::Stored(self.weights.read(&prim::weight_ref(attrs, &buffer.ty))?)
            }
            Storage::Constant(attrs) => Contents::Stored(
                prim::constant_value(attrs, &buffer.ty.with_form(Form::Tensor))?.data().clone(),
            ),
            _ => Contents::Computed(allocate_bytes(length)?),
        });
        let (start, found) = match contents {
            Contents::Stored(bytes) => (bytes.as_ptr(), bytes.len()),
            Contents::Computed(bytes) => (bytes.as_mut_ptr().cast_const(), bytes.len()),
        };
        if found != length {
            return Err(format!("expected {length} bytes for {}, found {found}", buffer.ty).into());
        }
        self.memory.place(id, start, length);
        Ok(())
    }

    /// `None` unless `side` is the same matrix for the whole batch and in every call.
    fn pack(&self, executable: &Executable, matmul: &Matmul, side: &View) -> Result<Option<PackedMatrix>> {
        let (buffer, unbound) = (&executable.buffers[side.buffer], Bindings::default());
        let (batch_strides, strides) = side.access.strides.split_at(matmul.batch().len());
        let matrix = side.with_access(side.access.with_strides(strides));
        let shape = [matmul.depth.clone(), matmul.columns().clone()];
        let is_fixed = buffer.storage.is_constant() && batch_strides.iter().all(|stride| *stride == 0);
        if !is_fixed || executable.machine.engine == Engine::Interpreter {
            return Ok(None);
        }
        let (Ok(operand), Ok(sizes)) =
            (Operand::new(&matrix, buffer.ty.elem(), &unbound), bounds::extents(&shape, &unbound))
        else {
            return Ok(None);
        };
        let (offset, strides) = matrix.access.evaluate(&unbound)?;
        bounds::expect_within(offset, &strides, &sizes, self.extents.length(side.buffer)?)?;
        let sizes = [sizes[0], sizes[1]];
        let key = weight_of(executable, side.buffer).map(|weight| MatrixKey {
            weight,
            layout: operand.layout(),
            sizes,
        });
        // SAFETY: the buffer is in place, and the matrix lies within it.
        unsafe { executable.machine.pack(key, &operand.view(&self.memory), sizes).map(Some) }
    }
}

fn weight_of(executable: &Executable, id: BufferId) -> Option<WeightRef> {
    let buffer = &executable.buffers[id];
    let Storage::Weight(attrs) = &buffer.storage else { return None };
    Some(prim::weight_ref(attrs, &buffer.ty))
}
