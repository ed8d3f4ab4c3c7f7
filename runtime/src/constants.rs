//! The work done once, at load: reading weights, computing globals and packing matrices for the GEMM.
#![expect(unsafe_code)]

use std::collections::HashSet;

use bytes::Bytes;
use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{Buffer, BufferId, Matmul, Storage, View, Work};
use eggfuse_dialects::prim;
use eggfuse_ir::{Bindings, Form, Interrupt, Result, WeightRef, WeightSource, allocate_bytes};
use eggfuse_kernels::PackedMatrix;

use crate::bounds;
use crate::executable::{Compiled, Executable};
use crate::machine::{Engine, MatrixLayout};
use crate::memory::Memory;
use crate::native::Operand;
use crate::step::{Extents, Fitted};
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
    /// Goes through the steps in order, and lets go of each buffer that no call needs as soon as it can.
    pub(crate) fn load(
        executable: &mut Executable,
        weights: &dyn WeightSource,
        interrupt: Interrupt<'_>,
    ) -> Result<Constants> {
        let read_by_calls = read_by_calls(executable);
        bounds::expect_memory(constant_bytes(executable, &read_by_calls), "the constants")?;
        bounds::expect_memory(least_packed_bytes(executable), "the packed weights")?;
        let mut loader = Loader {
            weights,
            constants: Constants::default(),
            memory: Memory::new(executable.buffers.len()),
            extents: Extents::default(),
            staging: Staging::default(),
            read_by_calls,
        };
        for position in 0..executable.steps.len() {
            interrupt.check()?;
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
    staging: Staging,
    read_by_calls: SecondaryMap<BufferId, bool>,
}

impl Loader<'_> {
    /// Does what of a step is done at load, and gives [`Compiled::packed`].
    fn step(&mut self, executable: &Executable, step: &Compiled) -> Result<Vec<Option<PackedMatrix>>> {
        for id in step.reaches.iter().map(|reach| reach.buffer) {
            let buffer = &executable.buffers[id];
            if buffer.storage.is_constant() {
                if step.runs_at_load || self.read_by_calls[id] {
                    self.fetch(executable, id).map_err(|error| error.or_at(&buffer.loc))?;
                }
            } else if step.runs_at_load {
                return Err("a kernel cannot write a loop.global, since its scratch lies in the arena".into());
            }
        }
        if step.runs_at_load {
            let bindings = Bindings::default();
            let fitted = Fitted::new(executable, step, &self.extents, &bindings)?;
            // SAFETY: the step is fitted to its buffers. Each is in place, and a global has memory of its own.
            unsafe { fitted.run(executable, step, &self.extents, &bindings, &self.memory)? };
        }
        let pack =
            |matrix: Option<ConstantMatrix>| matrix.map(|matrix| self.pack(executable, matrix)).transpose();
        ConstantMatrix::all_of(executable, step).into_iter().map(pack).collect()
    }

    /// Releases what the step at `position` was the last to need.
    fn let_go(&mut self, executable: &Executable, position: usize) {
        let step = &executable.steps[position];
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
                let (weight, machine) = (prim::weight_ref(attrs, &buffer.ty), &executable.machine);
                Contents::Stored(match machine.held.get(&weight) {
                    Some(bytes) => bytes,
                    None if self.read_by_calls[id] => machine.hold(&weight, self.weights)?,
                    None => self.staging.read(&weight, self.weights, &machine.pool)?,
                })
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

    fn pack(&mut self, executable: &Executable, matrix: ConstantMatrix) -> Result<PackedMatrix> {
        let ConstantMatrix { buffer, layout } = matrix;
        let key = weight_of(executable, buffer).map(|weight| (weight, layout));
        // Another executable may have packed it, and then its file is not needed.
        if let Some(packed) = key.as_ref().and_then(|key| executable.machine.packed(key)) {
            return Ok(packed);
        }
        self.fetch(executable, buffer).map_err(|error| error.or_at(&executable.buffers[buffer].loc))?;
        bounds::expect_within(layout.offset, &layout.strides, &layout.sizes, self.extents.length(buffer)?)?;
        let source = Operand::at(buffer, layout.elem, layout.offset, &layout.strides).view(&self.memory);
        // SAFETY: the buffer is in place, and the matrix lies within it.
        unsafe { executable.machine.pack(key, &source, layout.sizes) }
    }
}

/// A matmul's right-hand side that is the same matrix for the whole batch and in every call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ConstantMatrix {
    buffer: BufferId,
    layout: MatrixLayout,
}

impl ConstantMatrix {
    /// One entry for each right-hand side, if the step runs on the GEMM.
    fn all_of(executable: &Executable, step: &Compiled) -> Vec<Option<ConstantMatrix>> {
        match &step.work {
            Work::Matmul(matmul) if executable.machine.engine != Engine::Interpreter => {
                matmul.rhs.iter().map(|side| ConstantMatrix::of(executable, matmul, side)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn of(executable: &Executable, matmul: &Matmul, side: &View) -> Option<ConstantMatrix> {
        let buffer = &executable.buffers[side.buffer];
        let (batch_strides, strides) = side.access.strides.split_at(matmul.batch().len());
        if !buffer.storage.is_constant() || batch_strides.iter().any(|stride| *stride != 0) {
            return None;
        }
        let unbound = Bindings::default();
        let (offset, strides) = side.access.with_strides(strides).evaluate(&unbound).ok()?;
        let sizes = bounds::extents(&[matmul.depth.clone(), matmul.columns().clone()], &unbound).ok()?;
        let layout = MatrixLayout {
            elem: buffer.ty.elem(),
            offset,
            strides: [strides[0], strides[1]],
            sizes: [sizes[0], sizes[1]],
        };
        Some(ConstantMatrix { buffer: side.buffer, layout })
    }
}

/// Whether a call reads each buffer itself, and not only a packed copy of it.
fn read_by_calls(executable: &Executable) -> SecondaryMap<BufferId, bool> {
    let mut read = SecondaryMap::new();
    for step in executable.steps.iter().filter(|step| !step.runs_at_load) {
        // A matmul reaches for its left-hand side first, and then for each right-hand side.
        let matrices = ConstantMatrix::all_of(executable, step);
        let is_packed = |index: usize| matches!(matrices.get(index.wrapping_sub(1)), Some(Some(_)));
        for (index, reach) in step.reaches.iter().enumerate() {
            read[reach.buffer] |= !is_packed(index);
        }
    }
    read
}

/// Of the globals, the constants, and the weights that are held as they are.
fn constant_bytes(executable: &Executable, read_by_calls: &SecondaryMap<BufferId, bool>) -> usize {
    let takes_memory = |(id, buffer): &(BufferId, &Buffer)| match buffer.storage {
        Storage::Weight(_) => read_by_calls[*id],
        _ => buffer.storage.is_constant(),
    };
    let bytes = |buffer: &Buffer| Some(buffer.ty.element_count().as_usize()? * buffer.ty.elem().bytes());
    executable.buffers.iter().filter(takes_memory).filter_map(|(_, buffer)| bytes(buffer)).sum()
}

/// A packed element takes 16 bits or more. A view may repeat its elements, so this can far exceed the files.
fn least_packed_bytes(executable: &Executable) -> usize {
    let sides = executable.steps.iter().flat_map(|step| ConstantMatrix::all_of(executable, step));
    let matrices: HashSet<ConstantMatrix> = sides.flatten().collect();
    matrices.iter().map(|matrix| 2 * matrix.layout.sizes.iter().product::<usize>()).sum()
}

fn weight_of(executable: &Executable, id: BufferId) -> Option<WeightRef> {
    let buffer = &executable.buffers[id];
    let Storage::Weight(attrs) = &buffer.storage else { return None };
    Some(prim::weight_ref(attrs, &buffer.ty))
}
