//! A loop-level function as plain data.

use std::ops::RangeInclusive;

use cranelift_entity::{PrimaryMap, entity_impl};
use eggfuse_ir::{Attrs, Dim, Function, Location, OpKind, Shape, Type};

use super::{Access, Body, Inst, View};
use crate::nn::Attention;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(u32);
entity_impl!(BufferId, "buffer");

#[derive(Clone, Debug)]
pub struct Program {
    /// The name, parameters, output names and guards. Its body is empty.
    pub signature: Function,
    /// The parameters come first, in order.
    pub buffers: PrimaryMap<BufferId, Buffer>,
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
    Matmul(Box<Matmul>),
    Attention(Box<AttentionCall>),
    Call(Call),
    Branch(Branch),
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

/// Multiplies `lhs` by each of `rhs`, and runs `epilogue` on the products over `extents`.
#[derive(Clone, Debug)]
pub struct Matmul {
    /// `[batch.., m, n]`.
    pub extents: Shape,
    pub depth: Dim,
    /// Over `[batch.., m, depth]`.
    pub lhs: View,
    /// Over `[batch.., depth, n]`.
    pub rhs: Vec<View>,
    /// Has no reduction and no index check.
    pub epilogue: Body,
    pub scratch: Option<BufferId>,
}

/// `nn.attention` on f32 views whose last stride is 1, with grouped heads spelled as broadcasts.
#[derive(Clone, Debug)]
pub struct AttentionCall {
    pub batch: Shape,
    pub queries: Dim,
    pub keys: Dim,
    /// The length of a query or a key.
    pub depth: Dim,
    /// The length of a value.
    pub width: Dim,
    /// The result, q, k and v, then the bias and keep if there are any.
    pub views: Vec<View>,
    pub attention: Attention,
    pub scratch: Option<BufferId>,
}

/// Runs a primitive's own `eval` on whole buffers.
#[derive(Clone, Debug)]
pub struct Call {
    pub kind: OpKind,
    pub attrs: Attrs,
    pub operands: Vec<BufferId>,
    pub result: BufferId,
}

#[derive(Clone, Debug)]
pub struct Branch {
    pub condition: Condition,
    /// The steps for true, then those for false.
    pub arms: [Vec<Step>; 2],
}

#[derive(Clone, Debug)]
pub enum Condition {
    /// A dimension that is not 0.
    When(Dim),
    /// The one boolean in a buffer.
    Flag(BufferId),
}

/// One way in which a step uses a buffer.
#[derive(Clone, Debug)]
pub struct Touch<'a> {
    pub buffer: BufferId,
    pub writes: bool,
    /// The access and the extents that it ranges over, a gather's index as one more axis. `None` is all of it.
    pub range: Option<(Access, Shape)>,
    /// The view that this came from, if it is in a body.
    pub view: Option<&'a View>,
}

impl Program {
    /// Every step, a branch before its arms. Positions in this list are what `live` counts in.
    pub fn all_steps(&self) -> Vec<&Step> {
        let mut steps = Vec::new();
        let mut pending = Vec::from_iter(self.steps.iter().rev());
        while let Some(step) = pending.pop() {
            steps.push(step);
            if let Work::Branch(branch) = &step.work {
                pending.extend(branch.arms.iter().flatten().rev());
            }
        }
        steps
    }

    /// Calls `rewrite` on the list of steps and then on each arm of each branch.
    pub fn rewrite_blocks(
        &mut self,
        mut rewrite: impl FnMut(&mut Vec<Step>, &mut PrimaryMap<BufferId, Buffer>),
    ) {
        let mut pending = vec![&mut self.steps];
        while let Some(steps) = pending.pop() {
            rewrite(steps, &mut self.buffers);
            for step in steps {
                if let Work::Branch(branch) = &mut step.work {
                    pending.extend(&mut branch.arms);
                }
            }
        }
    }
}

impl Storage {
    pub const UNPLANNED: Storage = Storage::Arena { live: None };

    /// Whether its contents are the same in every call.
    pub fn is_constant(&self) -> bool {
        matches!(self, Storage::Global | Storage::Weight(_) | Storage::Constant(_))
    }
}

impl Matmul {
    pub fn batch(&self) -> &[Dim] {
        &self.extents[..self.extents.len() - 2]
    }

    pub fn rows(&self) -> &Dim {
        &self.extents[self.extents.len() - 2]
    }

    pub fn columns(&self) -> &Dim {
        &self.extents[self.extents.len() - 1]
    }

    /// The left-hand side and then each right-hand side, with the extents that it ranges over.
    pub fn operands(&self) -> impl Iterator<Item = (&View, Shape)> {
        let lhs = (&self.lhs, matrices(self.batch(), self.rows(), &self.depth));
        [lhs]
            .into_iter()
            .chain(self.rhs.iter().map(|rhs| (rhs, matrices(self.batch(), &self.depth, self.columns()))))
    }
}

impl AttentionCall {
    /// Each view with the extents that it ranges over.
    pub fn operands(&self) -> impl Iterator<Item = (&View, Shape)> {
        let Self { queries, keys, depth, width, .. } = self;
        let sizes = [
            (queries, width),
            (queries, depth),
            (keys, depth),
            (keys, width),
            (queries, keys),
            (queries, keys),
        ];
        self.views
            .iter()
            .zip(sizes)
            .map(|(view, (rows, columns))| (view, matrices(&self.batch, rows, columns)))
    }
}

fn matrices(batch: &[Dim], rows: &Dim, columns: &Dim) -> Shape {
    batch.iter().chain([rows, columns]).cloned().collect()
}

impl Work {
    /// The body of a nest or a matmul, with its extents.
    pub fn body(&self) -> Option<(&Body, &[Dim])> {
        match self {
            Work::Nest(nest) => Some((&nest.body, &nest.extents)),
            Work::Matmul(matmul) => Some((&matmul.epilogue, &matmul.extents)),
            _ => None,
        }
    }

    pub fn body_mut(&mut self) -> Option<&mut Body> {
        match self {
            Work::Nest(nest) => Some(&mut nest.body),
            Work::Matmul(matmul) => Some(&mut matmul.epilogue),
            _ => None,
        }
    }

    pub fn scratch(&self) -> Option<BufferId> {
        match self {
            Work::Matmul(matmul) => matmul.scratch,
            Work::Attention(call) => call.scratch,
            _ => None,
        }
    }

    /// Calls `visit` on every dimension that this step itself depends on, other than its buffers' sizes.
    pub fn visit_dims(&self, visit: &mut impl FnMut(&Dim)) {
        let mut visit_access = |access: &Access, extents: &[Dim]| {
            access.strides.iter().chain([&access.offset]).chain(extents).for_each(&mut *visit);
        };
        for (access, extents) in self.touches().iter().flat_map(|touch| &touch.range) {
            visit_access(access, extents);
        }
        if let Some((body, extents)) = self.body() {
            body.accesses().for_each(|access| visit_access(access, extents));
            for (_, node) in body.nodes() {
                if let Inst::CheckIndex { size, .. } = &node.inst {
                    visit(size);
                }
            }
        }
        match self {
            Work::Attention(call) => call.attention.causal.iter().for_each(visit),
            Work::Call(call) => call.attrs.iter().for_each(|(_, attr)| attr.visit_dims(visit)),
            Work::Branch(Branch { condition: Condition::When(when), .. }) => visit(when),
            _ => {}
        }
    }

    /// Every use of a buffer by this step itself, not counting a branch's arms.
    pub fn touches(&self) -> Vec<Touch<'_>> {
        let whole = |buffer, writes| Touch { buffer, writes, range: None, view: None };
        let ranged = |(view, extents): (&View, Shape), writes| Touch {
            range: Some((view.access.clone(), extents)),
            ..whole(view.buffer, writes)
        };
        let mut touches: Vec<Touch<'_>> = match self {
            Work::Nest(_) | Work::Branch(Branch { condition: Condition::When(_), .. }) => Vec::new(),
            Work::Branch(Branch { condition: Condition::Flag(flag), .. }) => vec![whole(*flag, false)],
            Work::Matmul(matmul) => matmul.operands().map(|operand| ranged(operand, false)).collect(),
            Work::Attention(call) => {
                call.operands().enumerate().map(|(at, operand)| ranged(operand, at == 0)).collect()
            }
            Work::Call(call) => call
                .operands
                .iter()
                .map(|&operand| whole(operand, false))
                .chain([whole(call.result, true)])
                .collect(),
        };
        touches.extend(self.scratch().map(|scratch| whole(scratch, true)));
        if let Some((body, extents)) = self.body() {
            body_touches(body, extents, &mut touches);
        }
        touches
    }
}

fn body_touches<'a>(body: &'a Body, extents: &[Dim], touches: &mut Vec<Touch<'a>>) {
    let reduces = body.reduces();
    let mut touch = |view: &'a View, gather: Option<(&Dim, &Dim)>, writes| {
        let (mut access, mut extents) = (view.access.clone(), Shape::from(extents));
        // Even an empty row has a reduction, so its uniform accesses still happen.
        if let Some(lanes) = extents.last_mut().filter(|_| reduces && access.is_uniform()) {
            *lanes = Dim::ONE;
        }
        if let Some((size, stride)) = gather {
            extents.push(size.clone());
            access.strides.push(stride.clone());
        }
        touches.push(Touch { buffer: view.buffer, writes, range: Some((access, extents)), view: Some(view) });
    };
    for (_, node) in body.nodes() {
        if let Inst::Load { view, gather } = &node.inst {
            let gather = gather.as_ref().map(|(index, stride)| match &body[*index].inst {
                Inst::CheckIndex { size, .. } => (size, stride),
                _ => unreachable!("a gather's index is a checked index"),
            });
            touch(view, gather, false);
        }
    }
    body.stores.iter().for_each(|store| touch(&store.view, None, true));
}
