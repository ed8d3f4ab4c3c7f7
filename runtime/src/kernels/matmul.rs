//! `loop.matmul` and its quantised forms on the GEMMs.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{KernelCall, View, loop_sizes};
use eggfuse_dialects::quant::{BLOCK, BlockFormat};
use eggfuse_ir::Sizes;
use eggfuse_kernels::{Activations, GemmShape, NumberType, Output, Precision, Tile};

use super::product::{Few, Multiplier, Product, Side, plain_target};
use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::codegen::{BoundKernel, Kernel};
use crate::machine::Machine;
use crate::memory::{Frame, Memory};
use crate::packing::Packed;

/// A call, as one part for each width.
struct Matmul<Part> {
    multiplier: Multiplier,
    parts: Vec<Part>,
}

struct PreparedPart {
    call: KernelCall,
    /// For each side.
    packed: Vec<Option<Packed>>,
    finish: Finish<View, Kernel>,
}

struct FittedPart {
    batch: Sizes,
    sizes: [usize; 3],
    lhs: Vec<Operand>,
    sides: Vec<Side>,
    finish: Finish<Operand, BoundKernel>,
}

enum Finish<Target, Code> {
    /// The epilogue only stores the product, which the GEMM does itself.
    Store(Target),
    Epilogue(Code),
}

pub(super) fn prepare_floats(call: &KernelCall, loading: &Loading<'_>) -> Box<dyn Prepared> {
    prepare(call, loading, Multiplier::of_floats(loading))
}

pub(super) fn prepare_integers(call: &KernelCall, loading: &Loading<'_>) -> Box<dyn Prepared> {
    prepare(call, loading, Multiplier::EXACT)
}

pub(super) fn prepare_weights(call: &KernelCall, loading: &Loading<'_>) -> Box<dyn Prepared> {
    let block = BLOCK.of(&call.attrs).unwrap_or(usize::MAX);
    let rounds = loading.machine.precision == Precision::Int8 && loading.packed.iter().any(Option::is_some);
    prepare(call, loading, Multiplier::of_blocks(block, rounds))
}

pub(super) fn is_packed(_: &KernelCall, loading: &Loading<'_>) -> bool {
    loading.packed.iter().any(Option::is_some)
}

pub(super) fn prepare_blocks(call: &KernelCall, loading: &Loading<'_>) -> Box<dyn Prepared> {
    let (block, rounds) = (BlockFormat::of(&call.attrs).group, loading.machine.rounds_for_blocks);
    prepare(call, loading, Multiplier::of_blocks(block, rounds))
}

fn prepare(call: &KernelCall, loading: &Loading<'_>, multiplier: Multiplier) -> Box<dyn Prepared> {
    let def = call.def;
    let mut packed = loading.packed[def.views.len()..].iter().step_by(def.side.len()).cloned();
    let prepare = |call: KernelCall| {
        let body = call.epilogue.as_ref().expect("a matmul has an epilogue");
        let finish = plain_target(&call, loading)
            .map_or_else(|| Finish::Epilogue(loading.machine.compile(body, loading.buffers)), Finish::Store);
        PreparedPart { packed: packed.by_ref().take(call.sides().len()).collect(), finish, call }
    };
    Box::new(Matmul {
        multiplier,
        parts: call.parts().into_iter().map(Cow::into_owned).map(prepare).collect(),
    })
}

impl Prepared for Matmul<PreparedPart> {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        let parts = self.parts.iter().map(|part| part.fit(&Site { call: &part.call, ..*site }));
        Ok(Box::new(Matmul { multiplier: self.multiplier, parts: parts.collect::<Result<_, _>>()? }))
    }
}

impl PreparedPart {
    fn fit(&self, site: &Site<'_>) -> Result<FittedPart, String> {
        let (batch, sizes) = site.sizes()?;
        let (mut lhs, loops) = (site.operands()?, loop_sizes(&self.call.extents, site.bindings)?);
        let finish = match &self.finish {
            Finish::Store(view) => Finish::Store(site.operand(view)?),
            Finish::Epilogue(code) => Finish::Epilogue(code.bind(&loops, None, site.bindings)?),
        };
        let sides = lhs.split_off(self.call.def.views.len());
        let sides = sides.chunks(self.call.def.side.len()).zip(self.packed.iter().cloned());
        let sides = sides.map(|(operands, packed)| Side { operands: operands.into(), packed }).collect();
        Ok(FittedPart { batch, sizes, lhs, sides, finish })
    }
}

impl FittedPart {
    fn shape(&self) -> GemmShape<'_> {
        let [m, k, n] = self.sizes;
        GemmShape { batch: &self.batch, m, k, n }
    }

    fn activations(&self, memory: &Memory) -> Activations {
        match &self.lhs[..] {
            [values, zero] => {
                Activations::Integers { values: values.bytes(memory), zero: zero.bytes(memory) }
            }
            _ => Activations::Floats(self.lhs[0].floats(memory)),
        }
    }

    /// # Safety
    /// As for [`Fitted::run`], and it is called only with the tiles of this product.
    unsafe fn epilogue<'a>(&'a self, memory: &'a Memory) -> impl Fn(&Tile) + Sync + 'a {
        let code = if let Finish::Epilogue(code) = &self.finish { Some(code) } else { None };
        let addresses = memory.addresses();
        move |tile| {
            let Some(code) = code else { return };
            // SAFETY: the caller's promise, and the GEMM's tiles lie within the extents.
            unsafe { code.run_tile(addresses, tile) }.expect("an epilogue cannot fail");
        }
    }

    fn output<'a>(&self, memory: &Memory, epilogue: &'a (dyn Fn(&Tile) + Sync)) -> Output<'a> {
        match &self.finish {
            Finish::Store(result) => {
                Output::Store { data: result.start(memory).cast(), strides: result.strides }
            }
            Finish::Epilogue(_) => Output::Epilogue(epilogue),
        }
    }
}

impl Fitted for Matmul<FittedPart> {
    fn scratch_bytes(&self, machine: &Machine) -> usize {
        let bytes = |part: &FittedPart| {
            self.multiplier.scratch_bytes(&part.shape(), part.sides.len(), machine, machine.threads())
        };
        self.parts.iter().map(bytes).max().unwrap_or(0)
    }

    fn number_type(&self, _: &Machine) -> Option<NumberType> {
        Some(self.multiplier.number_type(&self.parts[0].sides[0]))
    }

    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let memory = frame.memory;
        // SAFETY: the caller's promise, and each epilogue goes to its own product.
        let epilogues: Few<_> = self.parts.iter().map(|part| unsafe { part.epilogue(memory) }).collect();
        let products = self.parts.iter().zip(&epilogues).map(|(part, epilogue)| Product {
            shape: part.shape(),
            lhs: part.activations(memory),
            sides: &part.sides,
            output: part.output(memory, epilogue),
        });
        // SAFETY: the caller's promise; the parts of a call have one left-hand side.
        unsafe { self.multiplier.run(&products.collect::<Few<_>>(), frame, &frame.machine.pool, scratch) };
        Ok(())
    }
}
