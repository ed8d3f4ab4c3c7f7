//! The attentions on the blocked and the decoding kernels.
//!
//! A score body becomes generated code that the kernel calls on its tiles. Before that, a [`survey`] finds the keys
//! for which it need not: those that the body is sure to hide, or to leave alone.

mod bounds;
mod presence;
mod summary;
mod survey;

use std::mem::MaybeUninit;
use std::sync::Arc;

use eggfuse_dialects::loops::kernels::{PACKED_ATTENTION, POINTWISE_ATTENTION};
use eggfuse_dialects::loops::{Body, Inst, KernelCall, MAX_BATCH_RANK, Node, View, loop_sizes};
use eggfuse_dialects::nn::{Attention, ZeroRows};
use eggfuse_dialects::prim::Binary;
use eggfuse_ir::{Diagnostic, Elem, Result, Sizes, element_count};
use eggfuse_kernels::{
    self as kernels, ABSENT, AttentionShape, NumberType, Outline, SCRATCH_ALIGN, Scoring, Tile, Weighting,
};

use super::{Fitted, Loading, Operand, Prepared, Site};
use crate::codegen::{Addresses, BoundKernel, Kernel};
use crate::machine::Machine;
use crate::memory::Frame;
use crate::sync::FirstFailure;
use presence::Presence;
use survey::{Outlines, Survey};

/// The result, the queries, the keys and the values.
const FIRST_VIEWS: usize = 4;

struct PreparedAttention {
    attention: Attention,
    weighting: Weighting,
    score: Option<(Arc<Body>, Kernel)>,
}

struct FittedAttention {
    batch: Sizes,
    sizes: [usize; 4],
    /// The first views, and then any sink.
    operands: Vec<Operand>,
    /// Of the queries and of the keys, if they are packed. Then the last batch axis is the sequences'.
    presence: Option<[Presence; 2]>,
    scale: f32,
    causal_offset: Option<isize>,
    weighting: Weighting,
    score: Option<(Survey, BoundKernel)>,
}

pub(super) fn prepare(call: &KernelCall, loading: &Loading<'_>) -> Box<dyn Prepared> {
    let attention = Attention::of(&call.attrs);
    let weighting = match attention.zero_rows {
        _ if call.is(&POINTWISE_ATTENTION) => Weighting::Direct,
        None => Weighting::Softmax(kernels::ZeroRows::None),
        Some(ZeroRows::Masked) => Weighting::Softmax(kernels::ZeroRows::Masked),
        Some(ZeroRows::Nan) => Weighting::Softmax(kernels::ZeroRows::Nan),
    };
    let score = call.score.clone().or_else(|| body_of_masks(&call.views[FIRST_VIEWS..])).map(|body| {
        let code = loading.machine.compile(&body, loading.buffers);
        (Arc::new(body), code)
    });
    Box::new(PreparedAttention { attention, weighting, score })
}

/// `select(keep, s, 0) + bias`, for a `loop.attention` that has such views.
fn body_of_masks(masks: &[View]) -> Option<Body> {
    let (mut body, load) = (Body::default(), |view: &View| Inst::Load { view: view.clone(), gather: None });
    let (bias, mut score) =
        (body.push(Elem::F32, load(masks.first()?)), body.push(Elem::F32, Inst::Accumulator(0)));
    if let Some(keep) = masks.get(1) {
        let (keep, zero) =
            (body.push(Elem::Bool, load(keep)), body.add(Node::constant(Elem::F32, 0.0.into())));
        score = body.push(Elem::F32, Inst::Select(keep, score, zero));
    }
    body.result = Some(body.push(Elem::F32, Inst::Binary(Binary::Add, score, bias)));
    Some(body)
}

impl Prepared for PreparedAttention {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        // The kernel multiplies these sizes together, so each view is held to the limit on a tensor.
        for (def, _) in site.call.operands() {
            loop_sizes(&site.call.shape_of(def), site.bindings)?;
        }
        let ((mut batch, []), mut operands) = (site.sizes()?, site.operands()?);
        let sizes = [site.size("S")?, site.size("T")?, site.size("D")?, site.size("E")?];
        let mut presence = None;
        if site.call.is(&PACKED_ATTENTION) {
            let (sequences, rows) = (site.size("B")?, [site.size("N")?, site.size("M")?]);
            batch.push(sequences);
            if batch.len() > MAX_BATCH_RANK || rows.iter().any(|&rows| rows >= ABSENT as usize) {
                return Err(format!("cannot attend to {rows:?} packed rows in a batch of {batch:?}"));
            }
            sizes[..2].iter().try_for_each(|&length| {
                element_count(Elem::U8, &[&batch[..], &[length]].concat()).map(drop)
            })?;
            let own = |at: usize| Presence {
                flags: operands.remove(FIRST_VIEWS),
                sequences,
                length: sizes[at],
                rows: rows[at],
            };
            presence = Some([0, 1].map(own));
        }
        operands.truncate(FIRST_VIEWS + usize::from(self.attention.sink));
        let causal = self.attention.causal.as_ref().map(|offset| site.bindings.value(offset)).transpose()?;
        let loops = [&batch, &sizes[..2]].concat();
        let score = match &self.score {
            Some((body, code)) if !loops.contains(&0) && sizes[3] > 0 => Some((
                Survey::new(body, &loops, self.weighting, site)?,
                code.bind(&loops, None, site.bindings)?,
            )),
            _ => None,
        };
        Ok(Box::new(FittedAttention {
            batch,
            sizes,
            operands,
            presence,
            scale: self.attention.scale as f32,
            causal_offset: causal.map(|offset| offset as isize),
            weighting: self.weighting,
            score,
        }))
    }
}

impl FittedAttention {
    fn shape(&self) -> AttentionShape<'_> {
        let [queries, keys, depth, value_depth] = self.sizes;
        AttentionShape {
            batch: &self.batch,
            queries,
            keys,
            depth,
            value_depth,
            is_packed: self.presence.is_some(),
        }
    }

    /// The kernel's own part of the scratch. The places of packed rows follow it, and then the survey's.
    fn kernel_bytes(&self, machine: &Machine) -> usize {
        self.shape().scratch_bytes(machine.threads()).next_multiple_of(SCRATCH_ALIGN)
    }

    fn places_bytes(&self) -> usize {
        self.presence
            .iter()
            .flatten()
            .map(Presence::scratch_bytes)
            .sum::<usize>()
            .next_multiple_of(SCRATCH_ALIGN)
    }
}

impl Fitted for FittedAttention {
    fn scratch_bytes(&self, machine: &Machine) -> usize {
        let survey = self.score.as_ref().map_or(0, |(survey, _)| survey.scratch_bytes());
        (self.kernel_bytes(machine) + self.places_bytes()).saturating_add(survey)
    }

    fn number_type(&self, machine: &Machine) -> Option<NumberType> {
        let is_rounded = self.shape().multiplies_bf16(machine.precision, &machine.cpu);
        Some(if is_rounded { NumberType::Bf16 } else { NumberType::F32 })
    }

    unsafe fn run(&self, frame: &Frame<'_>, scratch: &mut [MaybeUninit<u8>]) -> Result<()> {
        let Frame { machine, memory, .. } = frame;
        let (scratch, rest) = scratch.split_at_mut(self.kernel_bytes(machine));
        let (for_places, rest) = rest.split_at_mut(self.places_bytes());
        let scorer = self.score.as_ref().map(|(survey, code)| Scorer {
            // SAFETY: the caller's promise.
            outlines: unsafe { survey.run(memory, &machine.pool, rest) },
            code,
            addresses: memory.addresses(),
            first_failure: FirstFailure::new(),
        });
        let ([output, q, k, v], sink) =
            self.operands.split_first_chunk().expect("the verifier counts the views");
        let mut attention = kernels::Attention {
            shape: self.shape(),
            output: output.rows(memory),
            q: q.rows(memory),
            k: k.rows(memory),
            v: v.rows(memory),
            scale: self.scale,
            scoring: scorer.as_ref().map(|scorer| scorer as &dyn Scoring),
            sink: sink.first().map(|sink| sink.rows(memory)),
            causal_offset: self.causal_offset,
            weighting: self.weighting,
            precision: machine.precision,
        };
        if let Some([queries, keys]) = &self.presence {
            let (for_queries, for_keys) = for_places.split_at_mut(queries.scratch_bytes());
            // SAFETY: the caller's promise.
            let [of_queries, of_keys] =
                unsafe { [queries.places(memory, for_queries), keys.places(memory, for_keys)] };
            let heads = &self.batch[..self.batch.len() - 1];
            // SAFETY: the caller's promise; the result has that many rows.
            unsafe { attention.output.clear(heads, of_queries.used..queries.rows, self.sizes[3]) };
            [attention.output, attention.q] = [attention.output, attention.q].map(|rows| of_queries.of(rows));
            [attention.k, attention.v] = [attention.k, attention.v].map(|rows| of_keys.of(rows));
        }
        // SAFETY: the caller's promise. No two places are the same, and they stay in the scratch meanwhile.
        unsafe { attention.run(&machine.cpu, &machine.pool, scratch) };
        scorer.map_or(Ok(()), |scorer| scorer.first_failure.into_result())
    }
}

/// A score body during one call, whose buffers are all at `addresses`.
struct Scorer<'a> {
    outlines: Outlines<'a>,
    code: &'a BoundKernel,
    addresses: &'a Addresses,
    /// An index that is out of range, by the first point of the tile that has it.
    first_failure: FirstFailure<[usize; 3], Diagnostic>,
}

impl Scoring for Scorer<'_> {
    fn outline(&self, matrix: usize, tile: usize) -> &Outline {
        self.outlines.get(matrix, tile)
    }

    unsafe fn apply(&self, tile: &Tile) {
        // SAFETY: the caller's promise, and that made to `Fitted::run`.
        if let Err(error) = unsafe { self.code.run_tile(self.addresses, tile) } {
            self.first_failure.note([tile.batch, tile.row0, tile.col0], error);
        }
    }
}
