//! The part of loading that reads weights, computes globals and packs matrices.
#![expect(unsafe_code)]

use std::collections::HashSet;

use bytes::Bytes;
use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{
    BufferId, Buffers, Role, Storage, Touch, Uses, Work, expect_within, loop_sizes,
};
use eggfuse_dialects::prim;
use eggfuse_ir::{Bindings, Form, Interrupt, Result, WeightRef, WeightSource, allocate_bytes};
use eggfuse_kernels::PackedMatrix;

use crate::kernels::Operand;
use crate::machine::{Engine, Machine, MatrixLayout};
use crate::memory::{Extents, Frame, Memory, expect_memory};
use crate::step::Step;
use crate::weights::Staging;

/// The contents of each constant buffer that a call reads.
#[derive(Default)]
pub(crate) struct Constants(SecondaryMap<BufferId, Option<Contents>>);

#[derive(Clone)]
enum Contents {
    Stored(Bytes),
    Computed(Vec<u8>),
}

impl Constants {
    /// Prepares the steps in order, and lets go of each buffer that no call needs as soon as it can.
    pub(crate) fn load(
        steps: &mut [Step],
        buffers: &Buffers,
        uses: &Uses,
        weights: &dyn WeightSource,
        machine: &Machine,
    ) -> Result<Constants> {
        let matrices: Vec<_> =
            steps.iter().map(|step| ConstantMatrix::all_of(step, buffers, machine)).collect();
        let mut loader = Loader {
            buffers,
            weights,
            machine,
            constants: Constants::default(),
            memory: Memory::new(buffers.len()),
            extents: Extents::default(),
            staging: Staging::default(),
            read_by_calls: SecondaryMap::new(),
        };
        for (step, matrices) in steps.iter().zip(&matrices).filter(|(step, _)| !step.runs_at_load) {
            for (touch, matrix) in step.touches.iter().zip(matrices) {
                loader.read_by_calls[touch.buffer] |= matrix.is_none();
            }
        }
        expect_memory(loader.constant_bytes(), "the constants")?;
        expect_memory(least_packed_bytes(&matrices), "the packed weights")?;
        for (position, (step, matrices)) in steps.iter_mut().zip(matrices).enumerate() {
            Interrupt::CURRENT.check()?;
            loader.step(step, matrices).map_err(|error| error.or_at(&step.loc))?;
            for id in step.touches.iter().map(|touch| touch.buffer) {
                if !loader.read_by_calls[id] && uses[id].as_ref().is_some_and(|span| *span.end() == position)
                {
                    loader.constants.0[id] = None;
                }
            }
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
    buffers: &'a Buffers,
    weights: &'a dyn WeightSource,
    machine: &'a Machine,
    constants: Constants,
    memory: Memory,
    extents: Extents,
    staging: Staging,
    /// Whether a call reads the buffer itself, and not only a packed copy of it.
    read_by_calls: SecondaryMap<BufferId, bool>,
}

impl Loader<'_> {
    fn step(&mut self, step: &mut Step, matrices: Vec<Option<ConstantMatrix>>) -> Result<()> {
        let Loader { buffers, machine, .. } = *self;
        for (touch, matrix) in step.touches.iter().zip(matrices) {
            if buffers[touch.buffer].storage.is_constant()
                && (step.runs_at_load || self.read_by_calls[touch.buffer])
            {
                self.fetch(touch.buffer)?;
            }
            step.packed.push(matrix.map(|matrix| self.pack(matrix)).transpose()?);
        }
        step.prepare(machine, buffers);
        if step.runs_at_load {
            let bindings = &Bindings::default();
            let fitted = step.fit(buffers, &self.extents, bindings)?;
            // SAFETY: the step touches only constant buffers. Each is in place, and a global has memory of its own.
            unsafe { step.run(&fitted, &Frame { machine, buffers, bindings, memory: &self.memory })? };
        }
        Ok(())
    }

    fn fetch(&mut self, id: BufferId) -> Result<()> {
        if self.constants.0[id].is_some() {
            return Ok(());
        }
        let buffer = &self.buffers[id];
        self.extents.measure(id, &buffer.ty, &Bindings::default());
        let length = self.extents.length(id)? * buffer.ty.elem().bytes();
        let contents = self.read(id, length).map_err(|error| error.or_at(&buffer.loc))?;
        let (start, found) = match self.constants.0[id].insert(contents) {
            Contents::Stored(bytes) => (bytes.as_ptr(), bytes.len()),
            Contents::Computed(bytes) => (bytes.as_mut_ptr().cast_const(), bytes.len()),
        };
        if found != length {
            return Err(format!("expected {length} bytes for {}, found {found}", buffer.ty).into());
        }
        self.memory.place(id, start, length);
        Ok(())
    }

    fn read(&self, id: BufferId, length: usize) -> Result<Contents> {
        let buffer = &self.buffers[id];
        Ok(match (self.weight(id), &buffer.storage) {
            (Some(weight), _) => Contents::Stored(match self.machine.held.get(&weight) {
                Some(bytes) => bytes,
                None if self.read_by_calls[id] => self.machine.hold(&weight, self.weights)?,
                None => self.staging.read(&weight, self.weights, &self.machine.pool)?,
            }),
            (_, Storage::Constant(attrs)) => Contents::Stored(
                prim::constant_value(attrs, &buffer.ty.with_form(Form::Tensor))?.data().clone(),
            ),
            _ => Contents::Computed(allocate_bytes(length)?),
        })
    }

    fn pack(&mut self, ConstantMatrix { buffer, layout }: ConstantMatrix) -> Result<PackedMatrix> {
        let key = self.weight(buffer).map(|weight| (weight, layout));
        // Another executable may have packed it, and then its file is not needed.
        if let Some(packed) = key.as_ref().and_then(|key| self.machine.packed(key)) {
            return Ok(packed);
        }
        self.fetch(buffer)?;
        expect_within(layout.offset, &layout.strides, &layout.sizes, self.extents.length(buffer)?)?;
        let source = Operand::new(buffer, layout.elem, layout.offset, &layout.strides).floats(&self.memory);
        // SAFETY: the buffer is in place, and the matrix lies within it.
        unsafe { self.machine.pack(key, &source, layout.sizes) }
    }

    fn weight(&self, id: BufferId) -> Option<WeightRef> {
        let Storage::Weight(attrs) = &self.buffers[id].storage else { return None };
        Some(prim::weight_ref(attrs, &self.buffers[id].ty))
    }

    /// Of the globals, the constants, and the weights that are held as they are.
    fn constant_bytes(&self) -> usize {
        let held = self.buffers.iter().filter(|(id, buffer)| match buffer.storage {
            Storage::Weight(_) => self.read_by_calls[*id],
            _ => buffer.storage.is_constant(),
        });
        held.filter_map(|(_, buffer)| Some(buffer.ty.element_count().as_usize()? * buffer.ty.elem().bytes()))
            .sum()
    }
}

/// A view that is the same matrix for the whole batch and in every call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ConstantMatrix {
    buffer: BufferId,
    layout: MatrixLayout,
}

impl ConstantMatrix {
    /// For each of a step's touches, the matrix to pack.
    fn all_of(step: &Step, buffers: &Buffers, machine: &Machine) -> Vec<Option<ConstantMatrix>> {
        let mut matrices = vec![None; step.touches.len()];
        if let Work::Kernel(call) = &step.work
            && machine.engine != Engine::Interpreter
        {
            for (index, _) in call.operands().enumerate().filter(|(_, (def, _))| def.role == Role::Packed) {
                matrices[index] = ConstantMatrix::of(&step.touches[index], buffers);
            }
        }
        matrices
    }

    fn of(Touch { buffer, range, .. }: &Touch, buffers: &Buffers) -> Option<ConstantMatrix> {
        let (access, extents) = range.as_ref().filter(|_| buffers[*buffer].storage.is_constant())?;
        let (batch_strides, strides) = access.strides.split_last_chunk::<2>()?;
        let unbound = Bindings::default();
        let (offset, strides) = access.with_strides(strides).evaluate(&unbound).ok()?;
        let sizes = loop_sizes(extents.last_chunk::<2>()?, &unbound).ok()?;
        let elem = buffers[*buffer].ty.elem();
        let layout =
            MatrixLayout { elem, offset, strides: [strides[0], strides[1]], sizes: [sizes[0], sizes[1]] };
        batch_strides.iter().all(|stride| *stride == 0).then_some(ConstantMatrix { buffer: *buffer, layout })
    }
}

/// A packed element takes 16 bits or more. A view may repeat its elements, so this can far exceed the files.
fn least_packed_bytes(matrices: &[Vec<Option<ConstantMatrix>>]) -> usize {
    let distinct: HashSet<&ConstantMatrix> = matrices.iter().flatten().flatten().collect();
    distinct.iter().map(|matrix| 2 * matrix.layout.sizes.iter().product::<usize>()).sum()
}
