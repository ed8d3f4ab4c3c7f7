//! The rules, filed by topic.
//!
//! A rule is shown one node, and gives a class that equals it, or `None`. The result may differ from the node by a
//! broadcast or a float cast, which [`saturate`](super::saturate) adds.

mod activation;
mod algebra;
mod attention;
mod norm;
mod rope;
mod scores;
mod softmax;

use std::borrow::Cow;
use std::sync::LazyLock;

use egg::Id;
use eggfuse_dialects::prim::Binary;
use eggfuse_ir::OpKind;

use super::graph::{Graph, Node};
use super::numerics::Numerics;

const PRODUCTS: &[OpKind] = &[Binary::Mul.kind(), Binary::Div.kind()];
const SUMS: &[OpKind] = &[Binary::Add.kind(), Binary::Sub.kind()];

type Apply = fn(&mut Graph, &Node) -> Option<Id>;

/// An equality that fusion may use, from left to right.
#[derive(Clone)]
pub struct Rule {
    pub name: Cow<'static, str>,
    pub numerics: Numerics,
    /// The equality, for people.
    pub statement: Cow<'static, str>,
    body: Body,
}

#[derive(Clone)]
enum Body {
    /// A function, and the ops that it starts at.
    Native(&'static [OpKind], Apply),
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
        body: Body::Native(at, apply),
    }
}

impl Rule {
    /// The rules that eggfuse comes with, in the order in which they are tried.
    pub fn built_in() -> &'static [Rule] {
        static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
            [algebra::RULES, activation::RULES, norm::RULES, softmax::RULES, attention::RULES, rope::RULES]
                .concat()
        });
        &RULES
    }

    pub(super) fn starts_at(&self, kind: OpKind) -> bool {
        match &self.body {
            Body::Native(kinds, _) => kinds.contains(&kind),
        }
    }

    pub(super) fn apply(&self, g: &mut Graph, node: &Node) -> Option<Id> {
        match &self.body {
            Body::Native(_, apply) => apply(g, node),
        }
    }
}
