//! `loop.matmul` on the GEMM.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use eggfuse_dialects::loops::kernels::MAX_MATMUL_SIDES;
use eggfuse_dialects::loops::{Inst, KernelCall, View, loop_sizes};
use eggfuse_ir::{Elem, Sizes};
use eggfuse_kernels::{Gemm, GemmShape, Output, PackedMatrix, Rhs, Tile};
use smallvec::SmallVec;

use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::codegen::{BoundKernel, Kernel};
use crate::machine::Machine;
use crate::memory::{Frame, Memory};

/// One for each side at most, so that a run allocates nothing.
type Few<T> = SmallVec<[T; MAX_MATMUL_SIDES]>;

/// The sides of one width.
struct Matmul {
    call: KernelCall,
    /// For each side.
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
    let elem = |id| loading.buffers[id].ty.elem();
    let mut packed = loading.packed[1..].iter().cloned();
    let prepare = |call: KernelCall| {
        let body = call.epilogue.as_ref().expect("a matmul has an epilogue");
        let finish = match (&body.stores[..], call.sides()) {
            ([store], [_])
                if body[store.value].inst == Inst::Accumulator(0) && elem(store.view.buffer) == Elem::F32 =>
            {
                Finish::Store(store.view.clone())
            }
            _ => Finish::Epilogue(loading.machine.compile(body, &elem)),
        };
        Matmul { packed: packed.by_ref().take(call.sides().len()).collect(), finish, call }
    };
    Box::new(call.parts().into_iter().map(Cow::into_owned).map(prepare).collect::<Vec<_>>())
}

impl Prepared for Vec<Matmul> {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        let parts = self.iter().map(|part| part.fit(&Site { call: &part.call, ..*site }));
        Ok(Box::new(parts.collect::<Result<Vec<_>, _>>()?))
    }
}

impl Matmul {
    fn fit(&self, site: &Site<'_>) -> Result<FittedMatmul, String> {
        let (batch, sizes) = site.sizes()?;
        let (operands, loops) = (site.operands()?, loop_sizes(&self.call.extents, site.bindings)?);
        let finish = match &self.finish {
            Finish::Store(view) => Finish::Store(site.operand(view)?),
            Finish::Epilogue(code) => Finish::Epilogue(code.bind(&loops, None, site.bindings)?),
        };
        let sides = operands[1..].iter().copied().zip(self.packed.iter().cloned()).collect();
        Ok(FittedMatmul { batch, sizes, lhs: operands[0], sides, finish })
    }
}

impl FittedMatmul {
    fn shape(&self) -> GemmShape<'_> {
        let [m, k, n] = self.sizes;
        GemmShape { batch: &self.batch, m, k, n }
    }

    fn rhs(&self, memory: &Memory) -> Few<Rhs<'_>> {
        (self.sides.iter())
            .map(|(side, packed)| packed.as_ref().map_or_else(|| Rhs::View(side.floats(memory)), Rhs::Packed))
            .collect()
    }

    /// # Safety
    /// As for [`Fitted::run`], and it is called only with the tiles of this product.
    unsafe fn epilogue<'a>(&'a self, memory: &'a Memory) -> impl Fn(&Tile) + Sync + 'a {
        let code = if let Finish::Epilogue(code) = &self.finish { Some(code) } else { None };
        let addresses = memory.addresses();
        // SAFETY: the caller's promise, and the GEMM's tiles lie within the extents.
        move |tile| code.iter().for_each(|code| unsafe { code.run_tile(addresses, tile) })
    }
}

impl Fitted for Vec<FittedMatmul> {
    fn scratch_bytes(&self, machine: &Machine) -> usize {
        let bytes = |part: &FittedMatmul| {
            part.shape().scratch_bytes(part.sides.len(), machine.precision, machine.threads())
        };
        self.iter().map(bytes).max().unwrap_or(0)
    }

    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> Result<(), String> {
        let Frame { machine, memory, .. } = frame;
        // SAFETY: the caller's promise, and each epilogue goes to its own product.
        let borrowed: Few<_> =
            self.iter().map(|part| (part.rhs(memory), unsafe { part.epilogue(memory) })).collect();
        let gemms = self.iter().zip(&borrowed).map(|(part, (rhs, epilogue))| {
            let output = match &part.finish {
                Finish::Store(result) => {
                    Output::Store { data: result.start(memory).cast(), strides: result.strides }
                }
                Finish::Epilogue(_) => Output::Epilogue(epilogue),
            };
            Gemm { shape: part.shape(), a: part.lhs.floats(memory), rhs, output }
        });
        // SAFETY: the caller's promise; the parts of a call have one left-hand side.
        unsafe { Gemm::run_together(&gemms.collect::<Few<_>>(), &machine.cpu, &machine.pool, scratch) };
        Ok(())
    }
}
