//! What each node costs: an estimate of its time, from its op's declaration and its sizes.

use std::iter::Sum;
use std::rc::Rc;

use egg::Language;
use eggfuse_dialects::{nn, prim, quant};
use eggfuse_ir::{OpKind, Trait, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::graph::{Graph, Node, Op};
use crate::estimate::{RUNS, Scale, time};

/// In picoseconds. An integer, so that sums of costs are exact, and equal programs tie.
pub(super) type Cost = i128;

/// The nanoseconds that a step takes whatever its size, and that a view is charged so that fewer win a tie.
const STEP: f64 = 50.0;
const VIEW: f64 = 1.0;
/// How many runs have the least sizes, for each that has typical ones. A program that gains when a symbol is large
/// may lose much when it is 1.
const SMALL_RUNS: f64 = 64.0;
/// How much slower a user's rule may make a node, and still be followed.
const DEFERENCE: f64 = 1.25;
const MOST: Cost = 1 << 88;
/// More than any program costs that can do without the node.
const FORBIDDEN: Cost = 1 << 104;

/// What some nodes do in each run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub arithmetic: f64,
    pub bytes: f64,
    pub nanoseconds: f64,
}

impl Sum for Estimate {
    fn sum<I: Iterator<Item = Estimate>>(parts: I) -> Estimate {
        parts.fold(Estimate::default(), |a, b| Estimate {
            arithmetic: a.arithmetic + b.arithmetic,
            bytes: a.bytes + b.bytes,
            nanoseconds: a.nanoseconds + b.nanoseconds,
        })
    }
}

impl Graph {
    /// Whether `node` is computed once, when the model is loaded.
    pub(super) fn runs_at_load(&self, node: &Node) -> bool {
        node.operands.iter().all(|&x| self.facts(x).is_constant) && !self.instance(node).is_symbolic()
    }

    pub(super) fn estimates<const N: usize>(&self, node: &Node, scales: [&Scale; N]) -> [Estimate; N] {
        if node.operands.is_empty() || node.has(Trait::View) {
            let nanoseconds = if node.operands.is_empty() { 0.0 } else { VIEW };
            return [Estimate { nanoseconds, ..Estimate::default() }; N];
        }
        let (work, at_load) = (self.instance(node).workload(), self.runs_at_load(node));
        // Elementwise ops end up in one loop, where a second operand is mostly in a register already.
        let pass =
            node.has(Trait::Elementwise).then(|| node.ty.element_count() * (2 * node.ty.elem().bytes()));
        let share = kernel_share(node);
        scales.map(|scale| {
            let (arithmetic, bytes) =
                (share * scale.size(&work.arithmetic), scale.size(pass.as_ref().unwrap_or(&work.bytes)));
            match at_load {
                true => {
                    Estimate { nanoseconds: VIEW + time(arithmetic, bytes) / RUNS, ..Estimate::default() }
                }
                // Whoever declares an op has a kernel for it, which is to win a tie with anything that it stands for.
                false if node.kind.is_declared() => {
                    let nanoseconds = (STEP + time(scale.size(&work.multiply_adds), bytes)) / DEFERENCE;
                    Estimate { arithmetic, bytes, nanoseconds }
                }
                false => Estimate { arithmetic, bytes, nanoseconds: STEP + time(arithmetic, bytes) },
            }
        })
    }
}

/// The part of the arithmetic of what `node` means that its kernel takes the time of.
fn kernel_share(node: &Node) -> f64 {
    match node.kind {
        // It skips the scores that a causal mask hides.
        kind if kind == &nn::ATTENTION && node.attrs.get("causal").is_some() => 0.5,
        kind if [&quant::INT_MATMUL, &quant::INT_CONV, &quant::BLOCK_MATMUL].contains(&kind) => 0.25,
        // It keeps the weights small, and so is to win even where that saves no time.
        kind if kind == &quant::WEIGHT_MATMUL => 0.9,
        _ => 1.0,
    }
}

/// The cost of each node, worked out when it is first asked for.
pub(super) struct Costs<'a> {
    g: &'a Graph,
    least: Scale,
    /// These may stay where the source has them.
    disabled: &'a [OpKind],
    source: &'a FxHashSet<Node>,
    outranked: FxHashSet<Node>,
    /// Nanoseconds, by all that decides them. The layers of a model share these.
    known: FxHashMap<(Rc<Op>, Operands<'a>), f64>,
}

/// The type of each, and whether it is constant.
type Operands<'a> = SmallVec<[(&'a Type, bool); 4]>;

impl<'a> Costs<'a> {
    pub(super) fn new(g: &'a Graph, source: &'a FxHashSet<Node>, disabled: &'a [OpKind]) -> Costs<'a> {
        let canonical = |&id| g.egraph.id_to_node(id).clone().map_children(|x| g.find(x));
        let outranked = g.outranked.iter().map(canonical).collect();
        Costs { g, least: g.scale.least(), disabled, source, outranked, known: FxHashMap::default() }
    }

    pub(super) fn of(&mut self, node: &Node) -> Cost {
        let g = self.g;
        // No back end runs an einsum as it stands.
        if node.is(&prim::EINSUM) || (self.disabled.contains(&node.kind) && !self.source.contains(node)) {
            return FORBIDDEN;
        }
        if node.operands.is_empty() {
            return 0;
        }
        let operands = node.operands.iter().map(|&x| (g.ty(x), g.facts(x).is_constant)).collect();
        let nanoseconds = *self.known.entry((node.op.clone(), operands)).or_insert_with(|| {
            let [typical, least] = g.estimates(node, [&g.scale, &self.least]);
            (typical.nanoseconds + SMALL_RUNS * least.nanoseconds) / (1.0 + SMALL_RUNS)
        });
        let factor = if self.outranked.contains(node) { DEFERENCE } else { 1.0 };
        ((1e3 * factor * nanoseconds) as Cost).min(MOST)
    }
}
