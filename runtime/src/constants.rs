//! The part of loading that reads weights, computes globals and packs matrices.
#![expect(unsafe_code)]

use std::collections::HashMap;

use bytes::Bytes;
use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{BufferId, Buffers, Storage, Work, expect_within};
use eggfuse_dialects::prim;
use eggfuse_dialects::quant::BlockFormat;
use eggfuse_ir::{Bindings, Form, Interrupt, Result, WeightRef, WeightSource, allocate_bytes};
use eggfuse_kernels::AlignedBytes;

use crate::kernels::Operand;
use crate::machine::{Engine, Machine};
use crate::memory::{Extents, Frame, Memory, expect_memory, out_of_memory};
use crate::packing::{MatrixLayout, Packed, block_source};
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

impl Contents {
    fn bytes(&self) -> &[u8] {
        match self {
            Contents::Stored(bytes) => bytes,
            Contents::Computed(bytes) => bytes,
        }
    }
}

impl Constants {
    /// Runs the steps that write globals, and prepares the others. A buffer is packed as soon as the former are done
    /// with it, and then let go unless a call reads it, so few are held beside their packed copies.
    pub(crate) fn load(
        steps: &mut [Step],
        buffers: &Buffers,
        weights: &dyn WeightSource,
        machine: &Machine,
    ) -> Result<Constants> {
        let (at_load, in_calls): (Vec<_>, Vec<_>) = steps.iter_mut().partition(|step| step.runs_at_load);
        let mut loader = Loader {
            buffers,
            weights,
            machine,
            constants: Constants::default(),
            memory: Memory::new(buffers.len()),
            extents: Extents::default(),
            staging: Staging::default(),
            needs: SecondaryMap::new(),
            held_bytes: 0,
        };
        let layouts: Vec<_> = in_calls.iter().map(|step| loader.note_needs(step)).collect();
        loader.expect_room()?;
        let mut last_uses = SecondaryMap::new();
        for (position, step) in at_load.iter().enumerate() {
            step.touches.iter().for_each(|touch| last_uses[touch.buffer] = position);
        }
        for (position, step) in at_load.into_iter().enumerate() {
            Interrupt::CURRENT.check()?;
            loader.compute(step, |id| last_uses[id] == position).map_err(|error| error.or_at(&step.loc))?;
        }
        for (step, layouts) in in_calls.into_iter().zip(layouts) {
            Interrupt::CURRENT.check()?;
            loader.prepare(step, &layouts).map_err(|error| error.or_at(&step.loc))?;
        }
        Ok(loader.constants)
    }

    pub(crate) fn place(&self, memory: &mut Memory) {
        for (id, contents) in self.0.iter() {
            if let Some(bytes) = contents.as_ref().map(Contents::bytes) {
                memory.place(id, bytes.as_ptr(), bytes.len());
            }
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
    needs: SecondaryMap<BufferId, Needs>,
    /// Of all the contents in `constants`.
    held_bytes: usize,
}

/// What calls need of a constant buffer.
#[derive(Clone, Default)]
struct Needs {
    /// The buffer itself, and not only packed copies of it.
    contents: bool,
    /// The matrices in it that are yet to be packed, in the order of their uses.
    to_pack: Vec<MatrixLayout>,
    packed: HashMap<MatrixLayout, Packed>,
}

impl Loader<'_> {
    /// Gives, for each touch of a step that calls run, the matrix to pack.
    fn note_needs(&mut self, step: &Step) -> Vec<Option<MatrixLayout>> {
        let layouts = match &step.work {
            Work::Kernel(call) if self.machine.engine != Engine::Interpreter => {
                MatrixLayout::all(call, &step.touches, self.buffers, self.machine.precision)
            }
            _ => vec![None; step.touches.len()],
        };
        for (touch, layout) in step.touches.iter().zip(&layouts) {
            let needs = &mut self.needs[touch.buffer];
            needs.contents |= layout.is_none() && self.buffers[touch.buffer].storage.is_constant();
            needs.to_pack.extend(layout.filter(|layout| !needs.to_pack.contains(layout)));
        }
        layouts
    }

    /// Refuses a model that cannot fit, before any of it is read.
    fn expect_room(&self) -> Result<()> {
        let kept = self.needs.iter().filter(|(_, needs)| needs.contents).map(|(id, _)| &self.buffers[id].ty);
        let bytes = kept.filter_map(|ty| Some(ty.element_count().as_usize()? * ty.elem().bytes()));
        expect_memory(bytes.sum(), "the constants")?;
        // A view may repeat its elements, so this can far exceed the files.
        let matrices = self.needs.values().flat_map(|needs| &needs.to_pack);
        expect_memory(matrices.map(MatrixLayout::least_bytes).sum(), "the packed weights")
    }

    /// Runs a step that writes globals. It reads its matrices unpacked, so that no `--precision` rounds them.
    fn compute(&mut self, step: &mut Step, is_last_use: impl Fn(BufferId) -> bool) -> Result<()> {
        let Loader { buffers, machine, .. } = *self;
        step.touches.iter().try_for_each(|touch| self.fetch(touch.buffer))?;
        step.packed = vec![None; step.touches.len()];
        step.prepare(machine, buffers);
        let bindings = &Bindings::default();
        let fitted = step.fit(buffers, &self.extents, bindings)?;
        let bytes = fitted.scratch_bytes(machine);
        expect_memory(bytes, "a kernel's working values")?;
        let mut scratch =
            (bytes > 0).then(|| AlignedBytes::zeroed(bytes)).transpose().map_err(out_of_memory)?;
        let frame = Frame { machine, buffers, bindings, memory: &self.memory };
        // SAFETY: the step touches only constant buffers. Each is in place, and a global has memory of its own.
        // Nothing reads the scratch afterwards.
        unsafe {
            let scratch = scratch.as_mut().map_or(&mut [][..], |scratch| scratch.as_scratch());
            step.run_with_scratch(&fitted, &frame, scratch)?;
        }
        let mut finished = step.touches.iter().map(|touch| touch.buffer).filter(|&id| is_last_use(id));
        finished.try_for_each(|id| self.settle(id))
    }

    fn prepare(&mut self, step: &mut Step, layouts: &[Option<MatrixLayout>]) -> Result<()> {
        for (touch, layout) in step.touches.iter().zip(layouts) {
            self.settle(touch.buffer)?;
            step.packed.push(layout.map(|layout| self.needs[touch.buffer].packed[&layout].clone()));
        }
        step.prepare(self.machine, self.buffers);
        Ok(())
    }

    /// Leaves of a buffer just what calls need.
    fn settle(&mut self, id: BufferId) -> Result<()> {
        for layout in std::mem::take(&mut self.needs[id].to_pack) {
            let packed = self.pack(id, layout)?;
            self.needs[id].packed.insert(layout, packed);
        }
        if self.needs[id].contents {
            return self.fetch(id);
        }
        self.held_bytes -= self.constants.0[id].take().map_or(0, |contents| contents.bytes().len());
        Ok(())
    }

    fn fetch(&mut self, id: BufferId) -> Result<()> {
        if self.constants.0[id].is_some() {
            return Ok(());
        }
        let buffer = &self.buffers[id];
        self.extents.measure(id, &buffer.ty, &Bindings::default());
        let length = self.extents.length(id)? * buffer.ty.elem().bytes();
        self.held_bytes += length;
        expect_memory(self.held_bytes, "the constants")?;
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
                None if self.needs[id].contents => self.machine.hold(&weight, self.weights)?,
                None => self.staging.read(&weight, self.weights, &self.machine.pool)?,
            }),
            (_, Storage::Constant(attrs)) => Contents::Stored(
                prim::constant_value(attrs, &buffer.ty.with_form(Form::Tensor))?.data().clone(),
            ),
            _ => Contents::Computed(allocate_bytes(length)?),
        })
    }

    fn pack(&mut self, buffer: BufferId, layout: MatrixLayout) -> Result<Packed> {
        let key = self.weight(buffer).map(|weight| (weight, layout));
        // Another executable may have packed it, and then its file is not needed.
        if let Some(packed) = key.as_ref().and_then(|key| self.machine.packed(key)) {
            return Ok(packed);
        }
        self.fetch(buffer)?;
        expect_within(layout.offset, &layout.strides, &layout.sizes, self.extents.length(buffer)?)?;
        let source = Operand::new(buffer, layout.elem, layout.offset, &layout.strides);
        let (Machine { cpu, pool, .. }, memory, sizes) = (self.machine, &self.memory, layout.sizes);
        if let Some((format, contents)) =
            layout.blocks.and_then(BlockFormat::named).zip(self.constants.0[buffer].as_ref())
        {
            let (shape, sizes, source) = block_source(format, layout, contents.bytes());
            return self.machine.pack(key, |packer| {
                packer.pack_blocks(cpu, pool, shape, sizes, &source).map(Packed::Blocks)
            });
        }
        // SAFETY: the buffer is in place, and the matrix lies within it.
        self.machine.pack(key, |packer| unsafe {
            match (layout.elem.is_float(), layout.is_rounded) {
                (true, false) => packer.pack(cpu, pool, &source.floats(memory), sizes).map(Packed::Floats),
                (true, true) => packer.round(cpu, pool, &source.floats(memory), sizes).map(Packed::Bytes),
                (false, _) => packer.pack_bytes(cpu, pool, &source.bytes(memory), sizes).map(Packed::Bytes),
            }
        })
    }

    fn weight(&self, id: BufferId) -> Option<WeightRef> {
        let Storage::Weight(attrs) = &self.buffers[id].storage else { return None };
        Some(prim::weight_ref(attrs, &self.buffers[id].ty))
    }
}
