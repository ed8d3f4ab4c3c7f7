//! Choosing one node for each class.
//!
//! A tree cost counts a shared value once for each use, which overflows along a residual stream and hides the
//! gain of a fusion. Here the cost is that of the whole DAG. The choice starts as the source program, and a class
//! changes its node when that lowers the total, which reference counts give exactly. So whatever no rule
//! improves stays as it was written.

use std::collections::HashSet;

use egg::{Id, Language};
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary};
use eggfuse_ir::{OpKind, Trait};

use super::budgets::{CHOICE_ROUNDS, REVIVED};
use super::graph::{Graph, INPUT, Node};
use super::traversal::post_order;

/// More than any spelling in primitives costs.
const DISABLED_COST: i64 = 1 << 32;

/// The node that computes each class, and which classes the roots need.
pub(super) struct Extraction {
    choices: Vec<Option<Node>>,
    uses: Vec<u32>,
}

impl Extraction {
    /// The classes in `roots` are needed. No op of a `disabled` kind is added.
    pub(super) fn new(g: &Graph, roots: &[Id], source: &HashSet<Node>, disabled: &[OpKind]) -> Extraction {
        let mut search = Search::from_source(g, source, disabled);
        search.retain(roots, usize::MAX);
        let order: Vec<Id> = search.order.iter().copied().filter(|&class| g.nodes(class).len() > 1).collect();
        for _ in 0..CHOICE_ROUNDS.limit {
            let mut improved = false;
            for &class in &order {
                improved |= search.improve(class);
            }
            if !improved {
                break;
            }
        }
        search.extraction
    }

    pub(super) fn node(&self, class: Id) -> &Node {
        self.choices[usize::from(class)].as_ref().expect("every canonical class has a choice")
    }

    pub(super) fn is_live(&self, class: Id) -> bool {
        self.uses[usize::from(class)] > 0
    }
}

/// Roughly the passes over memory that a node takes, in tenths. Sizes play no part, so that a model fuses alike
/// at every shape.
fn cost(g: &Graph, node: &Node) -> i64 {
    let operands = node.operands.len() as i64;
    match node.kind {
        _ if operands == 0 => 0,
        _ if node.operands.iter().all(|&x| g.facts(x).is_constant) => 1,
        kind if kind == &prim::BROADCAST => 6,
        kind if kind.has(Trait::View) => 1,
        kind if kind.has(Trait::Contraction) => 40,
        // A causal attention skips half of its scores.
        kind if kind == &nn::ATTENTION => {
            50 + 2 * operands - 15 * i64::from(node.attrs.get("causal").is_some())
        }
        _ if node.is_fused() => 11,
        // An outer product is larger than anything that it is made from.
        _ if node.is(Binary::Mul.kind()) && node.operands.iter().all(|&x| *g.ty(x) != node.ty) => 35,
        _ => 10,
    }
}

struct Search<'a> {
    g: &'a Graph,
    disabled: &'a [OpKind],
    /// See [`Graph::outranked`].
    outranked: HashSet<Node>,
    source: &'a HashSet<Node>,
    extraction: Extraction,
    /// The classes, each after those that it may use, except within a component.
    order: Vec<Id>,
    /// The strongly connected component of each class. Only within one can a choice close a cycle.
    components: Vec<usize>,
    /// The last input that each class needs in the source. A later one may not exist yet where the class is used.
    horizons: Vec<usize>,
}

impl<'a> Search<'a> {
    /// Starts from the oldest node of each class, which cannot depend on its own class.
    fn from_source(g: &'a Graph, source: &'a HashSet<Node>, disabled: &'a [OpKind]) -> Search<'a> {
        let count = g.egraph.nodes().len();
        let extraction = Extraction { choices: vec![None; count], uses: vec![0; count] };
        let (order, components) = components(g);
        let outranked = g
            .outranked
            .iter()
            .map(|&id| g.egraph.id_to_node(id).clone().map_children(|x| g.find(x)))
            .collect();
        let mut search = Search {
            g,
            disabled,
            outranked,
            source,
            extraction,
            order,
            components,
            horizons: vec![0; count],
        };
        for (index, node) in g.egraph.nodes().iter().enumerate() {
            let class = usize::from(g.find(index.into()));
            if search.extraction.choices[class].is_none() {
                let node = node.clone().map_children(|x| g.find(x));
                search.horizons[class] = if node.is(&INPUT) { index } else { search.horizon(&node) };
                search.extraction.choices[class] = Some(node);
            }
        }
        search
    }

    fn cost(&self, node: &Node) -> i64 {
        match self.disabled.contains(&node.kind) && !self.source.contains(node) {
            true => DISABLED_COST,
            false => cost(self.g, node) + 2 * i64::from(self.outranked.contains(node)),
        }
    }

    fn horizon(&self, node: &Node) -> usize {
        node.operands.iter().map(|&x| self.horizons[usize::from(x)]).max().unwrap_or(0)
    }

    /// Tries each node of the class. One that nothing uses yet is judged as if something did.
    fn improve(&mut self, class: Id) -> bool {
        if self.retain(&[class], REVIVED.limit).is_none() {
            return false;
        }
        let g = self.g;
        let mut improved = false;
        for node in g.nodes(class) {
            let is_available = !node.is(&INPUT) && self.horizon(node) <= self.horizons[usize::from(class)];
            if node == self.extraction.node(class) || !is_available || self.closes_cycle(class, node) {
                continue;
            }
            let previous = self.extraction.node(class).clone();
            let Some(change) = self.switch(class, node.clone(), REVIVED.limit) else { continue };
            if change < 0 {
                improved = true;
            } else {
                self.switch(class, previous, usize::MAX);
            }
        }
        self.release(&[class]);
        improved
    }

    /// Gives the change in the total cost, or changes nothing if `node` needs more than `limit` unused classes.
    /// Retaining comes first, so that releasing stops at what both nodes share.
    fn switch(&mut self, class: Id, node: Node, limit: usize) -> Option<i64> {
        let added = self.cost(&node) + self.retain(&node.operands, limit)?;
        let previous =
            self.extraction.choices[usize::from(class)].replace(node).expect("the class is canonical");
        Some(added - self.cost(&previous) - self.release(&previous.operands))
    }

    /// Adds a use of each class, and gives the cost of what that brings to life. If that is more than `limit`
    /// classes, it changes nothing.
    fn retain(&mut self, classes: &[Id], limit: usize) -> Option<i64> {
        let mut used = classes.to_vec();
        let (mut next, mut revived, mut total) = (0, 0, 0);
        while let Some(&class) = used.get(next) {
            if !self.extraction.is_live(class) {
                if revived == limit {
                    for &counted in &used[..next] {
                        self.extraction.uses[usize::from(counted)] -= 1;
                    }
                    return None;
                }
                let node = self.extraction.node(class);
                revived += 1;
                total += self.cost(node);
                used.extend(&node.operands);
            }
            self.extraction.uses[usize::from(class)] += 1;
            next += 1;
        }
        Some(total)
    }

    /// Drops a use of each class, and gives the cost of what dies with it.
    fn release(&mut self, classes: &[Id]) -> i64 {
        let mut pending = classes.to_vec();
        let mut total = 0;
        while let Some(class) = pending.pop() {
            self.extraction.uses[usize::from(class)] -= 1;
            if !self.extraction.is_live(class) {
                let node = self.extraction.node(class);
                total += self.cost(node);
                pending.extend(&node.operands);
            }
        }
        total
    }

    fn closes_cycle(&self, class: Id, node: &Node) -> bool {
        let component = |class: Id| self.components[usize::from(class)];
        let (mut pending, mut seen) = (node.operands.to_vec(), HashSet::new());
        while let Some(next) = pending.pop() {
            if component(next) == component(class) && seen.insert(next) {
                pending.extend(&self.extraction.node(next).operands);
            }
        }
        seen.contains(&class)
    }
}

/// Kosaraju's algorithm: the classes with operands first, and the component of each.
fn components(g: &Graph) -> (Vec<Id>, Vec<usize>) {
    let count = g.egraph.nodes().len();
    let classes = (0..count).map(Id::from).filter(|&id| g.find(id) == id);
    let mut seen = vec![false; count];
    let users = |class: Id| g.egraph[class].parents().map(|user| g.find(user));
    let by_users =
        post_order(classes, users, |class| !std::mem::replace(&mut seen[usize::from(class)], true));

    let (mut order, mut components) = (Vec::new(), vec![usize::MAX; count]);
    for (component, &root) in by_users.iter().rev().enumerate() {
        let operands = |class: Id| g.egraph[class].iter().flat_map(|node| node.operands.iter().copied());
        order.extend(post_order([root], operands, |class| {
            let own = &mut components[usize::from(class)];
            let is_new = *own == usize::MAX;
            if is_new {
                *own = component;
            }
            is_new
        }));
    }
    (order, components)
}
