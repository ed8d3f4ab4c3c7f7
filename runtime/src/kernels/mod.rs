//! The native code of each kernel: prepared at load, fitted to each set of sizes, and then run.
#![expect(unsafe_code)]

mod attention;
mod call;
mod matmul;
mod site;
mod top_k;

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{Buffers, KernelCall, KernelDef, kernels};
use eggfuse_kernels::NumberType;

use crate::machine::Machine;
use crate::memory::Frame;
use crate::packing::Packed;
pub(crate) use site::{Operand, Site};

static NATIVE: [(&KernelDef, Prepare); kernels::ALL.len()] = [
    (&kernels::MATMUL, matmul::prepare_floats),
    (&kernels::INT_MATMUL, matmul::prepare_integers),
    (&kernels::WEIGHT_MATMUL, matmul::prepare_weights),
    (&kernels::BLOCK_MATMUL, matmul::prepare_blocks),
    (&kernels::ATTENTION, attention::prepare),
    (&kernels::SCORED_ATTENTION, attention::prepare),
    (&kernels::POINTWISE_ATTENTION, attention::prepare),
    (&kernels::PACKED_ATTENTION, attention::prepare),
    (&kernels::TOP_K, top_k::prepare),
    (&kernels::CALL, call::prepare),
];

type Prepare = fn(&KernelCall, &Loading<'_>) -> Box<dyn Prepared>;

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
    fn scratch_bytes(&self, machine: &Machine) -> usize;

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

/// `None` for blocks that are not packed, which only the interpreter reads.
pub(crate) fn prepare(call: &KernelCall, loading: &Loading<'_>) -> Option<Box<dyn Prepared>> {
    let (_, prepare) = NATIVE.iter().find(|(def, _)| call.is(def)).expect("every kernel has native code");
    (!call.is(&kernels::BLOCK_MATMUL) || loading.packed.iter().any(Option::is_some))
        .then(|| prepare(call, loading))
}
