//! Choosing one node for each class.
//!
//! A tree cost counts a shared value once for each use, which overflows along a residual stream and hides the
//! gain of a fusion. Here the cost is that of the whole DAG. The choice starts as the source program, and a class
//! changes its node when that lowers the total, which reference counts give exactly. So whatever no rule
//! improves stays as it was written. Classes that could each do without one shared value also change together.

use std::collections::BTreeMap;

use egg::{Id, Language};
use rustc_hash::FxHashSet;

use super::budgets::{Budget, CHOICE_ROUNDS, REVIVED};
use super::cost::{Cost, Costs};
use super::graph::{Graph, INPUT, Node};
use super::traversal::post_order;

/// The node that computes each class, and which classes the roots need.
pub(super) struct Extraction {
    choices: Vec<Option<Node>>,
    uses: Vec<u32>,
    /// The choices that a budget cut short.
    pub stops: Vec<(Id, &'static Budget)>,
}

impl Extraction {
    /// The classes in `roots` are needed.
    pub(super) fn new<'a>(g: &'a Graph, roots: &[Id], costs: Costs<'a>) -> Extraction {
        let mut search = Search::from_source(g, costs);
        search.retain(roots, usize::MAX);
        let order: Vec<Id> = search.order.iter().copied().filter(|&class| g.nodes(class).len() > 1).collect();
        for round in 1.. {
            search.runners_up.clear();
            search.extraction.stops.clear();
            let mut improved: Vec<Id> =
                order.iter().copied().filter(|&class| search.improve(class)).collect();
            if improved.is_empty() {
                improved = search.improve_together();
            }
            if improved.is_empty() || round == CHOICE_ROUNDS.limit {
                search.extraction.stops.extend(improved.into_iter().map(|class| (class, &CHOICE_ROUNDS)));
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

struct Search<'a> {
    g: &'a Graph,
    costs: Costs<'a>,
    extraction: Extraction,
    /// The classes, each after those that it may use, except within a component.
    order: Vec<Id>,
    /// The strongly connected component of each class. Only within one can a choice close a cycle.
    components: Vec<usize>,
    /// The last input that each class needs in the source. A later one may not exist yet where the class is used.
    horizons: Vec<usize>,
    /// For each class, the best node of each other class that would let go of it, and what that would cost.
    runners_up: BTreeMap<Id, BTreeMap<Id, (Cost, Node)>>,
    /// The classes that the last retaining gave a use, and those that outlived the last releasing.
    retained: Vec<Id>,
    survivors: Vec<Id>,
}

impl<'a> Search<'a> {
    /// Starts from the oldest node of each class, which cannot depend on its own class.
    fn from_source(g: &'a Graph, costs: Costs<'a>) -> Search<'a> {
        let count = g.egraph.nodes().len();
        let extraction = Extraction { choices: vec![None; count], uses: vec![0; count], stops: Vec::new() };
        let (order, components) = components(g);
        let mut search = Search {
            g,
            costs,
            extraction,
            order,
            components,
            horizons: vec![0; count],
            runners_up: BTreeMap::new(),
            retained: Vec::new(),
            survivors: Vec::new(),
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

    fn horizon(&self, node: &Node) -> usize {
        node.operands.iter().map(|&x| self.horizons[usize::from(x)]).max().unwrap_or(0)
    }

    /// Tries each node of the class. One that nothing uses yet is judged as if something did.
    fn improve(&mut self, class: Id) -> bool {
        let was_live = self.extraction.is_live(class);
        if self.retain(&[class], REVIVED.limit).is_none() {
            return false;
        }
        let g = self.g;
        let mut improved = false;
        for node in g.nodes(class) {
            let Some((change, previous)) = self.try_switch(class, node) else { continue };
            if change < 0 {
                improved = true;
                continue;
            }
            for &shared in self.survivors.iter().filter(|shared| was_live && !self.retained.contains(shared))
            {
                let best =
                    self.runners_up.entry(shared).or_default().entry(class).or_insert((change, node.clone()));
                if change < best.0 {
                    *best = (change, node.clone());
                }
            }
            self.switch(class, previous, usize::MAX);
        }
        self.release(&[class]);
        improved
    }

    /// A shared value dies only when the last of its users lets go of it. Gives the classes that changed.
    fn improve_together(&mut self) -> Vec<Id> {
        let mut improved = Vec::new();
        for group in std::mem::take(&mut self.runners_up).into_values().filter(|group| group.len() > 1) {
            let (mut total, mut undo) = (0, Vec::new());
            for (class, (_, node)) in group {
                if self.extraction.is_live(class)
                    && let Some((change, previous)) = self.try_switch(class, &node)
                {
                    total += change;
                    undo.push((class, previous));
                }
            }
            for (class, previous) in undo.into_iter().rev() {
                match total < 0 {
                    true => improved.push(class),
                    false => drop(self.switch(class, previous, usize::MAX)),
                }
            }
        }
        improved
    }

    /// Chooses `node` for a live class if it can be, and gives the change in the cost and the node before.
    fn try_switch(&mut self, class: Id, node: &Node) -> Option<(Cost, Node)> {
        let is_available = !node.is(&INPUT) && self.horizon(node) <= self.horizons[usize::from(class)];
        if node == self.extraction.node(class) || !is_available || self.closes_cycle(class, node) {
            return None;
        }
        let previous = self.extraction.node(class).clone();
        let change = self.switch(class, node.clone(), REVIVED.limit);
        if change.is_none() {
            self.extraction.stops.push((class, &REVIVED));
        }
        Some((change?, previous))
    }

    /// Gives the change in the total cost, or changes nothing if `node` needs more than `limit` unused classes.
    /// Retaining comes first, so that releasing stops at what both nodes share.
    fn switch(&mut self, class: Id, node: Node, limit: usize) -> Option<Cost> {
        let added = self.costs.of(&node) + self.retain(&node.operands, limit)?;
        let previous =
            self.extraction.choices[usize::from(class)].replace(node).expect("the class is canonical");
        Some(added - self.costs.of(&previous) - self.release(&previous.operands))
    }

    /// Adds a use of each class, and gives the cost of what that brings to life. If that is more than `limit`
    /// classes, it changes nothing.
    fn retain(&mut self, classes: &[Id], limit: usize) -> Option<Cost> {
        let Search { extraction, costs, retained, .. } = self;
        classes.clone_into(retained);
        let (mut next, mut revived, mut total) = (0, 0, 0);
        while let Some(&class) = retained.get(next) {
            if !extraction.is_live(class) {
                if revived == limit {
                    for &counted in &retained[..next] {
                        extraction.uses[usize::from(counted)] -= 1;
                    }
                    return None;
                }
                let node = extraction.node(class);
                revived += 1;
                total += costs.of(node);
                retained.extend(&node.operands);
            }
            extraction.uses[usize::from(class)] += 1;
            next += 1;
        }
        Some(total)
    }

    /// Drops a use of each class, and gives the cost of what dies with it.
    fn release(&mut self, classes: &[Id]) -> Cost {
        let Search { extraction, costs, survivors, .. } = self;
        let (mut pending, mut total) = (classes.to_vec(), 0);
        survivors.clear();
        while let Some(class) = pending.pop() {
            extraction.uses[usize::from(class)] -= 1;
            let node = extraction.node(class);
            if !extraction.is_live(class) {
                total += costs.of(node);
                pending.extend(&node.operands);
            } else if !node.operands.is_empty() {
                survivors.push(class);
            }
        }
        total
    }

    fn closes_cycle(&self, class: Id, node: &Node) -> bool {
        let component = |class: Id| self.components[usize::from(class)];
        let (mut pending, mut seen) = (node.operands.to_vec(), FxHashSet::default());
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
