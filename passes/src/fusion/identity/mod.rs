//! Rules written as text: `rule NAME NUMERICS: LEFT => RIGHT`. `docs/rules.md` describes the format.

mod check;
mod parse;

use std::cell::Cell;
use std::collections::BTreeMap;

use egg::Id;
use eggfuse_dialects::prim;
use eggfuse_ir::{Attrs, Elem, OpKind, Sizes, Trait};

use super::budgets::{COMPARISONS, MATCHES};
use super::graph::{Graph, Node, Operands};
use super::numerics::equal;
pub(super) use parse::parse;

#[derive(Clone, Debug)]
enum Pattern {
    Variable(String),
    Number(f64),
    Op { kind: OpKind, operands: Vec<Pattern>, attrs: Attrs },
}

/// Two patterns that are equal for all values of their variables. The left one is an op.
#[derive(Clone, Debug)]
pub(super) struct Identity {
    left: Pattern,
    right: Pattern,
}

#[derive(Clone, Default)]
struct Bindings<'a> {
    variables: BTreeMap<&'a str, Id>,
    /// The axes that every reduction, norm and softmax of the rule is over.
    axes: Option<Sizes>,
}

impl Identity {
    pub(super) fn starts_at(&self, op: OpKind) -> bool {
        matches!(self.left, Pattern::Op { kind, .. } if kind == op)
    }

    pub(super) fn apply(&self, g: &mut Graph, node: &Node) -> Option<Id> {
        let matcher = Matcher { g, visits: Cell::new(0) };
        let matches = matcher.node(&self.left, node, Bindings::default());
        matches.iter().find_map(|bindings| self.right.build(g, bindings, node.ty.elem()).ok())
    }
}

/// One search for a pattern. Each method gives the ways in which `bindings` can be extended to a match.
struct Matcher<'g> {
    g: &'g Graph,
    visits: Cell<usize>,
}

impl Matcher<'_> {
    fn few<'a>(&self, matches: impl Iterator<Item = Bindings<'a>>) -> Vec<Bindings<'a>> {
        matches.zip(1..).map_while(|(found, count)| self.g.allows(&MATCHES, count).then_some(found)).collect()
    }

    fn class<'a>(&self, pattern: &'a Pattern, class: Id, mut bindings: Bindings<'a>) -> Vec<Bindings<'a>> {
        let g = self.g;
        // A rule is tested on floats, and need not hold where division truncates and sums wrap.
        if g.elem(class).is_integer() {
            return Vec::new();
        }
        let holds = match pattern {
            Pattern::Variable(name) => g.same(*bindings.variables.entry(name).or_insert(class), class),
            Pattern::Number(number) => {
                g.number(class).is_some_and(|found| equal(g.elem(class), found, *number))
            }
            Pattern::Op { .. } => {
                let matches =
                    g.nodes(class).iter().flat_map(|node| self.node(pattern, node, bindings.clone()));
                return self.few(matches);
            }
        };
        if holds { vec![bindings] } else { Vec::new() }
    }

    fn node<'a>(&self, pattern: &'a Pattern, node: &Node, mut bindings: Bindings<'a>) -> Vec<Bindings<'a>> {
        let Pattern::Op { kind, operands, attrs } = pattern else { return Vec::new() };
        if !node.is(kind)
            || node.operands.len() != operands.len()
            || !self.g.allows(&COMPARISONS, self.visits.get() + 1)
        {
            return Vec::new();
        }
        self.visits.set(self.visits.get() + 1);
        let attrs = match kind.axes_attr().is_some() {
            true => kind.with_axes(attrs.clone(), bindings.axes.get_or_insert_with(|| node.attrs.axes())),
            false => attrs.clone(),
        };
        if attrs != node.attrs {
            return Vec::new();
        }
        let mut matches = self.operands(operands, &node.operands, bindings.clone());
        if node.has(Trait::Commutative) {
            matches.extend(self.operands(operands, &[node.operands[1], node.operands[0]], bindings));
        }
        matches
    }

    fn operands<'a>(
        &self,
        patterns: &'a [Pattern],
        classes: &[Id],
        bindings: Bindings<'a>,
    ) -> Vec<Bindings<'a>> {
        let mut matches = vec![bindings];
        for (pattern, &class) in patterns.iter().zip(classes) {
            let extended = matches.into_iter().flat_map(|bindings| self.class(pattern, class, bindings));
            matches = self.few(extended);
        }
        matches
    }
}

impl Pattern {
    /// Adds the pattern to the graph, with numbers of type `elem`. An error is a type error.
    fn build(&self, g: &mut Graph, bindings: &Bindings<'_>, elem: Elem) -> Result<Id, String> {
        match self {
            Pattern::Variable(name) => Ok(bindings.variables[name.as_str()]),
            Pattern::Number(number) => {
                g.scalar(elem, *number).ok_or_else(|| format!("{elem} cannot hold {number:e}"))
            }
            Pattern::Op { kind, operands, attrs } => {
                let operands =
                    operands.iter().map(|x| x.build(g, bindings, elem)).collect::<Result<Operands, _>>()?;
                let attrs =
                    bindings.axes.iter().fold(attrs.clone(), |attrs, axes| kind.with_axes(attrs, axes));
                let node = g.checked_node(kind, &operands, attrs, &[])?;
                Ok(g.insert(node))
            }
        }
    }

    /// Calls `visit` on each part, and tells it whether the part is used as a boolean.
    fn visit<'a>(&'a self, is_boolean: bool, visit: &mut impl FnMut(&'a Pattern, bool)) {
        visit(self, is_boolean);
        let Pattern::Op { kind, operands, .. } = self else { return };
        for (index, operand) in operands.iter().enumerate() {
            let is_logical = matches!(kind.mnemonic(), "not" | "and" | "or" | "xor");
            operand.visit(is_logical || (*kind == &prim::SELECT && index == 0), visit);
        }
    }

    /// Each variable, and whether it is a boolean.
    fn variables(&self) -> BTreeMap<&str, bool> {
        let mut variables = BTreeMap::new();
        self.visit(false, &mut |part, is_boolean| {
            if let Pattern::Variable(name) = part {
                *variables.entry(name.as_str()).or_default() |= is_boolean;
            }
        });
        variables
    }

    fn has_axes(&self) -> bool {
        let mut found = false;
        self.visit(false, &mut |part, _| {
            found |= matches!(part, Pattern::Op { kind, .. } if kind.axes_attr().is_some())
        });
        found
    }
}
