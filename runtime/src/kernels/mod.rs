//! The native code of each kernel: prepared at load, fitted to each set of sizes, and then run.
#![expect(unsafe_code)]

mod attention;
mod call;
mod columns;
mod matmul;
mod product;
mod repeat;
mod site;
mod sliding;
mod top_k;
mod wide;

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{Buffers, KernelCall, KernelDef, kernels};
use eggfuse_kernels::NumberType;

use crate::machine::Machine;
use crate::memory::Frame;
use crate::packing::Packed;
use site::Arguments;
pub(crate) use site::{Operand, Site};

static NATIVE: [(&KernelDef, Suits, Prepare); kernels::ALL.len()] = [
    (&kernels::MATMUL, ALWAYS, matmul::prepare_floats),
    (&kernels::INT_MATMUL, ALWAYS, matmul::prepare_integers),
    (&kernels::WEIGHT_MATMUL, ALWAYS, matmul::prepare_weights),
    (&kernels::BLOCK_MATMUL, matmul::is_packed, matmul::prepare_blocks),
    (&kernels::WIDE_MATMUL, wide::suits, wide::prepare),
    (&kernels::CONV, sliding::suits_conv, sliding::prepare_conv),
    (&kernels::INT_CONV, sliding::suits_conv, sliding::prepare_conv),
    (&kernels::MAX_POOL, sliding::suits_pool, sliding::prepare_pool),
    (&kernels::ATTENTION, ALWAYS, attention::prepare),
    (&kernels::SCORED_ATTENTION, ALWAYS, attention::prepare),
    (&kernels::POINTWISE_ATTENTION, ALWAYS, attention::prepare),
    (&kernels::PACKED_ATTENTION, ALWAYS, attention::prepare),
    (&kernels::TOP_K, ALWAYS, top_k::prepare),
    (&kernels::REPEAT, repeat::suits, repeat::prepare),
    (&kernels::DOWN_COLUMNS, columns::suits, columns::prepare),
    (&kernels::CALL, ALWAYS, call::prepare),
];

/// Whether the native code takes a call. Any other is left to the interpreter.
type Suits = fn(&KernelCall, &Loading<'_>) -> bool;
type Prepare = fn(&KernelCall, &Loading<'_>) -> Box<dyn Prepared>;

const ALWAYS: Suits = |_, _| true;

/// What a kernel has at load.
pub(crate) struct Loading<'a> {
    pub machine: &'a Machine,
    pub buffers: &'a Buffers,
    /// For each view, the copy that stands in for it, if its role allows one and it is one constant matrix.
    pub packed: &'a [Option<Packed>],
}

/// A call with all that does not depend on sizes worked out.
pub(crate) trait Prepared: Send + Sync {
    /// Fails for sizes that it cannot take. The views have been checked against their buffers.
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String>;
}

/// A call at one set of sizes.
pub(crate) trait Fitted: Send + Sync {
    fn scratch_bytes(&self, _: &Machine) -> usize {
        0
    }

    /// What it multiplies in, if it is a product.
    fn number_type(&self, _: &Machine) -> Option<NumberType> {
        None
    }

    /// Allocates nothing, and gives the same bits on any number of threads.
    ///
    /// # Safety
    /// Each view that is not packed lies within its buffer in `frame`, and what is written overlaps nothing else.
    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()>;
}

pub(crate) fn prepare(call: &KernelCall, loading: &Loading<'_>) -> Option<Box<dyn Prepared>> {
    let (_, suits, prepare) =
        NATIVE.iter().find(|(def, ..)| call.is(def)).expect("every kernel has native code");
    suits(call, loading).then(|| prepare(call, loading))
}

/// Whether a constant matrix may be packed, and its buffer let go.
pub(crate) fn reads_packed(call: &KernelCall) -> bool {
    call.def.has_matrix_sides() || sliding::multiplies_patches(call)
}
