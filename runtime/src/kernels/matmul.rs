//! `loop.matmul` on the GEMM.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::kernels::MAX_MATMUL_SIDES;
use eggfuse_dialects::loops::{Inst, KernelCall, View};
use eggfuse_ir::{Elem, Sizes};
use eggfuse_kernels::{Gemm, GemmShape, Output, PackedMatrix, Rhs, Tile};
use smallvec::SmallVec;

use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::codegen::{BoundKernel, Kernel};
use crate::machine::Machine;
use crate::memory::Frame;

struct Matmul {
    packed: Vec<Option<PackedMatrix>>,
    finish: Finish<View, Kernel>,
}

struct FittedMatmul {
    batch: Sizes,
    sizes: [usize; 3],
    lhs: Operand,
    sides: Vec<(Operand, Option<PackedMatrix>)>,
    finish: Finish<Operand, BoundKernel>,
}

enum Finish<Target, Code> {
    /// The epilogue only stores the product, which the GEMM does itself.
    Store(Target),
    Epilogue(Code),
}

pub(super) fn prepare(call: &KernelCall, loading: &Loading<'_>) -> Box<dyn Prepared> {
    let body = call.epilogue.as_ref().expect("a matmul has an epilogue");
    let elem = |id| loading.buffers[id].ty.elem();
    let finish = match (&body.stores[..], call.sides()) {
        ([store], [_])
            if body[store.value].inst == Inst::Accumulator(0) && elem(store.view.buffer) == Elem::F32 =>
        {
            Finish::Store(store.view.clone())
        }
        _ => Finish::Epilogue(loading.machine.compile(body, &elem)),
    };
    Box::new(Matmul { packed: loading.packed.into(), finish })
}

impl Prepared for Matmul {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        let (batch, sizes @ [m, _, n]) = site.sizes()?;
        let operands = site.operands()?;
        let finish = match &self.finish {
            Finish::Store(view) => Finish::Store(site.operand(view)?),
            Finish::Epilogue(code) => {
                Finish::Epilogue(code.bind(&[&batch[..], &[m, n]].concat(), None, site.bindings)?)
            }
        };
        let sides = operands.iter().copied().zip(self.packed.iter().cloned()).skip(1).collect();
        Ok(Box::new(FittedMatmul { batch, sizes, lhs: operands[0], sides, finish }))
    }
}

impl FittedMatmul {
    fn shape(&self) -> GemmShape<'_> {
        let [m, k, n] = self.sizes;
        GemmShape { batch: &self.batch, m, k, n }
    }
}

impl Fitted for FittedMatmul {
    fn scratch_bytes(&self, machine: &Machine) -> usize {
        self.shape().scratch_bytes(self.sides.len(), machine.precision, machine.threads())
    }

    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> Result<(), String> {
        let Frame { machine, memory, .. } = frame;
        let rhs: SmallVec<[Rhs<'_>; MAX_MATMUL_SIDES]> = (self.sides.iter())
            .map(|(side, packed)| packed.as_ref().map_or_else(|| Rhs::View(side.floats(memory)), Rhs::Packed))
            .collect();
        let mut run = |output: Output<'_>| {
            let gemm = Gemm { shape: self.shape(), a: self.lhs.floats(memory), rhs: &rhs, output };
            // SAFETY: the caller's promise.
            unsafe { gemm.run(&machine.cpu, &machine.pool, scratch) }
        };
        match &self.finish {
            Finish::Store(result) => {
                run(Output::Store { data: result.start(memory).cast(), strides: result.strides })
            }
            Finish::Epilogue(code) => {
                let addresses = memory.addresses();
                // SAFETY: the caller's promise, and the GEMM's tiles lie within the extents.
                run(Output::Epilogue(&|tile: &Tile| unsafe { code.run_tile(addresses, tile) }));
            }
        }
        Ok(())
    }
}
