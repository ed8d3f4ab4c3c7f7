//! Producer-consumer fusion: a nest's body replaces the loads of its result.
//!
//! Steps are visited last to first. By the time a producer is reached, its readers have absorbed one another,
//! so a value used several times within one activation or norm has a single reader.

use std::collections::BTreeSet;

use eggfuse_dialects::loops::{Access, Body, BufferId, Inst, Nest, Program, Step, Storage, Work};
use eggfuse_ir::{Dim, Elem, Location, Shape};
use rustc_hash::FxHashMap;

use super::{Buffers, fits, forward, loads_mutable};
use crate::access;
use crate::usage::{self, Usages};

/// A mask that is known at load stays stored if it has no more elements than this.
const MAX_STORED_MASK: usize = 1 << 20;

/// The producers that a pass moves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Producers {
    Elementwise,
    Reductions,
    /// Those with a value for each score of an attention. Memory comes first here, whatever work is repeated.
    Masks,
}

pub(crate) fn fuse_elementwise(program: &mut Program) {
    fuse(program, Producers::Elementwise);
}

pub(crate) fn fuse_reductions(program: &mut Program) {
    fuse(program, Producers::Reductions);
}

pub(crate) fn fuse_masks(program: &mut Program) {
    fuse(program, Producers::Masks);
}

fn fuse(program: &mut Program, producers: Producers) {
    let mut usage = usage::usage(program);
    program.rewrite_blocks(|steps, buffers| {
        let mut block = Block { steps, buffers, usage: &mut usage, readers: FxHashMap::default(), producers };
        let mut is_needed = vec![true; block.steps.len()];
        for index in (0..is_needed.len()).rev() {
            is_needed[index] = block.visit(index);
        }
        let mut is_needed = is_needed.into_iter();
        steps.retain(|_| is_needed.next() == Some(true));
    });
}

struct Block<'a> {
    steps: &'a mut [Step],
    buffers: &'a Buffers,
    usage: &'a mut Usages,
    /// The steps visited so far that read each buffer.
    readers: FxHashMap<BufferId, BTreeSet<usize>>,
    producers: Producers,
}

impl Block<'_> {
    /// Moves a step into its readers if it can, and says whether the step is still needed.
    fn visit(&mut self, index: usize) -> bool {
        let inputs = usage::reads(&self.steps[index].work);
        let fused = self.fused_readers(index);
        // The steps that read its inputs from now on.
        let heirs: Vec<usize> = match &fused {
            Some(fused) => fused.iter().map(|&(reader, _)| reader).collect(),
            None => vec![index],
        };
        for input in inputs {
            let readers = self.readers.entry(input).or_default();
            let added = heirs.iter().filter(|&&heir| readers.insert(heir)).count();
            self.usage[input].readers = self.usage[input].readers + added - 1;
        }
        let Some(fused) = fused else { return true };
        for (reader, body) in fused {
            self.steps[reader].loc = Location::fuse([&self.steps[index].loc, &self.steps[reader].loc]);
            *self.steps[reader].work.body_mut().expect("the reader has a body") = body;
        }
        false
    }

    /// The new body of every reader of a step's result, or `None` if any of them still needs it in memory.
    fn fused_readers(&self, index: usize) -> Option<Vec<(usize, Body)>> {
        let Work::Nest(nest) = &self.steps[index].work else { return None };
        let [store] = &nest.body.stores[..] else { return None };
        let id = store.view.buffer;
        let usage = self.usage[id];
        // All of its readers must come later in this block.
        let readers = self.readers.get(&id).filter(|readers| readers.len() == usage.readers)?;
        let (buffer, is_mask) = (&self.buffers[id], self.producers == Producers::Masks);
        let is_wanted = match self.producers {
            Producers::Masks => readers.iter().any(|&reader| self.is_mask_of(id, &self.steps[reader].work)),
            _ => buffer.storage == Storage::UNPLANNED && (readers.len() <= 1 || is_cheap(&nest.body)),
        };
        let may_reduce = self.producers == Producers::Reductions;
        if !is_wanted
            || usage.writers != 1
            || loads_mutable(&nest.body, self.usage)
            || (nest.body.reduces() && !may_reduce)
        {
            return None;
        }
        let producer = Producer::of(nest, self.buffers, is_mask || is_cheap(&nest.body))?;
        let fuse = |&reader: &usize| {
            let consumer = match &self.steps[reader].work {
                Work::Nest(nest) => (&nest.body, &nest.extents[..]),
                // It may be the queries or the keys as well, which the kernel reads from memory.
                Work::Kernel(call) if is_mask && call.views.iter().all(|view| view.buffer != id) => {
                    call.score_body()?
                }
                _ => return None,
            };
            Some((reader, producer.inlined_into(consumer, readers.len() > 1)?))
        };
        readers.iter().map(fuse).collect()
    }

    /// Whether a buffer need not be kept, and has an element for each query and key of a score body that reads it.
    fn is_mask_of(&self, id: BufferId, reader: &Work) -> bool {
        let Work::Kernel(call) = reader else { return false };
        let Some((body, [.., queries, keys])) = call.score_body() else { return false };
        let (buffer, count) = (&self.buffers[id], self.buffers[id].ty.element_count());
        let is_free = buffer.storage == Storage::UNPLANNED
            || (buffer.storage == Storage::Global && !count.is_at_most(&MAX_STORED_MASK.into()));
        let is_square = |access: &Access| access.strides.iter().rev().take(2).all(|stride| *stride != 0);
        is_free
            && body.loads().any(|(view, _)| view.buffer == id && is_square(&view.access))
            && count.div_rem(&(queries * keys)).0 != 0
    }
}

/// Whether computing it again costs about as little as loading its result.
fn is_cheap(body: &Body) -> bool {
    let cost = |inst: &Inst| match inst {
        Inst::Constant(_) => 0,
        Inst::Load { view, gather: None } => {
            if view.access.strides.iter().all(|stride| *stride == 0) {
                0
            } else {
                3
            }
        }
        Inst::Index(_) | Inst::Cast(_) | Inst::Round(..) | Inst::Select(..) => 1,
        Inst::Unary(op, _) => op.kind().cost,
        Inst::Binary(op, ..) => op.kind().cost,
        _ => 8,
    };
    // An integer would slow down the float loop that it joins, whose reductions then leave the registers.
    let is_float = body.nodes().all(|(_, node)| matches!(node.elem, Elem::F32 | Elem::Bool));
    is_float && body.nodes().map(|(_, node)| cost(&node.inst)).sum::<usize>() <= 4
}

/// A nest that fills a whole buffer, with its loops in the buffer's order.
struct Producer {
    buffer: BufferId,
    stored: Elem,
    body: Body,
    /// The buffer as a row-major array, one axis for each loop.
    shape: Shape,
    /// The length of the rows that it reduces, which is one more loop.
    reduced: Option<Dim>,
    /// Whether a reader may compute an element more than once.
    may_repeat: bool,
}

impl Producer {
    fn of(nest: &Nest, buffers: &Buffers, may_repeat: bool) -> Option<Producer> {
        let view = &nest.body.stores[0].view;
        let ty = &buffers[view.buffer].ty;
        let reduces = nest.body.reduces();
        let stored_extents = &nest.extents[..nest.extents.len() - usize::from(reduces)];
        let order = access::dense_order(&view.access, stored_extents, &ty.element_count())?;
        if reduces && !view.access.is_uniform() {
            return None;
        }
        let (body, mut shape) = access::coalesce(&nest.body, &nest.extents, &order);
        let reduced = if reduces { shape.pop() } else { None };
        Some(Producer { buffer: view.buffer, stored: ty.elem(), body, shape, reduced, may_repeat })
    }

    fn inlined_into(&self, (consumer, extents): (&Body, &[Dim]), is_shared: bool) -> Option<Body> {
        let loads = consumer.loads().filter(|(view, _)| view.buffer == self.buffer).count();
        // Two loads are usually the two halves of a split; more would repeat the work.
        if loads > 2 && !self.may_repeat {
            return None;
        }
        let fused = consumer.rebuild(|body, node| match &node.inst {
            Inst::Load { view, gather } if view.buffer == self.buffer => {
                let indices = self.indices(&view.access, extents).filter(|_| gather.is_none())?;
                let moved =
                    self.body.map_accesses(|own| Some(access::compose(own, &indices, extents.len())))?;
                let value = body.splice(&moved, |body, node| Some(body.add(node)))?[0].value;
                Some(forward(body, value, self.stored, is_shared, consumer))
            }
            _ => Some(body.add(node)),
        });
        fused.filter(fits)
    }

    /// The producer's loop indices as functions of the consumer's, where the consumer loads through `load`.
    fn indices(&self, load: &Access, extents: &[Dim]) -> Option<Vec<Access>> {
        let (lanes, rows) = extents.split_last()?;
        // A repeat along the row is free, since uniform values are computed once for each row.
        let repeats = rows.iter().zip(&load.strides).any(|(extent, stride)| *stride == 0 && *extent != 1);
        if repeats && !self.may_repeat {
            return None;
        }
        let mut indices = access::delinearize(load, extents, &self.shape)?;
        if let Some(reduced) = &self.reduced {
            if reduced != lanes || !load.is_uniform() {
                return None;
            }
            let strides = rows.iter().map(|_| Dim::ZERO).chain([Dim::from(i64::from(*lanes != 1))]).collect();
            indices.push(Access { offset: Dim::ZERO, strides });
        }
        Some(indices)
    }
}
