//! Convolutions and pools.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{self, KernelCall, kernels, loop_sizes};
use eggfuse_dialects::nn::{DEPTHWISE, Sliding};
use eggfuse_ir::{Elem, Sizes};
use eggfuse_kernels::{
    Activations, ByteView, FloatType, GemmShape, MAX_BATCH_RANK, Matrices, NumberType, Output, Patches, Slab,
    Strides, Sweep, Tile, View, Windows,
};

use super::product::{Multiplier, Product, Side, plain_target};
use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::codegen::{BoundKernel, Kernel};
use crate::machine::Machine;
use crate::memory::Frame;
use crate::packing::Packed;

struct PreparedConv {
    /// `None` if it is depthwise.
    multiplier: Option<Multiplier>,
    packed: Option<Packed>,
    epilogue: Kernel,
    /// Where the sums go, if the epilogue only stores them.
    target: Option<loops::View>,
}

struct FittedConv {
    geometry: Geometry,
    multiplier: Option<Multiplier>,
    /// The image, and its zero point if it has one.
    lhs: Vec<Operand>,
    filters: Side,
    /// The size of the filters' matrix.
    sizes: [usize; 2],
    epilogue: BoundKernel,
    target: Option<Operand>,
}

struct MaxPool;

struct FittedPool {
    geometry: Geometry,
    operands: Vec<Operand>,
}

struct Geometry {
    lines: Sizes,
    sweeps: [Sweep; 3],
    channels: usize,
}

/// An image's depth and height count as batch axes.
fn fits(call: &KernelCall) -> bool {
    call.batch().len() + 2 <= MAX_BATCH_RANK && call.sides().len() <= 1
}

pub(super) fn multiplies_patches(call: &KernelCall) -> bool {
    fits(call) && !DEPTHWISE.of(&call.attrs)
}

pub(super) fn suits_pool(call: &KernelCall, _: &Loading<'_>) -> bool {
    fits(call)
}

pub(super) fn suits_conv(call: &KernelCall, loading: &Loading<'_>) -> bool {
    let filters = &call.views[1];
    let is_dense = filters.access.strides.last().is_some_and(|stride| *stride == 1) || *call.size("n") == 1;
    multiplies_patches(call)
        || (fits(call) && is_dense && loading.buffers[filters.buffer].ty.elem() == Elem::F32)
}

pub(super) fn prepare_conv(call: &KernelCall, loading: &Loading<'_>) -> Box<dyn Prepared> {
    let multiplier =
        if call.is(&kernels::INT_CONV) { Multiplier::EXACT } else { Multiplier::of_floats(loading) };
    let body = call.epilogue.as_ref().expect("a convolution has an epilogue");
    Box::new(PreparedConv {
        multiplier: (!DEPTHWISE.of(&call.attrs)).then_some(multiplier),
        target: plain_target(call, loading),
        packed: loading.packed[call.def.views.len()].clone(),
        epilogue: loading.machine.compile(body, loading.buffers),
    })
}

pub(super) fn prepare_pool(_: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(MaxPool)
}

impl Geometry {
    fn of(site: &Site<'_>) -> Result<Geometry, String> {
        loop_sizes(&site.call.extents, site.bindings)?;
        let (mut lines, sizes) = site.sizes::<8>()?;
        let Sliding { taps, steps, dilations, before, .. } = Sliding::of(&site.call.attrs);
        let sweep = |axis: usize| {
            let (windows, length, before) =
                (sizes[axis], sizes[4 + axis], site.bindings.value(&before[axis])? as isize);
            Ok::<_, String>(Sweep {
                length,
                windows,
                taps: taps[axis],
                step: steps[axis],
                dilation: dilations[axis],
                before,
            })
        };
        lines.extend_from_slice(&sizes[..2]);
        Ok(Geometry { lines, sweeps: [sweep(0)?, sweep(1)?, sweep(2)?], channels: sizes[7] })
    }

    /// # Safety
    /// As for [`Windows::by_channel`].
    unsafe fn store(&self, image: Matrices, filters: Option<Matrices>, result: Matrices, machine: &Machine) {
        let (windows, Machine { cpu, pool, .. }) = (self.windows(), machine);
        let output = Output::Store { data: result.data.cast(), strides: result.strides };
        // SAFETY: the caller's promise.
        unsafe {
            if image.strides.row == 1 && result.strides.row == 1 && windows.suits_planes() {
                windows.by_plane(image, filters, result, cpu, pool);
            } else {
                windows.by_channel(&image, filters, &output, cpu, pool);
            }
        }
    }

    fn windows(&self) -> Windows<'_> {
        Windows { lines: &self.lines, sweeps: self.sweeps, channels: self.channels }
    }
}

impl Prepared for PreparedConv {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        let mut lhs = site.operands()?;
        let filters =
            Side { operands: lhs.drain(site.call.def.views.len()..).collect(), packed: self.packed.clone() };
        Ok(Box::new(FittedConv {
            geometry: Geometry::of(site)?,
            multiplier: self.multiplier,
            target: self.target.as_ref().map(|view| site.operand(view)).transpose()?,
            lhs,
            filters,
            sizes: [site.size("depth")?, site.size("n")?],
            epilogue: self.epilogue.bind(
                &loop_sizes(&site.call.extents, site.bindings)?,
                None,
                site.bindings,
            )?,
        }))
    }
}

impl FittedConv {
    fn patches(&self) -> Patches<'_> {
        let varies = |operand: &Operand| operand.strides.batch.iter().any(|&stride| stride != 0);
        Patches {
            windows: self.geometry.windows(),
            element_bytes: self.lhs[0].elem.bytes(),
            keeps_images_apart: self.filters.operands.iter().any(varies),
        }
    }

    fn shape(&self, rows: usize) -> GemmShape<'static> {
        GemmShape { batch: &[], m: rows, k: self.sizes[0], n: self.sizes[1] }
    }

    /// Multiplies one slab, and hands `finish` its tiles, cut at the end of each line.
    ///
    /// # Safety
    /// As for [`Fitted::run`].
    unsafe fn multiply(
        &self,
        multiplier: Multiplier,
        slab: Slab<'_>,
        frame: &Frame<'_>,
        finish: &(dyn Fn(&Tile) + Sync),
    ) {
        let (windows, strides) = (self.geometry.windows(), Strides::new(&[], self.sizes[0] as isize, 1));
        let lhs = match self.lhs.get(1).map(|zero| zero.bytes(frame.memory)) {
            Some(zero) => {
                Activations::Integers { values: ByteView { data: slab.data, strides, ..zero }, zero }
            }
            None => Activations::Floats(View { data: slab.data, element: FloatType::F32, strides }),
        };
        let operands =
            self.filters.operands.iter().map(|operand| operand.at(windows.batch(), slab.image)).collect();
        let (first, width) = (slab.rows.start, windows.sweeps[2].windows);
        let by_lines = |tile: &Tile| {
            let mut rest = *tile;
            while rest.rows > 0 {
                let (batch, row0) = ((first + rest.row0) / width, (first + rest.row0) % width);
                let rows = rest.rows.min(width - row0);
                finish(&Tile { batch, row0, rows, ..rest });
                rest.data[0] = rest.data[0].wrapping_add(rows * rest.row_stride);
                (rest.row0, rest.rows) = (rest.row0 + rows, rest.rows - rows);
            }
        };
        let sides = &[Side { operands, packed: self.filters.packed.clone() }];
        let product =
            Product { shape: self.shape(slab.rows.len()), lhs, sides, output: Output::Epilogue(&by_lines) };
        // SAFETY: the caller's promise, and the slab holds its rows.
        unsafe { multiplier.run(&[product], frame, slab.pool, slab.scratch) }
    }
}

impl Fitted for FittedConv {
    fn scratch_bytes(&self, machine: &Machine) -> usize {
        self.multiplier.map_or(0, |multiplier| {
            let product = |rows, threads| multiplier.scratch_bytes(&self.shape(rows), 1, machine, threads);
            self.patches().scratch_bytes(machine.threads(), product)
        })
    }

    fn number_type(&self, _: &Machine) -> Option<NumberType> {
        Some(self.multiplier.map_or(NumberType::F32, |multiplier| multiplier.number_type(&self.filters)))
    }

    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let Frame { machine: Machine { cpu, pool, alone, .. }, memory, .. } = frame;
        let finish = |tile: &Tile| {
            // SAFETY: the caller's promise, and the tiles lie within the extents.
            unsafe { self.epilogue.run_tile(memory.addresses(), tile) }.expect("an epilogue cannot fail")
        };
        let image = self.lhs[0].matrices(memory);
        // SAFETY: the caller's promise. The verifier gave the filters a row for each tap, or each tap and channel.
        unsafe {
            if let Some(multiplier) = self.multiplier {
                let fill = self.lhs.get(1).map_or(0, |zero| *zero.start(memory));
                let multiply = |slab: Slab<'_>| self.multiply(multiplier, slab, frame, &finish);
                self.patches().for_each_slab((&image, fill), [pool, alone], scratch, &multiply);
            } else {
                let filters = Some(self.filters.operands[0].matrices(memory));
                match &self.target {
                    Some(target) => {
                        self.geometry.store(image, filters, target.matrices(memory), frame.machine)
                    }
                    None => self.geometry.windows().by_channel(
                        &image,
                        filters,
                        &Output::Epilogue(&finish),
                        cpu,
                        pool,
                    ),
                }
            }
        }
        Ok(())
    }
}

impl Prepared for MaxPool {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        Ok(Box::new(FittedPool { geometry: Geometry::of(site)?, operands: site.operands()? }))
    }
}

impl Fitted for FittedPool {
    unsafe fn run(&self, frame: &Frame<'_>, _: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let [result, image] = [0, 1].map(|view| self.operands[view].matrices(frame.memory));
        // SAFETY: the caller's promise.
        unsafe { self.geometry.store(image, None, result, frame.machine) };
        Ok(())
    }
}
