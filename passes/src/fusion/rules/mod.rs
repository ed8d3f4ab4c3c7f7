//! The rules, filed by topic.
//!
//! A rule is shown one node, and gives a class that equals it, or `None`. The result may differ from the node by a
//! broadcast or a float cast, which [`saturate`](super::saturate) adds.

mod activation;
mod algebra;
mod attention;
mod exponential;
mod guards;
mod late_mask;
mod masks;
#[cfg(test)]
mod necessity;
mod norm;
mod pairs;
mod pointwise;
mod products;
mod quantized;
mod rope;
mod score_body;
mod scores;
#[cfg(test)]
mod shuffled;
mod signs;
mod sinks;
mod softmax;
#[cfg(test)]
mod spellings;
#[cfg(test)]
mod tests;
mod weights;

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use egg::Id;
use eggfuse_dialects::prim::Binary;
use eggfuse_ir::OpKind;

use super::graph::{Graph, Node};
use super::identity::{self, Identity};
use super::numerics::Numerics;

const PRODUCTS: &[OpKind] = &[Binary::Mul.kind(), Binary::Div.kind()];
const QUOTIENTS: &[OpKind] = &[Binary::Mul.kind(), Binary::Div.kind(), Binary::Pow.kind()];
const SUMS: &[OpKind] = &[Binary::Add.kind(), Binary::Sub.kind()];

type Apply = fn(&mut Graph, &Node) -> Option<Id>;

/// An equality that fusion may use, from left to right.
#[derive(Clone)]
pub struct Rule {
    pub name: Cow<'static, str>,
    pub numerics: Numerics,
    /// The equality, for people.
    pub statement: Cow<'static, str>,
    /// Whether the right side wins a tie in cost, as a user who wrote the rule expects.
    pub(super) is_preferred: bool,
    body: Body,
}

#[derive(Clone)]
enum Body {
    /// A function, and the ops that it starts at.
    Native(&'static [OpKind], Apply),
    Identity(Box<Identity>),
    /// See [`identity::expand`].
    Expansion,
}

const fn rule(
    name: &'static str,
    numerics: Numerics,
    statement: &'static str,
    at: &'static [OpKind],
    apply: Apply,
) -> Rule {
    Rule {
        name: Cow::Borrowed(name),
        numerics,
        statement: Cow::Borrowed(statement),
        is_preferred: false,
        body: Body::Native(at, apply),
    }
}

impl Rule {
    pub(super) fn of_identity(name: &str, numerics: Numerics, statement: &str, identity: Identity) -> Rule {
        Rule {
            name: name.to_owned().into(),
            numerics,
            statement: statement.to_owned().into(),
            is_preferred: true,
            body: Body::Identity(identity.into()),
        }
    }

    /// The rule that shows users' patterns what is inside a fused op. Built-in rules have no need of it.
    pub(super) fn expansion() -> &'static Rule {
        static RULE: Rule = Rule {
            name: Cow::Borrowed("expansion"),
            numerics: Numerics::Exact,
            statement: Cow::Borrowed(
                "a fused op = its definition, and min(max(x, a), b) = max(min(x, b), a) for a < b",
            ),
            is_preferred: false,
            body: Body::Expansion,
        };
        &RULE
    }

    /// The op that this rule finds, if a user declared one with it.
    pub fn declares(&self) -> Option<OpKind> {
        if let Body::Identity(identity) = &self.body { identity.declares } else { None }
    }

    /// Whether it is from a file of version 2.
    pub(super) fn is_algebraic(&self) -> bool {
        matches!(&self.body, Body::Identity(identity) if identity.is_algebraic())
    }

    /// The rules that eggfuse comes with. Their order does not matter.
    pub fn built_in() -> &'static [Rule] {
        static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
            [
                exponential::RULES,
                guards::RULES,
                algebra::RULES,
                activation::RULES,
                norm::RULES,
                softmax::RULES,
                attention::RULES,
                pointwise::RULES,
                late_mask::RULES,
                rope::RULES,
                quantized::RULES,
                products::EINSUM,
                products::REORDERING,
            ]
            .concat()
        });
        &RULES
    }

    pub(super) fn reorders_products(&self) -> bool {
        !self.is_preferred && products::REORDERING.iter().any(|rule| rule.name == self.name)
    }

    pub(super) fn starts_at(&self, kind: OpKind) -> bool {
        match &self.body {
            Body::Native(kinds, _) => kinds.contains(&kind),
            Body::Identity(identity) => identity.starts_at(kind),
            Body::Expansion => identity::is_expanded(kind),
        }
    }

    pub(super) fn apply(&self, g: &mut Graph, node: &Node) -> Option<Id> {
        match &self.body {
            Body::Native(_, apply) => apply(g, node),
            Body::Identity(identity) => identity.apply(g, node),
            Body::Expansion => identity::expand(g, node),
        }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
