//! Records the straight pieces of a schedule.

use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::Arith;

use super::access::Turn;
use super::inst::{Bundle, Inst, Kind, MAX_COPIES};
use super::lanes::{Lane, Lanes};
use super::record::Recorder;
use super::{cast, ops};
use crate::codegen::float;
use crate::codegen::schedule::{Fold, Pass, Schedule};
use crate::codegen::streams::{Op, StreamId, ValueId};

/// A pass's reductions, by where their operands go.
pub(super) struct Folds {
    /// Into a register each.
    pub running: Vec<Fold>,
    /// Into a strip of the frame each, which the strip executor then folds into the uniform value.
    pub collected: Vec<Fold>,
}

/// Records one piece.
pub(super) struct Translator<'a> {
    schedule: &'a Schedule,
    recorder: Recorder,
    /// How many vectors the piece handles: 1, 2 or 4.
    copies: usize,
    is_tail: bool,
    /// What the piece has computed. Any other value that it needs is uniform, and in the frame.
    values: Vec<Option<(Op, Lanes)>>,
}

impl<'a> Translator<'a> {
    pub(super) fn new(schedule: &'a Schedule, isa: Isa, copies: usize) -> Self {
        let values = vec![None; schedule.values.len()];
        let mut piece = Translator { schedule, recorder: Recorder::new(isa), copies, is_tail: false, values };
        // Constants need not pass through the frame.
        for &(value, op) in schedule.passes.iter().flat_map(|pass| &pass.uniform) {
            if matches!(op, Op::Constant(_)) {
                piece.define(value, op);
            }
        }
        piece
    }

    /// For the lanes that are left of a row after its whole vectors.
    pub(super) fn tail(self) -> Self {
        Translator { is_tail: true, ..self }
    }

    /// Before a pass's loop: its uniform values, and the start of its reductions.
    pub(super) fn before(mut self, pass: &Pass, folds: &Folds) -> Vec<Inst> {
        for &(value, op) in pass.uniform.iter().filter(|(_, op)| !matches!(op, Op::Constant(_))) {
            let result = self.define(value, op);
            self.recorder.each(Kind::Keep(value), [result.first()]);
        }
        for (index, fold) in folds.running.iter().enumerate() {
            self.recorder.each(Kind::SetTotal(index), [self.identity(fold)]);
        }
        for fold in &folds.collected {
            self.recorder.each(Kind::Keep(fold.result), [self.identity(fold)]);
        }
        self.recorder.finish()
    }

    /// One turn of a pass's loop.
    pub(super) fn turn(mut self, pass: &Pass, folds: &Folds) -> Vec<Inst> {
        for &(value, op) in &pass.lanes {
            self.define(value, op);
        }
        let a = &self.recorder;
        for (index, fold) in folds.running.iter().enumerate() {
            let registers = self.value(fold.operand).registers(self.copies);
            let pad = |(span, id)| self.access().pad(span, [id; MAX_COPIES], self.identity(fold));
            // The registers meet in a tree, so that only one op in each turn waits for the turn before.
            let mut terms: Vec<Bundle> = registers.map(pad).collect();
            while terms.len() > 1 {
                terms = terms.chunks(2).map(|pair| self.combine(fold, pair[0], pair[1])).collect();
            }
            a.each(Kind::SetTotal(index), [self.combine(fold, terms[0], a.each(Kind::Total(index), []))]);
        }
        for (strip, fold) in folds.collected.iter().enumerate() {
            for (span, id) in self.value(fold.operand).registers(self.copies) {
                a.one(Kind::Collect { strip, copy: span.copy }, &[id]);
            }
        }
        self.stores(&pass.stores)
    }

    /// After a pass's loop: its reductions across lanes.
    pub(super) fn after(self, folds: &Folds) -> Vec<Inst> {
        let a = &self.recorder;
        for (index, fold) in folds.running.iter().enumerate() {
            let words = Lane::of(self.elem(fold.result)).bytes() / 4;
            let distances = (words.ilog2()..a.isa.lanes().ilog2()).rev().map(|level| 1 << level);
            let total = distances.fold(a.each(Kind::Total(index), []), |total, distance| {
                self.combine(fold, total, a.each(Kind::Swap(distance), [total]))
            });
            a.each(Kind::Keep(fold.result), [total]);
        }
        self.recorder.finish()
    }

    /// Ends the piece with stores, after all of its loads.
    pub(super) fn stores(self, stores: &[(ValueId, StreamId)]) -> Vec<Inst> {
        for &(value, stream) in stores {
            self.access().store(stream, self.value(value));
        }
        self.recorder.finish()
    }

    fn access(&self) -> Turn<'_> {
        Turn {
            a: &self.recorder,
            streams: &self.schedule.streams,
            copies: self.copies,
            is_tail: self.is_tail,
        }
    }

    fn elem(&self, value: ValueId) -> Elem {
        self.schedule.values[value].elem
    }

    fn value(&self, value: ValueId) -> Lanes {
        let recall = || Lanes::new(self.elem(value), self.recorder.each(Kind::Recall(value), []));
        self.values[value].map_or_else(recall, |(_, lanes)| lanes)
    }

    fn identity(&self, fold: &Fold) -> Bundle {
        let elem = self.elem(fold.result);
        ops::constant(&self.recorder, elem, fold.reduction.identity(elem)).first()
    }

    fn combine(&self, fold: &Fold, x: Bundle, y: Bundle) -> Bundle {
        let elem = self.elem(fold.result);
        let [x, y] = [x, y].map(|register| Lanes::new(elem, register));
        ops::binary(&self.recorder, fold.reduction.combiner(), x, y, elem).first()
    }

    fn define(&mut self, value: ValueId, op: Op) -> Lanes {
        let (a, access, elem) = (&self.recorder, self.access(), self.elem(value));
        let is_uniform = |value: ValueId| self.schedule.values[value].is_uniform;
        let result = match op {
            Op::Constant(bytes) => ops::constant(a, elem, elem.read(&bytes, 0)),
            Op::Index(stream) => access.position(stream),
            Op::Load(stream) => access.load(stream),
            Op::Gather(stream, index) if is_uniform(index) => access.gather_row(stream, index),
            Op::Gather(stream, index) => access.gather(stream, self.value(index)),
            Op::CheckIndex(index, limit) => access.check(self.value(index), limit),
            Op::Unary(op, x) => ops::unary(a, op, self.value(x), elem),
            Op::Binary(op, x, y) => ops::binary(a, op, self.value(x), self.value(y), elem),
            Op::Select(condition, x, y) => {
                ops::select(a, self.value(condition), self.value(x), self.value(y))
            }
            Op::Cast(x) => self.cast(x, elem),
            Op::Round(Elem::F16, x) => Lanes::new(elem, a.each(Kind::RoundToF16, [self.value(x).first()])),
            Op::Round(_, x) => Lanes::new(elem, float::round_to_bf16(a, self.value(x).first())),
            Op::Reduce(..) => unreachable!("a pass lists reductions apart"),
        };
        self.values[value] = Some((op, result));
        result
    }

    fn cast(&self, x: ValueId, to: Elem) -> Lanes {
        if self.elem(x) == Elem::F32 && to.is_integer() {
            let (clamped, [low, high]) = self.clamped(x);
            if i32::MIN as f32 <= low && high < i32::MAX as f32 {
                return cast::small_float_to_integer(&self.recorder, clamped, to);
            }
        }
        cast::cast(&self.recorder, self.value(x), to)
    }

    /// A float, up to the sign of a zero, and the bounds that constants put on it unless it is NaN.
    fn clamped(&self, value: ValueId) -> (Bundle, [f32; 2]) {
        let a = &self.recorder;
        let op = |value: ValueId| self.values[value].map(|(op, _)| op);
        let limit = |value: ValueId| match op(value)? {
            Op::Constant(bytes) => Some(Elem::F32.read(&bytes, 0).to_f32()).filter(|limit| !limit.is_nan()),
            _ => None,
        };
        match op(value) {
            Some(Op::Binary(op @ (Binary::Max | Binary::Min), x, y))
                if let Some((limit, x)) = limit(y).zip(Some(x)).or(limit(x).zip(Some(y))) =>
            {
                // In this order, one instruction keeps a NaN.
                let (x, bounds) = self.clamped(x);
                match op {
                    Binary::Max => (a.max(a.splat(limit), x), bounds.map(|bound| bound.max(limit))),
                    _ => (a.min(a.splat(limit), x), bounds.map(|bound| bound.min(limit))),
                }
            }
            Some(Op::Unary(op @ (Unary::Round | Unary::Floor | Unary::Ceil), x)) => {
                let (x, [low, high]) = self.clamped(x);
                (float::unary(a, op, x), [low.floor(), high.ceil()])
            }
            _ => (self.value(value).first(), [f32::NEG_INFINITY, f32::INFINITY]),
        }
    }
}
