//! What matmuls and convolutions share: a right-hand side, and the choice of a GEMM for it.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{Inst, KernelCall, MAX_SIDES, View};
use eggfuse_kernels::{
    Activations, Gemm, GemmShape, Meaning, Method, NumberType, Output, Pool, QuantizedGemm, QuantizedRhs,
    Rhs, Weights,
};
use smallvec::SmallVec;

use super::{Loading, Operand};
use crate::machine::Machine;
use crate::memory::{Frame, Memory};
use crate::packing::Packed;

/// One for each side at most, so that a run allocates nothing.
pub(super) type Few<T> = SmallVec<[T; MAX_SIDES]>;

/// How a call multiplies. `None` is for floats alone.
#[derive(Clone, Copy)]
pub(super) struct Multiplier(Option<Method>);

pub(super) struct Side {
    /// The matrix, and then its zero point, or its scale and its zero point.
    pub operands: Few<Operand>,
    pub packed: Option<Packed>,
}

pub(super) struct Product<'a> {
    pub shape: GemmShape<'a>,
    pub lhs: Activations,
    pub sides: &'a [Side],
    pub output: Output<'a>,
}

/// Where the sums go, if the epilogue only stores them as they are.
pub(super) fn plain_target(call: &KernelCall, loading: &Loading<'_>) -> Option<View> {
    let body = call.epilogue.as_ref().filter(|_| call.sides().len() == 1)?;
    let [store] = &body.stores[..] else { return None };
    let elem = loading.buffers[store.view.buffer].ty.elem();
    (body[store.value].inst == Inst::Accumulator(0) && elem == call.def.accumulator)
        .then(|| store.view.clone())
}

impl Multiplier {
    /// For integers on both sides.
    pub(super) const EXACT: Multiplier = Multiplier(Some(Method::Exact));

    /// For weights with a scale for each `block` of rows. Either the activations are rounded, or the weights widened.
    pub(super) fn of_blocks(block: usize, rounds: bool) -> Multiplier {
        Multiplier(Some(if rounds { Method::Rounded { block } } else { Method::Widened { block } }))
    }

    /// For floats, which may have been rounded at load.
    pub(super) fn of_floats(loading: &Loading<'_>) -> Multiplier {
        let is_rounded = loading.packed.iter().any(|packed| matches!(packed, Some(Packed::Bytes(_))));
        Multiplier(is_rounded.then_some(Method::Rounded { block: usize::MAX }))
    }

    pub(super) fn scratch_bytes(
        self,
        shape: &GemmShape<'_>,
        sides: usize,
        machine: &Machine,
        threads: usize,
    ) -> usize {
        match self.0 {
            Some(method) => method.scratch_bytes(shape, sides, threads),
            None => shape.scratch_bytes(sides, machine.precision, threads),
        }
    }

    pub(super) fn number_type(self, side: &Side) -> NumberType {
        match (self.0, &side.packed) {
            (Some(Method::Exact | Method::Rounded { .. }), _) => NumberType::Int8,
            (None, Some(Packed::Floats(matrix))) => matrix.number_type(),
            _ => NumberType::F32,
        }
    }

    /// # Safety
    /// As for [`Gemm::run_together`].
    pub(super) unsafe fn run(
        self,
        products: &[Product<'_>],
        frame: &Frame<'_>,
        pool: &Pool,
        scratch: &mut [MaybeUninit<u8>],
    ) {
        let (cpu, memory) = (&frame.machine.cpu, frame.memory);
        if let Some(method) = self.0 {
            let rhs: Few<_> = products.iter().map(|product| product.rhs(memory, Side::quantized)).collect();
            let gemms = products.iter().zip(&rhs).map(|(&Product { shape, lhs, output, .. }, rhs)| {
                QuantizedGemm { shape, method, a: lhs, rhs, output }
            });
            // SAFETY: the caller's promise.
            unsafe { QuantizedGemm::run_together(&gemms.collect::<Few<_>>(), cpu, pool, scratch) };
        } else {
            let rhs: Few<_> = products.iter().map(|product| product.rhs(memory, Side::floats)).collect();
            let gemms = products.iter().zip(&rhs).map(|(&Product { shape, lhs, output, .. }, rhs)| {
                let Activations::Floats(a) = lhs else { unreachable!("integers have a method") };
                Gemm { shape, a, rhs, output }
            });
            // SAFETY: the caller's promise.
            unsafe { Gemm::run_together(&gemms.collect::<Few<_>>(), cpu, pool, scratch) };
        }
    }
}

impl<'a> Product<'a> {
    fn rhs<T>(&self, memory: &Memory, of: fn(&'a Side, &Memory) -> T) -> Few<T> {
        self.sides.iter().map(|side| of(side, memory)).collect()
    }
}

impl Side {
    fn floats(&self, memory: &Memory) -> Rhs<'_> {
        match &self.packed {
            Some(Packed::Floats(matrix)) => Rhs::Packed(matrix),
            Some(_) => unreachable!("all of a call's sides are rounded, or none"),
            None => Rhs::View(self.operands[0].floats(memory)),
        }
    }

    fn quantized(&self, memory: &Memory) -> QuantizedRhs<'_> {
        let packed = match &self.packed {
            Some(Packed::Blocks(matrix)) => {
                return QuantizedRhs { values: Weights::Blocks(matrix), meaning: Meaning::Own };
            }
            Some(Packed::Bytes(matrix)) => Some(matrix),
            _ => None,
        };
        let meaning = match &self.operands[1..] {
            [zero] => Meaning::Integer { zero: zero.bytes(memory) },
            [scale, zero] => Meaning::Scaled { scale: scale.floats(memory), zero: zero.floats(memory) },
            _ => {
                return packed.and_then(|matrix| matrix.with_own_scales()).expect("floats have been rounded");
            }
        };
        let values = packed.map_or_else(|| Weights::View(self.operands[0].bytes(memory)), Weights::Packed);
        QuantizedRhs { values, meaning }
    }
}
