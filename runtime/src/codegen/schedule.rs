//! Orders a body's work into passes over a row.
//!
//! What depends on a reduction has to wait for the end of the row, so it belongs to a later pass. A row may be
//! of any length, so a pass computes again the lane values that it needs from an earlier one, from data that is
//! by then in the cache. Where that would be dear, the value waits in the row of an output instead.

use eggfuse_dialects::prim::Reduction;
use eggfuse_ir::Elem;

use super::streams::{Graph, Op, Spacing, Stream, StreamId, Value, ValueId};

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Schedule {
    pub streams: Vec<Stream>,
    pub values: Vec<Value>,
    pub passes: Vec<Pass>,
    /// Done last, once for each row.
    pub uniform_stores: Vec<(ValueId, StreamId)>,
}

/// No list of ops holds an [`Op::Reduce`].
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Pass {
    /// Computed once, before the loop over the row, and kept until the row is done.
    pub uniform: Vec<(ValueId, Op)>,
    /// Computed for each lane, before the lane's reductions and stores.
    pub lanes: Vec<(ValueId, Op)>,
    pub folds: Vec<Fold>,
    pub stores: Vec<(ValueId, StreamId)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fold {
    pub result: ValueId,
    pub reduction: Reduction,
    pub operand: ValueId,
}

impl Schedule {
    pub(super) fn of(graph: Graph) -> Schedule {
        // The first pass in which each value is known.
        let mut levels: Vec<usize> = Vec::new();
        for op in &graph.ops {
            let latest = op.operands().iter().map(|&operand| levels[operand]).max().unwrap_or(0);
            levels.push(latest + usize::from(matches!(op, Op::Reduce(..))));
        }
        let last = levels.iter().copied().max().unwrap_or(0);
        let mut passes: Vec<Pass> = (0..=last).map(|_| Pass::default()).collect();
        for (value, &op) in graph.ops.iter().enumerate() {
            match op {
                Op::Reduce(reduction, operand) => {
                    passes[levels[operand]].folds.push(Fold { result: value, reduction, operand })
                }
                _ if graph.values[value].is_uniform => passes[levels[value]].uniform.push((value, op)),
                _ => {}
            }
        }
        let (uniform_stores, stores): (Vec<_>, Vec<_>) =
            graph.stores.iter().partition(|&&(_, stream)| graph.streams[stream].spacing == Spacing::Uniform);
        for (value, stream) in stores {
            passes[levels[value]].stores.push((value, stream));
        }
        let mut planner = Planner { ops: graph.ops.clone(), graph: &graph, levels: &levels };
        planner.delay_overwrites(&mut passes);
        for level in 0..=last {
            planner.fill(&mut passes[level..], level);
        }
        Schedule { streams: graph.streams, values: graph.values, passes, uniform_stores }
    }

    /// Whether anything happens once for each row that must not happen again for each part of it.
    pub(super) fn needs_whole_rows(&self) -> bool {
        self.passes.len() > 1 || !self.uniform_stores.is_empty()
    }

    /// About how many instructions a vector of points takes.
    pub(super) fn cost(&self) -> usize {
        let of_pass = |pass: &Pass| {
            pass.lanes.iter().map(|&(_, op)| self.op_cost(op)).sum::<usize>()
                + pass.folds.len()
                + 2 * pass.stores.len()
        };
        self.passes.iter().map(of_pass).sum()
    }

    fn op_cost(&self, op: Op) -> usize {
        match op {
            Op::Load(stream) | Op::Gather(stream, _) if self.streams[stream].spacing != Spacing::Dense => 16,
            _ if is_dear(op) => 16,
            _ => 1,
        }
    }
}

/// Whether computing it again costs more than a store and a load.
fn is_dear(op: Op) -> bool {
    const STORE_AND_LOAD: usize = 8;
    match op {
        Op::Unary(op, _) => op.kind().cost > STORE_AND_LOAD,
        Op::Binary(op, ..) => op.kind().cost > STORE_AND_LOAD,
        _ => false,
    }
}

struct Planner<'a> {
    graph: &'a Graph,
    levels: &'a [usize],
    /// How each value is obtained from here on: one that was stored may be loaded back.
    ops: Vec<Op>,
}

impl Planner<'_> {
    /// Moves each store past the last pass that loads from its buffer.
    fn delay_overwrites(&self, passes: &mut [Pass]) {
        for level in 1..passes.len() {
            let (earlier, later) = passes.split_at_mut(level);
            // A delayed store needs its own operands later too, so they all move together.
            let needed = self.needed(later, level);
            let stores = &mut earlier[level - 1].stores;
            if stores.iter().any(|&(_, stream)| self.loads_from(&needed, stream)) {
                later[0].stores.append(stores);
            }
        }
    }

    /// Chooses the lane ops of the first of `passes`, which is pass number `level`.
    fn fill(&mut self, passes: &mut [Pass], level: usize) {
        let needed = self.needed(&passes[..1], level);
        let (pass, later) = passes.split_first_mut().expect("there is a pass at every level");
        pass.lanes =
            (0..needed.len()).filter(|&value| needed[value]).map(|value| (value, self.ops[value])).collect();
        for &(value, stream) in &pass.stores {
            if self.can_hold(stream, value) {
                self.ops[value] = Op::Load(stream);
            }
        }
        if let Some((value, stream)) = self.park(pass, later, level) {
            pass.stores.push((value, stream));
        }
    }

    /// Finds a dear value of `pass` that the last pass needs too, and an output in which it can wait.
    fn park(&mut self, pass: &Pass, later: &[Pass], level: usize) -> Option<(ValueId, StreamId)> {
        let needed = self.needed(later, level + 1);
        let mut is_costly = vec![false; needed.len()];
        for &(value, op) in &pass.lanes {
            is_costly[value] = is_dear(op) || op.operands().iter().any(|&operand| is_costly[operand]);
        }
        let is_computed = |value: ValueId| !matches!(self.ops[value], Op::Load(_));
        let value =
            (0..needed.len()).rfind(|&value| is_costly[value] && needed[value] && is_computed(value))?;
        // What the later passes would still need, if this value needed nothing.
        let original = self.ops[value];
        self.ops[value] = Op::Constant([0; 8]);
        let needed = self.needed(later, level + 1);
        let mut outputs = later.last().into_iter().flat_map(|pass| &pass.stores).map(|&(_, stream)| stream);
        let stream =
            outputs.find(|&stream| self.can_hold(stream, value) && !self.loads_from(&needed, stream));
        self.ops[value] = stream.map_or(original, Op::Load);
        Some((value, stream?))
    }

    /// Whether loading from `stream` gives back exactly the `value` that was stored there.
    fn can_hold(&self, stream: StreamId, value: ValueId) -> bool {
        self.graph.values[value] == Value { elem: Elem::F32, is_uniform: false }
            && self.graph.streams[stream] == Stream { elem: Elem::F32, spacing: Spacing::Dense }
    }

    /// Whether any of the `needed` values is loaded from the buffer that `stream` is in.
    fn loads_from(&self, needed: &[bool], stream: StreamId) -> bool {
        self.ops.iter().zip(needed).any(|(op, &needed)| {
            needed && matches!(*op, Op::Load(own) if self.graph.aliases[own] == self.graph.aliases[stream])
        })
    }

    /// The lane values that `passes` need, the first of which is pass number `level`.
    fn needed(&self, passes: &[Pass], level: usize) -> Vec<bool> {
        let mut needed = vec![false; self.ops.len()];
        for pass in passes {
            pass.folds.iter().for_each(|fold| needed[fold.operand] = true);
            pass.stores.iter().for_each(|&(value, _)| needed[value] = true);
        }
        for (value, op) in self.ops.iter().enumerate().rev() {
            // An index is checked even if nothing uses it.
            needed[value] |= matches!(op, Op::CheckIndex(..))
                && (level..level + passes.len()).contains(&self.levels[value]);
            needed[value] &= !self.graph.values[value].is_uniform;
            if needed[value] {
                op.operands().iter().for_each(|&operand| needed[operand] = true);
            }
        }
        needed
    }
}
