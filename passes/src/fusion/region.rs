//! One region of a function, read into an e-graph and written back.

use egg::Id;
use eggfuse_ir::{Builder, Function, Location, OpKind, Operation, RegionId, Trait, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budgets::Budget;
use super::cost::Costs;
use super::extract::Extraction;
use super::graph::{Graph, INPUT, Node, Op, Operands};
use super::rules::Rule;
use super::saturate::saturate;
use super::traversal::post_order;

/// How many replaced ops are traced for one new op.
const MAX_REPLACED: usize = 64;

/// An op of the source.
struct Origin {
    node: Node,
    loc: Location,
}

/// A region as it was read.
pub(super) struct RegionGraph {
    pub graph: Graph,
    classes: FxHashMap<Value, Id>,
    /// The value that each `INPUT` node stands for, by its `index`.
    inputs: Vec<Value>,
    origins: Vec<(Id, Origin)>,
    /// What the yields use, and the ops that stay outside.
    roots: Vec<Id>,
}

impl RegionGraph {
    /// Ops that read an `overwritten` value stay outside, so that they keep their place before the write.
    pub(super) fn read(
        function: &Function,
        region: RegionId,
        overwritten: &FxHashSet<Value>,
        explain: bool,
    ) -> RegionGraph {
        let mut source = RegionGraph {
            graph: Graph::new(explain),
            classes: FxHashMap::default(),
            inputs: Vec::new(),
            origins: Vec::new(),
            roots: Vec::new(),
        };
        function[region].args.iter().for_each(|&arg| source.add_input(function, arg));
        let mut outside: Vec<Value> = function[region].yields.clone();
        for op in function.ops(region) {
            let is_pure = function.is_pure_on_tensors(op) && op.results.len() == 1;
            if is_pure && !op.operands.iter().any(|operand| overwritten.contains(operand)) {
                source.add_op(function, op);
            } else {
                outside.extend(function.uses_within(op));
                op.results.iter().for_each(|&result| source.add_input(function, result));
            }
        }
        source.roots = outside.iter().filter_map(|value| source.classes.get(value).copied()).collect();
        source
    }

    fn add_input(&mut self, function: &Function, value: Value) {
        self.classes.insert(value, self.graph.input(self.inputs.len(), function.ty(value).clone()));
        self.inputs.push(value);
    }

    fn add_op(&mut self, function: &Function, op: &Operation) {
        for &operand in &op.operands {
            // It comes from a region around this one. Rules need to see its value if it is a constant.
            if !self.classes.contains_key(&operand) {
                match function.producer(operand).filter(|op| op.kind.has(Trait::Stored)) {
                    Some(constant) => self.add_op(function, constant),
                    None => self.add_input(function, operand),
                }
            }
        }
        let operands: Operands = op.operands.iter().map(|operand| self.classes[operand]).collect();
        let ty = function.ty(op.result()).clone();
        let node = Node::new(Op { kind: op.kind, attrs: op.attrs.clone(), ty }, &operands);
        let class = self.graph.insert(node.clone());
        self.classes.insert(op.result(), class);
        self.origins.push((class, Origin { node, loc: op.loc.clone() }));
    }

    /// Saturates the e-graph and extracts from it.
    pub(super) fn optimize(mut self, rules: &[&Rule], disabled: &[OpKind]) -> Plan {
        let exhausted = saturate(&mut self.graph, rules);
        let RegionGraph { graph, classes, inputs, origins: listed, roots } = self;
        let roots: Vec<Id> = roots.iter().map(|&root| graph.find(root)).collect();
        let (mut origins, mut source) = (FxHashMap::default(), FxHashSet::default());
        for (class, mut origin) in listed {
            origin.node.operands.iter_mut().for_each(|operand| *operand = graph.find(*operand));
            source.insert(origin.node.clone());
            origins.entry(graph.find(class)).or_insert(origin);
        }
        let extraction = Extraction::new(&graph, &roots, Costs::new(&graph, &source, disabled));
        Plan {
            graph,
            extraction,
            exhausted,
            classes,
            inputs,
            origins,
            values: FxHashMap::default(),
            changes: Vec::new(),
        }
    }
}

/// A new op, and the ops of the source that it stands for.
pub(super) struct Change {
    pub class: Id,
    /// Operands first.
    pub replaced: Vec<Id>,
}

/// What a region is to become.
pub(super) struct Plan {
    pub graph: Graph,
    pub extraction: Extraction,
    /// The budget that ran out before the e-graph saturated.
    pub exhausted: Option<&'static Budget>,
    /// The new ops that have been written.
    pub changes: Vec<Change>,
    classes: FxHashMap<Value, Id>,
    inputs: Vec<Value>,
    origins: FxHashMap<Id, Origin>,
    values: FxHashMap<Id, Value>,
}

impl Plan {
    /// Writes what stands in for `op`, so that ops keep the order of the source. `None` if it stays, or is dead.
    /// `renamed` has the replacements made so far, in every region.
    pub(super) fn write(
        &mut self,
        b: &mut Builder<'_>,
        op: &Operation,
        renamed: &FxHashMap<Value, Value>,
    ) -> Option<Value> {
        let root = self.graph.find(*self.classes.get(op.results.first()?)?);
        if !self.extraction.is_live(root) || !self.origins.contains_key(&root) || self.is_input(op.result()) {
            return None;
        }
        let mut seen = FxHashSet::default();
        let operands = |class| self.extraction.node(class).operands.iter().copied();
        let order =
            post_order([root], operands, |class| !self.values.contains_key(&class) && seen.insert(class));
        for class in order {
            let node = self.extraction.node(class).clone();
            let value = if node.is(&INPUT) {
                let input = self.inputs[node.attrs.index("index")];
                *renamed.get(&input).unwrap_or(&input)
            } else {
                let operands = node.operands.iter().map(|operand| self.values[operand]).collect();
                let op = Operation {
                    kind: node.kind,
                    operands,
                    results: Values::new(),
                    attrs: node.attrs.clone(),
                    regions: Default::default(),
                    loc: self.locate(class, root),
                };
                let id = b.function.append(b.region, op, [node.ty.clone()].into());
                b.function[id].result()
            };
            self.values.insert(class, value);
        }
        Some(self.values[&root])
    }

    fn is_input(&self, value: Value) -> bool {
        let node = self.graph.egraph.id_to_node(self.classes[&value]);
        node.is(&INPUT) && self.inputs[node.attrs.index("index")] == value
    }

    /// The location of the op for `class`. One that the source has no value for is part of what replaces `root`.
    fn locate(&mut self, class: Id, root: Id) -> Location {
        let node = self.extraction.node(class);
        let top = match self.origins.get(&class) {
            Some(origin) if origin.node == *node => return origin.loc.clone(),
            Some(_) => class,
            None if node.is_fused() => root,
            None => return self.origins[&root].loc.clone(),
        };
        let mut seen = FxHashSet::default();
        let is_replaced = |class: Id| {
            let is_computed = self.origins.get(&class).is_some_and(|origin| !origin.node.operands.is_empty());
            (class == top || (is_computed && !self.extraction.is_live(class)))
                && seen.len() < MAX_REPLACED
                && seen.insert(class)
        };
        let replaced =
            post_order([top], |class| self.origins[&class].node.operands.iter().copied(), is_replaced);
        let loc = Location::fuse(replaced.iter().map(|class| &self.origins[class].loc));
        self.changes.push(Change { class, replaced });
        loc
    }

    /// The ops that `change` replaces, and those that take their place.
    pub(super) fn sides(&self, change: &Change) -> [Vec<&Node>; 2] {
        let mut seen = FxHashSet::default();
        let operands = |class| self.extraction.node(class).operands.iter().copied();
        let top = change.replaced.last().copied();
        let is_new = |class| (Some(class) == top || !self.origins.contains_key(&class)) && seen.insert(class);
        let before = change.replaced.iter().map(|class| &self.origins[class].node).collect();
        [
            before,
            post_order(top, operands, is_new).into_iter().map(|class| self.extraction.node(class)).collect(),
        ]
    }

    /// Whether the result still has the op of the source for `class`.
    pub(super) fn is_unchanged(&self, class: Id) -> bool {
        self.extraction.is_live(class)
            && self.origins.get(&class).is_some_and(|origin| origin.node == *self.extraction.node(class))
    }

    /// The op that computed `class` in the source.
    pub(super) fn origin(&self, class: Id) -> Option<(OpKind, Location)> {
        self.origins.get(&class).map(|origin| (origin.node.kind, origin.loc.clone()))
    }
}
