//! Finds, before any product is computed, the keys that a score body hides and those that it leaves alone.
//!
//! The body is evaluated on [`Bounds`] in place of numbers, for one tile of queries and a range of keys, which is halved
//! until the outcome is clear. So a window, padding or packed documents are found in any spelling, in logarithmic time
//! for each tile. Heads that the body does not tell apart share the work.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{Body, Inst, MAX_BODY_NODES, NodeId};
use eggfuse_dialects::prim::Binary;
use eggfuse_ir::{Dim, Sizes};
use eggfuse_kernels::{KEY_GRAIN, Outline, PRODUCT_BOUNDS, Pool, TILE_QUERIES, Weighting};

use super::bounds::Bounds;
use super::summary::{Distinct, Placed, Summary, leaves};
use crate::kernels::Site;
use crate::memory::Memory;

/// A key counts as hidden if its score is below this. The kernel checks whether that is low enough.
const FAINT: f64 = -4e3;
/// About how many vector operations it takes to outline a tile, for each node of the body.
const OUTLINE_COST: usize = 200;

/// A score body at one set of sizes.
pub(super) struct Survey {
    body: Arc<Body>,
    weighting: Weighting,
    /// For each node.
    origins: Vec<Origin>,
    depends_on_product: Vec<bool>,
    /// The nodes that do not depend on the product, and then meet it.
    masks: Vec<NodeId>,
    /// Each with the place of its first tree.
    summaries: Vec<(Summary, usize)>,
    tree_nodes: usize,
    batch: Distinct,
    distinct: Distinct,
    queries: usize,
    keys: usize,
}

/// Where a node's bounds come from.
enum Origin {
    Operands,
    Always(Bounds),
    Index(Placed),
    Summary(usize),
    /// An index that is checked against this size.
    Limit(f64),
}

pub(super) struct Outlines<'a> {
    survey: &'a Survey,
    all: &'a [Outline],
}

impl Outlines<'_> {
    pub(super) fn get(&self, matrix: usize, tile: usize) -> &Outline {
        let Survey { batch, distinct, .. } = self.survey;
        &self.all[distinct.number(&batch.matrix(matrix)) * self.survey.tiles() + tile]
    }
}

impl Survey {
    /// `loops` are the batch, the queries and the keys, none of which is empty.
    pub(super) fn new(
        body: &Arc<Body>,
        loops: &[usize],
        weighting: Weighting,
        site: &Site<'_>,
    ) -> Result<Survey, String> {
        let (batch, &[queries, keys]) = loops.split_last_chunk().expect("there are queries and keys");
        let (mut origins, mut summaries, mut tree_nodes) = (Vec::new(), Vec::new(), 0usize);
        let (mut depends_on_product, size) = (Vec::<bool>::new(), |size: &Dim| site.bindings.size(size));
        for (_, node) in body.nodes() {
            let origin = match &node.inst {
                Inst::Index(access) => Origin::Index(Placed::new(access, site.bindings)?),
                Inst::CheckIndex { size: limit, .. } => Origin::Limit(size(limit)? as f64),
                Inst::Load { view, gather } => {
                    let (elem, place) =
                        (site.buffers[view.buffer].ty.elem(), Placed::new(&view.access, site.bindings)?);
                    let mut summary = Some(Summary::new(view.buffer, elem, place, loops));
                    if let Some((index, stride)) = gather
                        && let Inst::CheckIndex { size: length, .. } = &body[*index].inst
                    {
                        let (length, stride) = (size(length)?, site.bindings.value(stride)? as isize);
                        summary = summary.and_then(|own| own.of_table(length, stride));
                    }
                    summary.map_or(Origin::Always(Bounds::ANY.held_in(node.elem)), |summary| {
                        let next = tree_nodes.saturating_add(summary.trees().saturating_mul(summary.nodes()));
                        summaries.push((summary, std::mem::replace(&mut tree_nodes, next)));
                        Origin::Summary(summaries.len() - 1)
                    })
                }
                Inst::Constant(bytes) => {
                    Origin::Always(Bounds::of(node.elem.read(bytes, 0).to_f64()).held_in(node.elem))
                }
                _ => Origin::Operands,
            };
            origins.push(origin);
            let is_product = matches!(node.inst, Inst::Accumulator(_));
            depends_on_product
                .push(is_product || node.operands().iter().any(|x| depends_on_product[x.index()]));
        }
        let indices =
            origins.iter().filter_map(|own| if let Origin::Index(place) = own { Some(place) } else { None });
        let places = indices.chain(summaries.iter().map(|(summary, _)| &summary.place));
        let distinct = Distinct::new(batch, |axis| places.clone().any(|place| place.varies_along(axis)));
        let dependent = body.nodes().filter(|(id, _)| depends_on_product[id.index()]);
        let used = dependent.flat_map(|(_, node)| node.operands()).chain(body.result);
        let masks = used.filter(|x| !depends_on_product[x.index()]).collect();
        let (body, batch) = (Arc::clone(body), Distinct::new(batch, |_| true));
        Ok(Survey {
            body,
            weighting,
            origins,
            depends_on_product,
            masks,
            summaries,
            tree_nodes,
            batch,
            distinct,
            queries,
            keys,
        })
    }

    fn tiles(&self) -> usize {
        self.queries.div_ceil(TILE_QUERIES)
    }

    fn outlines(&self) -> usize {
        self.distinct.count() * self.tiles()
    }

    /// The outlines, and then the trees.
    pub(super) fn scratch_bytes(&self) -> usize {
        (self.outlines() * size_of::<Outline>())
            .saturating_add(self.tree_nodes.saturating_mul(size_of::<Bounds>()))
    }

    /// # Safety
    /// Each buffer that the body loads is in `memory`, and nothing writes to it. `scratch` is aligned for a kernel.
    pub(super) unsafe fn run<'a>(
        &'a self,
        memory: &Memory,
        pool: &Pool,
        scratch: &'a mut [MaybeUninit<u8>],
    ) -> Outlines<'a> {
        let (outlines, trees) =
            scratch[..self.scratch_bytes()].split_at_mut(self.outlines() * size_of::<Outline>());
        let (outlines, trees) =
            (Parts::<Outline>(outlines.as_mut_ptr().cast()), Parts::<Bounds>(trees.as_mut_ptr().cast()));
        for (summary, first) in &self.summaries {
            // SAFETY: the caller's promise.
            let bytes = unsafe { memory.bytes(summary.buffer) };
            pool.run_sized(summary.trees(), summary.elements() / 2, &|tree, _| {
                // SAFETY: each tree has a place of its own in the scratch.
                summary.build(tree, bytes, unsafe {
                    trees.part(first + tree * summary.nodes(), summary.nodes())
                });
            });
        }
        // SAFETY: every tree has been built.
        let trees = unsafe { trees.part(0, self.tree_nodes).assume_init_ref() };
        pool.run_sized(
            self.outlines(),
            self.outlines().saturating_mul(OUTLINE_COST * self.body.len()),
            &|index, _| {
                let outline = Search::new(
                    self,
                    trees,
                    self.distinct.matrix(index / self.tiles()),
                    index % self.tiles(),
                )
                .run();
                // SAFETY: each outline has a place of its own in the scratch.
                unsafe { outlines.part(index, 1)[0].write(outline) };
            },
        );
        // SAFETY: every outline has been written.
        Outlines { survey: self, all: unsafe { outlines.part(0, self.outlines()).assume_init_ref() } }
    }
}

/// An array whose parts several threads write.
struct Parts<T>(*mut MaybeUninit<T>);

// SAFETY: `part` asks that no two threads use one element.
unsafe impl<T: Send> Sync for Parts<T> {}

impl<T> Parts<T> {
    /// # Safety
    /// The elements lie in the array, which outlives the slice, and nothing else uses them meanwhile.
    unsafe fn part<'a>(&self, start: usize, length: usize) -> &'a mut [MaybeUninit<T>] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(start), length) }
    }
}

/// The outline of one tile of one matrix.
struct Search<'a> {
    survey: &'a Survey,
    trees: &'a [Bounds],
    matrix: Sizes,
    tile: usize,
    /// Those of each node, for the keys that were looked at last; and whether an index may be out of range there.
    bounds: [Bounds; MAX_BODY_NODES],
    may_fail: bool,
    outline: Outline,
    /// The latest run of keys that are left alone.
    unchanged: Range<usize>,
}

impl<'a> Search<'a> {
    fn new(survey: &'a Survey, trees: &'a [Bounds], matrix: Sizes, tile: usize) -> Search<'a> {
        let (bounds, outline) = ([Bounds::ANY; _], Outline::empty());
        Search { survey, trees, matrix, tile, bounds, may_fail: false, outline, unchanged: 0..0 }
    }

    fn run(&mut self) -> Outline {
        self.visit(1, 0..leaves(self.survey.keys) * KEY_GRAIN);
        self.outline.clone()
    }

    /// `node` is the place of `span` in the trees.
    fn visit(&mut self, node: usize, span: Range<usize>) {
        let keys = span.start..span.end.min(self.survey.keys);
        if keys.is_empty() {
            return;
        }
        self.may_fail = false;
        let score = self.evaluate(Some((node, &keys)), PRODUCT_BOUNDS[0]);
        if self.ceiling(score) <= FAINT && !self.may_fail {
            for (level, bound) in PRODUCT_BOUNDS.into_iter().enumerate() {
                let score = if level == 0 { score } else { self.evaluate(None, bound) };
                let ceiling = if self.may_fail { f32::INFINITY } else { self.ceiling(score) as f32 };
                self.outline.ceilings[level] = self.outline.ceilings[level].max(ceiling);
            }
            return;
        }
        if self.is_product(self.result()) && !self.may_fail {
            let start = if self.unchanged.end == keys.start { self.unchanged.start } else { keys.start };
            self.unchanged = start..keys.end;
            if self.unchanged.len() > self.outline.unchanged.len() {
                self.outline.unchanged = self.unchanged.clone();
            }
        } else if span.len() > KEY_GRAIN && self.may_hide_some(score) {
            let middle = span.start + span.len() / 2;
            self.visit(2 * node, span.start..middle);
            return self.visit(2 * node + 1, middle..span.end);
        }
        self.outline.visible.push(keys);
    }

    fn result(&self) -> NodeId {
        self.survey.body.result.expect("a score body yields")
    }

    /// As an [`Outline`] has it.
    fn ceiling(&self, score: Bounds) -> f64 {
        match self.survey.weighting {
            Weighting::Softmax(_) if !score.is_any() => score.high,
            Weighting::Direct if score.number() == Some(0.0) => f64::NEG_INFINITY,
            _ => f64::INFINITY,
        }
    }

    /// Whether fewer keys could have another outcome.
    fn may_hide_some(&self, score: Bounds) -> bool {
        let hides_none = score.low > if self.survey.weighting == Weighting::Direct { 0.0 } else { FAINT };
        !hides_none && self.survey.masks.iter().any(|mask| self.bounds[mask.index()].number().is_none())
    }

    /// Whether `node` is the product itself, whatever that is.
    fn is_product(&self, node: NodeId) -> bool {
        let number = |x: NodeId| {
            self.bounds[x.index()].number().filter(|_| !self.survey.depends_on_product[x.index()])
        };
        match self.survey.body[node].inst {
            Inst::Accumulator(_) => true,
            Inst::Select(condition, a, b) => {
                number(condition).is_some_and(|holds| self.is_product(if holds == 1.0 { a } else { b }))
            }
            Inst::Binary(op @ (Binary::Add | Binary::Mul), a, b) => {
                let neutral = Some(f64::from(op == Binary::Mul));
                (number(b) == neutral && self.is_product(a)) || (number(a) == neutral && self.is_product(b))
            }
            _ => false,
        }
    }

    /// The score's bounds if no product's magnitude is above `product`. Without new `keys`, only what depends on the
    /// product changes.
    fn evaluate(&mut self, keys: Option<(usize, &Range<usize>)>, product: f32) -> Bounds {
        let Survey { body, origins, depends_on_product, summaries, .. } = self.survey;
        let first = self.tile * TILE_QUERIES;
        let queries = first..self.survey.queries.min(first + TILE_QUERIES);
        for (id, node) in body.nodes().filter(|(id, _)| keys.is_some() || depends_on_product[id.index()]) {
            let of = |x: &NodeId| self.bounds[x.index()];
            self.bounds[id.index()] = match (&node.inst, &origins[id.index()], keys) {
                (_, &Origin::Always(bounds), _) => bounds,
                (_, Origin::Index(place), Some((_, keys))) => place.bounds(&self.matrix, &queries, keys),
                (_, &Origin::Summary(index), Some((at, _))) => {
                    let (summary, first) = &summaries[index];
                    self.trees[first + summary.tree(&self.matrix, self.tile) + summary.node(at)]
                }
                (Inst::CheckIndex { index, .. }, &Origin::Limit(size), _) => {
                    self.may_fail |= !(of(index).low >= -size && of(index).high < size);
                    if of(index).low >= 0.0 { of(index) } else { Bounds { low: 0.0, high: size } }
                }
                (Inst::Accumulator(_), ..) => Bounds::within(product.into()),
                (Inst::Unary(op, x), ..) => of(x).unary(*op, node.elem),
                (Inst::Binary(op, a, b), ..) => of(a).binary(*op, of(b), node.elem),
                (Inst::Select(condition, a, b), ..) => match of(condition).number() {
                    Some(holds) => of(if holds == 1.0 { a } else { b }),
                    None => of(a).joined(of(b)),
                },
                (Inst::Cast(x), ..) => of(x).cast(node.elem),
                (Inst::Round(to, x), ..) => of(x).held_in(*to),
                _ => Bounds::ANY.held_in(node.elem),
            };
        }
        self.bounds[self.result().index()]
    }
}
