//! A kernel call's sizes and views as numbers.

use eggfuse_dialects::loops::{BufferId, Buffers, KernelCall, View, loop_sizes};
use eggfuse_ir::{Bindings, Dim, Elem, MAX_TENSOR_BYTES, Sizes};
use eggfuse_kernels::{self as kernels, ByteView, FloatType, Matrices, Rows, Strides};

use crate::memory::Memory;

/// A call, and the values of its symbols.
pub(crate) struct Site<'a> {
    pub call: &'a KernelCall,
    pub buffers: &'a Buffers,
    pub bindings: &'a Bindings,
}

impl Site<'_> {
    /// The batch axes, and the first sizes that the kernel declares, in its order.
    pub(super) fn sizes<const N: usize>(&self) -> Result<(Sizes, [usize; N]), String> {
        assert!(N <= self.call.def.sizes.len());
        let mut sizes = [0; N];
        for (size, name) in sizes.iter_mut().zip(self.call.def.sizes) {
            *size = self.size(name)?;
        }
        Ok((loop_sizes(self.call.batch(), self.bindings)?, sizes))
    }

    pub(super) fn size(&self, name: &str) -> Result<usize, String> {
        Ok(loop_sizes(std::slice::from_ref(self.call.size(name)), self.bindings)?[0])
    }

    pub(super) fn operand(&self, view: &View) -> Result<Operand, String> {
        let (offset, strides) = view.access.evaluate(self.bindings)?;
        Ok(Operand::new(view.buffer, self.buffers[view.buffer].ty.elem(), offset, &strides))
    }

    /// One for each view.
    pub(super) fn operands(&self) -> Result<Vec<Operand>, String> {
        self.call.views.iter().map(|view| self.operand(view)).collect()
    }

    /// The kernel multiplies the sizes in `points` together, so they are held to the limit on a loop.
    pub(super) fn arguments<const N: usize>(&self, points: &[Dim]) -> Result<Arguments<N>, String> {
        loop_sizes(points, self.bindings)?;
        let (batch, sizes) = self.sizes()?;
        Ok(Arguments { batch, sizes, operands: self.operands()? })
    }
}

/// All that a kernel without a body or packed views needs of a call.
pub(super) struct Arguments<const N: usize> {
    pub batch: Sizes,
    pub sizes: [usize; N],
    operands: Vec<Operand>,
}

impl<const N: usize> Arguments<N> {
    pub(super) fn elem(&self, view: usize) -> Elem {
        self.operands[view].elem
    }

    /// The first views, in the order in which the kernel declares them.
    pub(super) fn views<const VIEWS: usize>(&self, memory: &Memory) -> [Matrices; VIEWS] {
        std::array::from_fn(|view| self.operands[view].matrices(memory))
    }
}

/// A batch of matrices in a buffer that has no address yet.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    buffer: BufferId,
    pub elem: Elem,
    offset: isize,
    pub strides: Strides,
}

impl Operand {
    /// With one stride, it is a single row.
    pub(crate) fn new(buffer: BufferId, elem: Elem, offset: isize, strides: &[isize]) -> Operand {
        // A stride longer than any buffer passes the bounds check only if it is never taken, as on an axis of
        // size 1. It could still overflow in a kernel's arithmetic.
        let tame = |&stride: &isize| if stride.unsigned_abs() > MAX_TENSOR_BYTES { 0 } else { stride };
        let mut strides: smallvec::SmallVec<[isize; 10]> = strides.iter().map(tame).collect();
        let (col, row) = (strides.pop().unwrap_or(0), strides.pop().unwrap_or(0));
        Operand { buffer, elem, offset, strides: Strides::new(&strides, row, col) }
    }

    pub(super) fn start(&self, memory: &Memory) -> *mut u8 {
        memory.element(self.buffer, self.offset.wrapping_mul(self.elem.bytes() as isize))
    }

    pub(crate) fn floats(&self, memory: &Memory) -> kernels::View {
        let element = match self.elem {
            Elem::F32 => FloatType::F32,
            Elem::F16 => FloatType::F16,
            Elem::Bf16 => FloatType::Bf16,
            other => unreachable!("the verifier lets no {other} be read as floats"),
        };
        kernels::View { data: self.start(memory), element, strides: self.strides }
    }

    pub(crate) fn bytes(&self, memory: &Memory) -> ByteView {
        assert!(
            matches!(self.elem, Elem::I8 | Elem::U8),
            "the verifier lets no {} be read as bytes",
            self.elem
        );
        ByteView { data: self.start(memory), is_signed: self.elem == Elem::I8, strides: self.strides }
    }

    pub(super) fn matrices(&self, memory: &Memory) -> Matrices {
        Matrices { data: self.start(memory), strides: self.strides }
    }

    /// The matrix whose row-major index among the `batch` axes is `index`.
    pub(super) fn at(&self, batch: &[usize], index: usize) -> Operand {
        Operand { offset: self.offset + self.strides.batch_offset(batch, index), ..*self }
    }

    pub(super) fn rows(&self, memory: &Memory) -> Rows {
        Rows::new(self.start(memory).cast_const().cast(), &self.strides.batch, self.strides.row)
    }
}
