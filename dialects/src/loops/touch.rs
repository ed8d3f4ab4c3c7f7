//! What a step reads and writes, and the checks that keep that within its buffers.

use eggfuse_ir::{Bindings, Cause, Diagnostic, Dim, Elem, Result, Shape, Sizes, element_count};
use smallvec::SmallVec;

use super::{Access, Body, Branch, BufferId, Condition, Inst, Role, View, Work};

/// One way in which a step uses a buffer.
#[derive(Clone, Debug)]
pub struct Touch {
    pub buffer: BufferId,
    pub writes: bool,
    /// The access and the extents that it ranges over, a gather's index as one more axis. `None` is all of it.
    pub range: Option<(Access, Shape)>,
    pub by: Toucher,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toucher {
    /// A kernel or a branch, in any order and any number of times.
    Step,
    /// A body, at each point.
    Point,
    /// A nest's body, once for each row.
    Row,
}

impl Work {
    /// The buffers that this step itself writes, or else those that it reads, each once. They are those of
    /// [`Work::touches`], which copies every access and is too slow for a pass that asks again and again.
    pub fn buffers(&self, written: bool) -> Vec<BufferId> {
        let mut buffers = Vec::new();
        match self {
            Work::Kernel(call) => {
                let views = call.operands().filter(|(def, _)| (def.role == Role::Written) == written);
                buffers.extend(views.map(|(_, view)| view.buffer).chain(call.scratch.filter(|_| written)));
            }
            Work::Branch(Branch { condition: Condition::Flag(id), .. }) | Work::Bind { size: id, .. }
                if !written =>
            {
                buffers.push(*id)
            }
            Work::Loop(repeated) if written => buffers.extend(repeated.buffers()),
            Work::Yield(yielded) if !written => buffers.extend(yielded),
            _ => {}
        }
        match self.body() {
            Some((body, _)) if written => buffers.extend(body.stores.iter().map(|store| store.view.buffer)),
            Some((body, _)) => buffers.extend(body.loads().map(|(view, _)| view.buffer)),
            None => {}
        }
        buffers.sort_unstable();
        buffers.dedup();
        buffers
    }

    /// Every use of a buffer by this step itself, not counting the steps in it. A kernel's views come first.
    pub fn touches(&self) -> Vec<Touch> {
        let touch = |buffer, writes, range| Touch { buffer, writes, range, by: Toucher::Step };
        let mut touches = Vec::new();
        match self {
            Work::Kernel(call) => {
                let (parts, shared) = (call.parts(), call.def.views.len());
                for (index, part) in parts.iter().enumerate() {
                    for (def, view) in part.operands().skip(if index == 0 { 0 } else { shared }) {
                        let range = (!def.axes.is_empty()).then(|| (view.access.clone(), part.shape_of(def)));
                        touches.push(touch(view.buffer, def.role == Role::Written, range));
                    }
                }
                touches.extend(call.scratch.map(|scratch| touch(scratch, true, None)));
                for part in &parts {
                    part.epilogue
                        .iter()
                        .for_each(|body| body_touches(body, &part.extents, false, &mut touches));
                }
                if let Some((body, extents)) = call.score_body() {
                    body_touches(body, extents, false, &mut touches);
                }
            }
            Work::Nest(nest) => body_touches(&nest.body, &nest.extents, true, &mut touches),
            Work::Branch(Branch { condition: Condition::Flag(id), .. }) | Work::Bind { size: id, .. } => {
                touches.push(touch(*id, false, None));
            }
            Work::Loop(repeated) => touches.extend(repeated.buffers().map(|id| touch(id, true, None))),
            Work::Yield(buffers) => touches.extend(buffers.iter().map(|&id| touch(id, false, None))),
            Work::Branch(_) => {}
        }
        touches
    }
}

fn body_touches(body: &Body, extents: &[Dim], has_whole_rows: bool, touches: &mut Vec<Touch>) {
    let reduces = body.reduces();
    let mut touch = |view: &View, gather: Option<(&Dim, &Dim)>, writes| {
        let (mut access, mut extents) = (view.access.clone(), Shape::from(extents));
        let by = if has_whole_rows && access.is_uniform() { Toucher::Row } else { Toucher::Point };
        // Even an empty row has a reduction, so its uniform accesses still happen.
        if let Some(lanes) = extents.last_mut().filter(|_| reduces && access.is_uniform()) {
            *lanes = Dim::ONE;
        }
        if let Some((size, stride)) = gather {
            extents.push(size.clone());
            access.strides.push(stride.clone());
        }
        touches.push(Touch { buffer: view.buffer, writes, range: Some((access, extents)), by });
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

impl Touch {
    /// Refuses an access that leaves a buffer of `length` elements, and a write that may reach an element twice.
    pub fn check(&self, length: usize, bindings: &Bindings) -> Result<()> {
        let Some((access, extents)) = &self.range else { return Ok(()) };
        let sizes = sizes(extents, bindings).map_err(from_sizes)?;
        if sizes.contains(&0) {
            return Ok(());
        }
        let (offset, strides) = access.evaluate(bindings).map_err(from_sizes)?;
        if self.writes {
            let rank = sizes.len() - usize::from(self.by == Toucher::Row);
            expect_distinct(&strides[..rank], &sizes[..rank])?;
        }
        Ok(expect_within(offset, &strides, &sizes, length)?)
    }

    /// Whether [`Touch::check`] provably fails whatever the symbols are, unless nothing is touched.
    pub(super) fn always_fails(&self, length: &Dim) -> bool {
        let Some((access, extents)) = &self.range else { return false };
        let (unbound, endless) = (Bindings::default(), isize::MAX as usize);
        self.check(length.as_usize().unwrap_or(endless), &unbound)
            .is_err_and(|error| error.cause == Cause::Model)
            || access
                .ends(extents)
                .is_some_and(|(low, high)| low.is_below(&Dim::ZERO) || length.is_at_most(&high))
    }

    /// About how many distinct elements it touches in a buffer of `length`.
    pub fn elements(&self, length: usize, bindings: &Bindings) -> usize {
        let Some((access, extents)) = &self.range else { return length };
        let moving = extents.iter().zip(&access.strides).filter(|(_, stride)| **stride != 0);
        let sizes = moving.map(|(extent, _)| bindings.size(extent).unwrap_or(0));
        sizes.fold(1, usize::saturating_mul).min(length)
    }
}

/// Refuses an access over `sizes` whose first or last element lies outside a buffer of `length`.
pub fn expect_within(offset: isize, strides: &[isize], sizes: &[usize], length: usize) -> Result<(), String> {
    if sizes.contains(&0) {
        return Ok(());
    }
    let (mut first, mut last) = (offset as i128, offset as i128);
    for (&size, &stride) in sizes.iter().zip(strides) {
        let span = (size as i128 - 1) * stride as i128;
        let end = if span < 0 { &mut first } else { &mut last };
        *end = end.saturating_add(span);
    }
    if first < 0 || last >= length as i128 {
        return Err(format!(
            "expected an access within a buffer of {length} elements, found one from {first} to {last}"
        ));
    }
    Ok(())
}

/// Points run in any order and on any thread, so no two may write one element. They cannot if each axis steps
/// over all that the finer ones cover.
fn expect_distinct(strides: &[isize], sizes: &[usize]) -> Result<(), String> {
    let axes = strides.iter().zip(sizes).filter(|&(_, &size)| size > 1);
    let mut axes: SmallVec<[_; 8]> = axes.map(|(stride, &size)| (stride.unsigned_abs(), size)).collect();
    axes.sort_unstable();
    let mut covered = 0;
    for (stride, size) in axes {
        if stride <= covered {
            return Err(format!(
                "expected a store whose axes do not overlap, found the strides {strides:?} over {sizes:?}"
            ));
        }
        covered = stride.saturating_mul(size - 1).saturating_add(covered);
    }
    Ok(())
}

fn sizes(dims: &[Dim], bindings: &Bindings) -> Result<Sizes, String> {
    dims.iter().map(|dim| bindings.size(dim)).collect()
}

/// The extents of some loops, held to the limit on a tensor so that counting their points cannot overflow.
pub fn loop_sizes(extents: &[Dim], bindings: &Bindings) -> Result<Sizes, String> {
    let sizes = sizes(extents, bindings)?;
    element_count(Elem::U8, &sizes).map_err(|_| format!("the loops {sizes:?} have too many points"))?;
    Ok(sizes)
}

/// The error for a size that is negative or too large. The verifier refuses constant ones, so it is the inputs' fault.
pub fn from_sizes(message: String) -> Diagnostic {
    Diagnostic::new(Cause::Input, message)
}
