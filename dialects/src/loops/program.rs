//! A loop-level function as plain data.

use std::ops::RangeInclusive;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use eggfuse_ir::{Attr, Attrs, Dim, Function, Location, OpKind, Shape, Symbol, Type};

use super::{Access, Body, Inst, KernelCall, ops};
use crate::prim;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(u32);
entity_impl!(BufferId, "buffer");

pub type Buffers = PrimaryMap<BufferId, Buffer>;

#[derive(Clone, Debug)]
pub struct Program {
    /// The name, parameters, output names and guards. Its body is empty.
    pub signature: Function,
    /// The parameters come first, in order.
    pub buffers: Buffers,
    pub steps: Vec<Step>,
    pub outputs: Vec<BufferId>,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub ty: Type,
    pub storage: Storage,
    pub loc: Location,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    /// The caller's argument; writable if an output is tied to it.
    Param { tied: bool },
    /// The caller's memory for a result.
    Output,
    /// Part of the arena, from the first to the last step of `live`, or throughout if it is not planned yet.
    Arena { live: Option<RangeInclusive<usize>> },
    /// Computed once, when the program is loaded.
    Global,
    /// The attributes of a `prim.weight`.
    Weight(Attrs),
    /// The attributes of a `prim.constant`.
    Constant(Attrs),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub work: Work,
    pub loc: Location,
}

#[derive(Clone, Debug)]
pub enum Work {
    Nest(Nest),
    Kernel(Box<KernelCall>),
    Branch(Branch),
    Loop(Loop),
    /// Ends a loop's body. These buffers hold the next value of each state, and then a row for each stack.
    Yield(Vec<BufferId>),
    /// Gives `symbol` the value of the one i64 in `size`.
    Bind {
        size: BufferId,
        symbol: Symbol,
    },
}

/// Runs `body` for every index of `extents`. Rows are independent. Without a reduction, an empty row does nothing.
#[derive(Clone, Debug)]
pub struct Nest {
    /// At least one.
    pub extents: Shape,
    pub body: Body,
    /// About how many points make one parallel task; `None` runs it on one thread.
    pub tile: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Branch {
    pub condition: Condition,
    /// The steps for true, then those for false.
    pub arms: [Vec<Step>; 2],
}

/// Only the loop itself writes its buffers, between turns, so that to the body they are constant.
#[derive(Clone, Debug)]
pub struct Loop {
    pub turns: prim::Turns,
    /// Gets the number of each turn, as an i64.
    pub index: BufferId,
    pub states: Vec<BufferId>,
    pub stacks: Vec<BufferId>,
    pub body: Vec<Step>,
}

impl Loop {
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        [&self.index].into_iter().chain(&self.states).chain(&self.stacks).copied()
    }
}

#[derive(Clone, Debug)]
pub enum Condition {
    /// A dimension that is not 0.
    When(Dim),
    /// The one boolean in a buffer.
    Flag(BufferId),
}

/// The first and the last step that touch each buffer.
pub type Uses = SecondaryMap<BufferId, Option<RangeInclusive<usize>>>;

impl Program {
    /// Every step, a branch or a loop before those in it. Positions in this list are what `live` counts in.
    pub fn all_steps(&self) -> Vec<&Step> {
        flattened(&self.steps)
    }

    /// What a loop touches, and what its body takes from before it, is in use until its last step.
    pub fn uses(&self) -> Uses {
        let mut uses = Uses::new();
        // The positions of the loops around a step, outermost first, with their last steps.
        let mut loops: Vec<RangeInclusive<usize>> = Vec::new();
        for (position, step) in self.all_steps().into_iter().enumerate() {
            loops.retain(|span| span.contains(&position));
            if let Work::Loop(Loop { body, .. }) = &step.work {
                loops.push(position..=position + flattened(body).len());
            }
            for touch in step.work.touches() {
                let (first, last) =
                    uses[touch.buffer].take().map_or((position, position), RangeInclusive::into_inner);
                let needed =
                    loops.iter().find(|span| first <= *span.start()).map_or(position, |span| *span.end());
                uses[touch.buffer] = Some(first..=last.max(needed));
            }
        }
        uses
    }

    /// Gives scratch to each kernel that lacks it. The loader has its own, for those that run at load.
    pub fn add_scratch(&mut self) {
        self.rewrite_blocks(|steps, buffers| {
            for Step { work, loc } in steps {
                if !work.runs_at_load(buffers)
                    && let Work::Kernel(call) = work
                    && call.def.has_scratch
                {
                    let buffer =
                        Buffer { ty: Type::scratch(), storage: Storage::UNPLANNED, loc: loc.clone() };
                    call.scratch.get_or_insert_with(|| buffers.push(buffer));
                }
            }
        });
    }

    /// Those that a call binds, and those that its steps do, sorted.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = self.signature.symbols();
        symbols.extend(self.steps.iter().filter_map(|step| step.work.bound_symbol().cloned()));
        symbols.sort();
        symbols
    }

    /// Calls `rewrite` on the steps of each stage, and then on each arm and each loop's body. So no step leaves its stage.
    pub fn rewrite_blocks(&mut self, mut rewrite: impl FnMut(&mut Vec<Step>, &mut Buffers)) {
        self.rewrite_each_block(&mut |steps, buffers, _| rewrite(steps, buffers));
    }

    /// The same, and `rewrite` is told whether the block may not run.
    pub fn rewrite_placed_blocks(&mut self, mut rewrite: impl FnMut(&mut Vec<Step>, &mut Buffers, bool)) {
        self.rewrite_each_block(&mut rewrite);
    }

    fn rewrite_each_block(&mut self, rewrite: &mut dyn FnMut(&mut Vec<Step>, &mut Buffers, bool)) {
        let mut stage = Vec::new();
        for step in std::mem::take(&mut self.steps).into_iter().map(Some).chain([None]) {
            match step {
                Some(step) if step.work.bound_symbol().is_none() => stage.push(step),
                end => {
                    rewrite(&mut stage, &mut self.buffers, false);
                    self.steps.extend(stage.drain(..).chain(end));
                }
            }
        }
        let mut pending: Vec<_> = self.steps.iter_mut().flat_map(|step| step.work.blocks_mut()).collect();
        while let Some(steps) = pending.pop() {
            rewrite(steps, &mut self.buffers, true);
            pending.extend(steps.iter_mut().flat_map(|step| step.work.blocks_mut()));
        }
    }
}

fn flattened(block: &[Step]) -> Vec<&Step> {
    let mut steps = Vec::new();
    let mut pending = Vec::from_iter(block.iter().rev());
    while let Some(step) = pending.pop() {
        steps.push(step);
        pending.extend(step.work.blocks().iter().flatten().rev());
    }
    steps
}

impl Storage {
    pub const UNPLANNED: Storage = Storage::Arena { live: None };

    /// Whether its contents are the same in every call.
    pub fn is_constant(&self) -> bool {
        matches!(self, Storage::Global | Storage::Weight(_) | Storage::Constant(_))
    }

    /// The op that declares such a buffer, and its attributes. `None` for a parameter.
    pub(super) fn declaration(&self) -> Option<(OpKind, Attrs)> {
        Some(match self {
            Storage::Param { .. } => return None,
            Storage::Output => (&ops::OUTPUT, Attrs::default()),
            Storage::Arena { live } => {
                let live = live.as_ref().map(|live| Attr::list([*live.start(), *live.end()]));
                (&ops::ALLOC, Attrs::default().with_optional("live", live))
            }
            Storage::Global => (&ops::GLOBAL, Attrs::default()),
            Storage::Weight(attrs) => (&prim::WEIGHT, attrs.clone()),
            Storage::Constant(attrs) => (&prim::CONSTANT, attrs.clone()),
        })
    }
}

impl Work {
    /// A branch's arms, or a loop's body.
    pub fn blocks(&self) -> &[Vec<Step>] {
        match self {
            Work::Branch(branch) => &branch.arms,
            Work::Loop(Loop { body, .. }) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Vec<Step>] {
        match self {
            Work::Branch(branch) => &mut branch.arms,
            Work::Loop(Loop { body, .. }) => std::slice::from_mut(body),
            _ => &mut [],
        }
    }

    pub fn bound_symbol(&self) -> Option<&Symbol> {
        if let Work::Bind { symbol, .. } = self { Some(symbol) } else { None }
    }

    /// A nest's body, or a kernel's epilogue or score body, with its extents.
    pub fn body(&self) -> Option<(&Body, &[Dim])> {
        match self {
            Work::Nest(nest) => Some((&nest.body, &nest.extents)),
            Work::Kernel(call) => {
                call.score_body().or_else(|| Some((call.epilogue.as_ref()?, &call.extents)))
            }
            _ => None,
        }
    }

    pub fn body_mut(&mut self) -> Option<&mut Body> {
        match self {
            Work::Nest(nest) => Some(&mut nest.body),
            Work::Kernel(call) => call.epilogue.as_mut().or(call.score.as_mut()),
            _ => None,
        }
    }

    /// Calls `visit` on every dimension that this step itself depends on, other than its buffers' sizes.
    pub fn visit_dims(&self, visit: &mut impl FnMut(&Dim)) {
        fn dims(access: &Access) -> impl Iterator<Item = &Dim> {
            access.strides.iter().chain([&access.offset])
        }
        match self {
            Work::Nest(nest) => nest.extents.iter().for_each(&mut *visit),
            Work::Kernel(call) => {
                call.views
                    .iter()
                    .flat_map(|view| dims(&view.access))
                    .chain(&call.extents)
                    .for_each(&mut *visit);
                call.attrs.iter().for_each(|(_, attr)| attr.visit_dims(visit));
            }
            Work::Branch(Branch { condition: Condition::When(when), .. }) => visit(when),
            Work::Loop(Loop { turns, .. }) => visit(&turns.count),
            Work::Branch(_) | Work::Yield(_) | Work::Bind { .. } => {}
        }
        let Some((body, _)) = self.body() else { return };
        body.accesses().flat_map(dims).for_each(&mut *visit);
        for (_, node) in body.nodes() {
            if let Inst::CheckIndex { size: dim, .. } | Inst::Load { gather: Some((_, dim)), .. } = &node.inst
            {
                visit(dim);
            }
        }
    }

    /// Whether it writes a global, and so runs once, before any call.
    pub fn runs_at_load(&self, buffers: &Buffers) -> bool {
        self.buffers(true).into_iter().any(|id| buffers[id].storage == Storage::Global)
    }

    /// Whether it needs nothing that only a call has: neither a symbol's value nor scratch in the arena.
    pub fn can_run_at_load(&self) -> bool {
        let mut can = match self {
            Work::Nest(_) => true,
            Work::Kernel(call) => call.scratch.is_none() && !call.has_effects(),
            _ => false,
        };
        self.visit_dims(&mut |dim| can &= dim.as_constant().is_some());
        can
    }
}
