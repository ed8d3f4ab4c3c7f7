//! What the grammar builds. As in MLIR, a module, a function and a `return` are ops like any other.

use super::types::Written;
use crate::text::ast::{At, Dictionary};
use crate::{Attr, Location};

pub(in crate::text) enum Item<'t> {
    Alias(At<&'t str>, Places<'t>),
    Op(Box<Op<'t>>),
}

pub(in crate::text) struct Op<'t> {
    /// Each name, and how many results it stands for.
    pub results: Vec<(At<&'t str>, usize)>,
    pub name: At<&'t str>,
    pub operands: Vec<At<&'t str>>,
    /// Its properties too.
    pub attrs: Dictionary<Entry<'t>>,
    pub regions: Vec<Region<'t>>,
    pub signature: Signature<'t>,
    pub loc: Option<Places<'t>>,
}

impl<'t> Op<'t> {
    /// The start of an op that was written in its custom syntax.
    pub(super) fn custom(at: usize, name: &'t str, loc: Option<Places<'t>>) -> Op<'t> {
        let (results, operands, attrs, regions, signature) = Default::default();
        Op { results, name: At { at, item: name }, operands, attrs, regions, signature, loc }
    }
}

pub(in crate::text) enum Entry<'t> {
    Attr(Attr),
    Signature(Signature<'t>),
}

#[derive(Default)]
pub(in crate::text) struct Signature<'t> {
    pub from: Vec<Written<'t>>,
    pub to: Vec<Written<'t>>,
}

pub(in crate::text) struct Region<'t> {
    pub args: Vec<(At<&'t str>, Written<'t>)>,
    pub ops: Vec<Op<'t>>,
}

/// All that a location names, however it nests.
pub(super) type Places<'t> = Vec<Place<'t>>;

pub(in crate::text) enum Place<'t> {
    Known(Location),
    Alias(At<&'t str>),
}
