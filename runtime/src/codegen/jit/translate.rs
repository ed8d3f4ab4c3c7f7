//! Records the straight pieces of a schedule.

use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::Arith;

use super::record::{Bundle, Inst, Kind, MAX_COPIES, Recorder};
use crate::codegen::float;
use crate::codegen::schedule::{Fold, Pass, Schedule};
use crate::codegen::streams::{Op, StreamId, ValueId};

/// Records one piece.
pub(super) struct Translator<'a> {
    schedule: &'a Schedule,
    recorder: Recorder,
    /// How many vectors the piece handles: 1, 2 or 4.
    copies: usize,
    values: Vec<Option<Bundle>>,
}

impl<'a> Translator<'a> {
    pub(super) fn new(schedule: &'a Schedule, isa: Isa, copies: usize) -> Self {
        let mut piece = Translator {
            schedule,
            recorder: Recorder::new(isa),
            copies,
            values: vec![None; schedule.values.len()],
        };
        // Constants need not pass through the frame.
        for &(value, op) in schedule.passes.iter().flat_map(|pass| &pass.uniform) {
            if matches!(op, Op::Constant(_)) {
                piece.define(value, op);
            }
        }
        piece
    }

    /// Before a pass's loop: its uniform values, and the start of its reductions.
    pub(super) fn before(mut self, pass: &Pass) -> Vec<Inst> {
        for &(value, op) in pass.uniform.iter().filter(|(_, op)| !matches!(op, Op::Constant(_))) {
            let result = self.define(value, op);
            self.recorder.each(Kind::Keep(value), [result]);
        }
        for (index, fold) in pass.folds.iter().enumerate() {
            self.recorder.each(Kind::SetTotal(index), [self.identity(fold)]);
        }
        self.recorder.finish()
    }

    /// One turn of a pass's loop.
    pub(super) fn turn(mut self, pass: &Pass, is_tail: bool) -> Vec<Inst> {
        for &(value, op) in &pass.lanes {
            self.define(value, op);
        }
        for (index, fold) in pass.folds.iter().enumerate() {
            let a = &self.recorder;
            let op = fold.reduction.combiner();
            let mut operand = self.value(fold.operand);
            if is_tail {
                operand = a.each(Kind::PadTail, [operand, self.identity(fold)]);
            }
            // The copies meet in a tree, so that only one op in each turn waits for the turn before.
            let mut parts: Vec<Bundle> = operand[..self.copies].iter().map(|&id| [id; MAX_COPIES]).collect();
            while parts.len() > 1 {
                parts = parts.chunks(2).map(|pair| float::binary(a, op, pair[0], pair[1])).collect();
            }
            a.each(Kind::SetTotal(index), [float::binary(a, op, parts[0], a.each(Kind::Total(index), []))]);
        }
        self.stores(&pass.stores)
    }

    /// After a pass's loop: its reductions across lanes.
    pub(super) fn after(self, pass: &Pass) -> Vec<Inst> {
        let a = &self.recorder;
        for (index, fold) in pass.folds.iter().enumerate() {
            let distances = (0..a.isa.lanes().ilog2()).rev().map(|level| 1 << level);
            let total = distances.fold(a.each(Kind::Total(index), []), |total, distance| {
                float::binary(a, fold.reduction.combiner(), total, a.each(Kind::Swap(distance), [total]))
            });
            a.each(Kind::Keep(fold.result), [total]);
        }
        self.recorder.finish()
    }

    /// Ends the piece with stores, after all of its loads.
    pub(super) fn stores(self, stores: &[(ValueId, StreamId)]) -> Vec<Inst> {
        let a = &self.recorder;
        for &(value, stream) in stores {
            let bits = match self.schedule.streams[stream].elem {
                Elem::Bf16 => a.shr(a.bf16_in_upper_halves(self.value(value)), 16),
                // The highest bit that is set in 1.0.
                Elem::Bool => a.shr(self.value(value), 29),
                _ => self.value(value),
            };
            for (copy, &id) in bits[..self.copies].iter().enumerate() {
                a.one(Kind::Store(stream, copy), &[id]);
            }
        }
        self.recorder.finish()
    }

    fn value(&self, value: ValueId) -> Bundle {
        self.values[value].unwrap_or_else(|| self.recorder.each(Kind::Recall(value), []))
    }

    fn identity(&self, fold: &Fold) -> Bundle {
        self.recorder.splat(fold.reduction.identity(self.schedule.values[fold.result].elem).to_f32())
    }

    fn define(&mut self, value: ValueId, op: Op) -> Bundle {
        let (a, elem) = (&self.recorder, self.schedule.values[value].elem);
        let result = match op {
            Op::Constant(bytes) => a.splat(elem.read(&bytes, 0).to_f32()),
            Op::Load(stream) => self.load(stream),
            Op::Unary(op, x) => float::unary(a, op, self.value(x)),
            Op::Binary(op, x, y) => float::binary(a, op, self.value(x), self.value(y)),
            Op::Select(condition, x, y) => {
                float::select(a, self.value(condition), self.value(x), self.value(y))
            }
            Op::Cast(x) => float::cast(a, elem, self.value(x)),
            Op::Round(Elem::F16, x) => a.each(Kind::RoundToF16, [self.value(x)]),
            Op::Round(_, x) => float::round_to_bf16(a, self.value(x)),
            Op::Index(_) | Op::Gather(..) | Op::CheckIndex(..) => unreachable!("the JIT takes no integers"),
            Op::Reduce(..) => unreachable!("a pass lists reductions apart"),
        };
        *self.values[value].insert(result)
    }

    fn load(&self, stream: StreamId) -> Bundle {
        let a = &self.recorder;
        let bits = std::array::from_fn(|copy| a.one(Kind::Load(stream, copy.min(self.copies - 1)), &[]));
        match self.schedule.streams[stream].elem {
            Elem::Bf16 => a.shl(bits, 16),
            // Any byte but 0 is true. Under the bits of 1.0 it makes a greater number.
            Elem::Bool => {
                let one = a.splat(1.0);
                a.select(a.lt(one, a.or(bits, one)), one, a.splat(0.0))
            }
            _ => bits,
        }
    }
}
