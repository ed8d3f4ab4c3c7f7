//! Turns a schedule into steps, and gives each value a slot.

use std::collections::HashMap;

use eggfuse_dialects::prim::Reduction;
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;

use super::{MAX_STRIP, SCRATCH_BYTES, Strips};
use crate::codegen::float;
use crate::codegen::schedule::{Pass, Schedule};
use crate::codegen::streams::{Op, StreamId, ValueId};

const LARGEST_SLOT: usize = MAX_STRIP * size_of::<f32>();
const CACHE_LINE: usize = 64;

/// One loop over a strip. It comes with the places of its result, if it has one, and of its operands.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// [`Op::Reduce`] only starts its result, from the identity.
    Op(Op),
    /// A load that may leave the data where it is, and point its slot there.
    Borrow(StreamId),
    /// A gather with one index for each row.
    GatherRows(StreamId),
    /// Combines each row of the operand into that row's element of the result.
    Fold(Reduction),
    /// Repeats a uniform value along each row.
    Spread,
    Store(StreamId),
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub slot: usize,
    pub elem: Elem,
}

/// The steps of one pass, for one group of rows.
#[derive(Default)]
pub(super) struct Stage {
    /// Over one element for each row.
    pub uniform: Vec<(Step, Vec<Place>)>,
    /// Over the first strip, whose results serve the others too.
    pub spread: Vec<(Step, Vec<Place>)>,
    /// Over each strip.
    pub lanes: Vec<(Step, Vec<Place>)>,
}

impl Strips {
    pub(in crate::codegen) fn compile(schedule: &Schedule, isa: Isa) -> Strips {
        let mut planner = Planner { schedule, places: HashMap::new(), free: Vec::new(), slots: 0 };
        let mut stages: Vec<Stage> = schedule.passes.iter().map(|pass| planner.stage(pass)).collect();
        let store =
            |&(value, stream): &(ValueId, StreamId)| (Step::Store(stream), vec![planner.places[&value]]);
        stages
            .push(Stage { uniform: schedule.uniform_stores.iter().map(store).collect(), ..Stage::default() });

        let slot_bytes = (SCRATCH_BYTES / planner.slots.max(1) / CACHE_LINE * CACHE_LINE).min(LARGEST_SLOT);
        let widest = if schedule.values.iter().all(|value| float::holds(value.elem)) { 4 } else { 8 };
        Strips { isa, streams: schedule.streams.clone(), stages, slot_bytes, capacity: slot_bytes / widest }
    }
}

struct Planner<'a> {
    schedule: &'a Schedule,
    /// Uniform values keep theirs for good; the others only within a pass.
    places: HashMap<ValueId, Place>,
    free: Vec<usize>,
    slots: usize,
}

impl Planner<'_> {
    fn stage(&mut self, pass: &Pass) -> Stage {
        let mut stage = Stage::default();
        let starts = pass.folds.iter().map(|fold| (fold.result, Op::Reduce(fold.reduction, fold.operand)));
        for (value, op) in pass.uniform.iter().copied().chain(starts) {
            let result = self.define(value);
            let operands = op.operands().into_iter().filter(|_| !matches!(op, Op::Reduce(..)));
            let places = [result].into_iter().chain(operands.map(|operand| self.places[&operand]));
            stage.uniform.push((Step::Op(op), places.collect()));
        }

        // Each lane step, with its result if that is new, and its operands.
        let mut steps: Vec<(Step, Option<ValueId>, Vec<ValueId>)> = Vec::new();
        for &(value, op) in &pass.lanes {
            let step = match op {
                Op::Gather(stream, index) if self.is_uniform(index) => Step::GatherRows(stream),
                // Only a store can come after another store, which might overwrite what was borrowed.
                Op::Load(stream) if pass.stores.iter().all(|&(stored, _)| stored != value) => {
                    Step::Borrow(stream)
                }
                _ => Step::Op(op),
            };
            steps.push((step, Some(value), op.operands().to_vec()));
        }
        steps.extend(
            pass.folds.iter().map(|fold| (Step::Fold(fold.reduction), Some(fold.result), vec![fold.operand])),
        );
        steps.extend(pass.stores.iter().map(|&(value, stream)| (Step::Store(stream), None, vec![value])));

        // A uniform operand is spread once for all the strips. Any other gives up its slot after its last use.
        let (mut spread, mut last_use) = (HashMap::new(), HashMap::new());
        for (at, (step, _, operands)) in steps.iter().enumerate() {
            for &operand in operands {
                if !self.is_uniform(operand) {
                    last_use.insert(operand, at);
                } else if !matches!(step, Step::GatherRows(_)) && !spread.contains_key(&operand) {
                    let place = self.place_for(operand);
                    spread.insert(operand, place);
                    stage.spread.push((Step::Spread, vec![place, self.places[&operand]]));
                }
            }
        }
        for (at, (step, result, operands)) in steps.into_iter().enumerate() {
            let result = result
                .map(|value| if self.is_uniform(value) { self.places[&value] } else { self.define(value) });
            let read = |operand| match step {
                Step::GatherRows(_) => self.places[operand],
                _ => *spread.get(operand).unwrap_or(&self.places[operand]),
            };
            stage.lanes.push((step, result.into_iter().chain(operands.iter().map(read)).collect()));
            for operand in operands {
                if last_use.get(&operand) == Some(&at) {
                    self.free.extend(self.places.remove(&operand).map(|place| place.slot));
                }
            }
        }
        self.free.extend(stage.spread.iter().map(|(_, places)| places[0].slot));
        stage
    }

    fn is_uniform(&self, value: ValueId) -> bool {
        self.schedule.values[value].is_uniform
    }

    fn define(&mut self, value: ValueId) -> Place {
        let place = self.place_for(value);
        self.places.insert(value, place);
        place
    }

    fn place_for(&mut self, value: ValueId) -> Place {
        let slot = self.free.pop().unwrap_or(self.slots);
        self.slots = self.slots.max(slot + 1);
        Place { slot, elem: self.schedule.values[value].elem }
    }
}
