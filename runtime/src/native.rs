//! Calls to the hand-written kernels.
#![expect(unsafe_code)]

use eggfuse_dialects::loops::{self, BufferId, Inst, MAX_MATMUL_SIDES};
use eggfuse_dialects::nn::ZeroRows;
use eggfuse_ir::{Bindings, Elem, MAX_TENSOR_BYTES, Sizes};
use eggfuse_kernels as kernels;
use kernels::{AttentionShape, FloatType, Gemm, GemmShape, Output, PackedMatrix, Rhs, Rows, Strides, Tile};
use smallvec::SmallVec;

use crate::bounds;
use crate::codegen::{BoundKernel, Kernel};
use crate::machine::Machine;
use crate::memory::Memory;

/// A batch of matrices in a buffer that has no address yet.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    buffer: BufferId,
    elem: Elem,
    offset: isize,
    strides: Strides,
}

impl Operand {
    fn new(view: &loops::View, elem: Elem, bindings: &Bindings) -> Result<Operand, String> {
        let (offset, strides) = view.access.evaluate(bindings)?;
        Ok(Operand::at(view.buffer, elem, offset, &strides))
    }

    pub(crate) fn at(buffer: BufferId, elem: Elem, offset: isize, strides: &[isize]) -> Operand {
        // A stride longer than any buffer passes the bounds check only if it is never taken, as on an axis of
        // size 1. It could still overflow in a kernel's arithmetic.
        let tame = |&stride: &isize| if stride.unsigned_abs() > MAX_TENSOR_BYTES { 0 } else { stride };
        let strides: SmallVec<[isize; 8]> = strides.iter().map(tame).collect();
        let (batch, &[row, col]) =
            strides.split_last_chunk().expect("a kernel's operand has two axes or more");
        Operand { buffer, elem, offset, strides: Strides::new(batch, row, col) }
    }

    fn start(&self, memory: &Memory) -> *mut u8 {
        memory.element(self.buffer, self.offset.wrapping_mul(self.elem.bytes() as isize))
    }

    pub(crate) fn view(&self, memory: &Memory) -> kernels::View {
        let element = match self.elem {
            Elem::F16 => FloatType::F16,
            Elem::Bf16 => FloatType::Bf16,
            _ => FloatType::F32,
        };
        kernels::View { data: self.start(memory), element, strides: self.strides }
    }

    fn rows<T>(&self, memory: &Memory) -> Rows<T> {
        Rows::new(self.start(memory).cast_const().cast(), &self.strides.batch, self.strides.row)
    }
}

pub(crate) struct Matmul {
    /// `[batch.., m, n]`.
    extents: Sizes,
    depth: usize,
    lhs: Operand,
    rhs: Vec<Operand>,
    result: Finish,
    scratch: BufferId,
}

enum Finish {
    /// The body only stores the product, which the GEMM does itself.
    Store(Operand),
    Epilogue(BoundKernel),
}

impl Matmul {
    pub(crate) fn new(
        matmul: &loops::Matmul,
        epilogue: &Kernel,
        extents: Sizes,
        elem: &dyn Fn(BufferId) -> Elem,
        bindings: &Bindings,
    ) -> Result<Matmul, String> {
        let operand = |view: &loops::View| Operand::new(view, elem(view.buffer), bindings);
        let body = &matmul.epilogue;
        let result = match (&body.stores[..], matmul.rhs.len()) {
            ([store], 1)
                if body[store.value].inst == Inst::Accumulator(0) && elem(store.view.buffer) == Elem::F32 =>
            {
                Finish::Store(operand(&store.view)?)
            }
            _ => Finish::Epilogue(epilogue.bind(&extents, None, bindings)?),
        };
        Ok(Matmul {
            extents,
            depth: bounds::extents(std::slice::from_ref(&matmul.depth), bindings)?[0],
            lhs: operand(&matmul.lhs)?,
            rhs: matmul.rhs.iter().map(operand).collect::<Result<_, _>>()?,
            result,
            scratch: matmul.scratch.expect("kernels are given scratch at load"),
        })
    }

    fn shape(&self) -> GemmShape<'_> {
        let (batch, &[m, n]) = self.extents.split_last_chunk().expect("a matmul has two extents or more");
        GemmShape { batch, m, k: self.depth, n }
    }

    pub(crate) fn scratch_bytes(&self, machine: &Machine) -> usize {
        self.shape().scratch_bytes(self.rhs.len(), machine.precision, machine.threads())
    }

    /// # Safety
    /// Every access lies within its buffer in `memory`, and what is written overlaps nothing else.
    pub(crate) unsafe fn run(&self, machine: &Machine, packed: &[Option<PackedMatrix>], memory: &Memory) {
        let sides = self.rhs.iter().zip(packed);
        let rhs: SmallVec<[Rhs<'_>; MAX_MATMUL_SIDES]> = sides
            .map(|(side, packed)| packed.as_ref().map_or_else(|| Rhs::View(side.view(memory)), Rhs::Packed))
            .collect();
        let run = |output: Output<'_>| {
            let gemm = Gemm { shape: self.shape(), a: self.lhs.view(memory), rhs: &rhs, output };
            // SAFETY: the caller's promise.
            unsafe { gemm.run(&machine.cpu, &machine.pool, memory.scratch(self.scratch)) }
        };
        match &self.result {
            Finish::Store(result) => {
                run(Output::Store { data: result.start(memory).cast(), strides: result.strides });
            }
            Finish::Epilogue(kernel) => {
                let addresses = memory.addresses();
                // SAFETY: the caller's promise, and the GEMM's tiles lie within the extents.
                run(Output::Epilogue(&|tile: &Tile| unsafe { kernel.run_tile(addresses, tile) }));
            }
        }
    }
}

pub(crate) struct Attention {
    /// `[batch.., queries, keys, depth, width]`.
    extents: Sizes,
    /// As [`loops::AttentionCall::views`].
    operands: Vec<Operand>,
    scale: f32,
    causal_offset: Option<isize>,
    zero_rows: kernels::ZeroRows,
    scratch: BufferId,
}

/// The positions of the optional operands.
const BIAS: usize = 4;
const KEEP: usize = 5;

impl Attention {
    pub(crate) fn new(call: &loops::AttentionCall, bindings: &Bindings) -> Result<Attention, String> {
        // The kernel multiplies these sizes together, so each operand is held to the limit on a tensor.
        for (_, extents) in call.operands() {
            bounds::extents(&extents, bindings)?;
        }
        let dims = call.batch.iter().chain([&call.queries, &call.keys, &call.depth, &call.width]);
        let operand =
            |(index, view)| Operand::new(view, if index == KEEP { Elem::Bool } else { Elem::F32 }, bindings);
        let causal = call.attention.causal.as_ref().map(|offset| bindings.value(offset)).transpose()?;
        Ok(Attention {
            extents: dims.map(|dim| bindings.size(dim)).collect::<Result<_, _>>()?,
            operands: call.views.iter().enumerate().map(operand).collect::<Result<_, _>>()?,
            scale: call.attention.scale as f32,
            causal_offset: causal.map(|offset| offset as isize),
            zero_rows: match call.attention.zero_rows {
                None => kernels::ZeroRows::None,
                Some(ZeroRows::Masked) => kernels::ZeroRows::Masked,
                Some(ZeroRows::Nan) => kernels::ZeroRows::Nan,
            },
            scratch: call.scratch.expect("kernels are given scratch at load"),
        })
    }

    fn shape(&self) -> AttentionShape<'_> {
        let (batch, &[queries, keys, depth, value_depth]) =
            self.extents.split_last_chunk().expect("an attention has four extents or more");
        AttentionShape { batch, queries, keys, depth, value_depth }
    }

    pub(crate) fn scratch_bytes(&self, threads: usize) -> usize {
        self.shape().scratch_bytes(threads)
    }

    /// # Safety
    /// As for [`Matmul::run`].
    pub(crate) unsafe fn run(&self, machine: &Machine, memory: &Memory) {
        let attention = kernels::Attention {
            shape: self.shape(),
            output: self.operands[0].rows(memory),
            q: self.operands[1].rows(memory),
            k: self.operands[2].rows(memory),
            v: self.operands[3].rows(memory),
            bias: self.operands.get(BIAS).map(|bias| bias.rows(memory)),
            keep: self.operands.get(KEEP).map(|keep| keep.rows(memory)),
            scale: self.scale,
            causal_offset: self.causal_offset,
            zero_rows: self.zero_rows,
        };
        // SAFETY: the caller's promise.
        unsafe { attention.run(&machine.cpu, &machine.pool, memory.scratch(self.scratch)) }
    }
}
