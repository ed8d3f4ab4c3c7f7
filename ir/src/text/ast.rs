//! What the grammar builds: the text's structure, with its names not yet looked up.

use std::borrow::Cow;

use crate::{Attr, Dim, Guard, Location, Type};

/// Something with the byte offset at which it was written.
#[derive(Clone, Copy)]
pub(super) struct At<T> {
    pub at: usize,
    pub item: T,
}

/// A value's name, without its `%`. One of MLIR's result groups has names that are not in the text.
pub(super) type Name<'t> = At<Cow<'t, str>>;
pub(super) type Dictionary<T> = Vec<(At<String>, T)>;

pub(super) struct Module<'t> {
    pub attrs: Dictionary<Attr>,
    pub declarations: Vec<At<String>>,
    pub functions: Vec<Function<'t>>,
}

pub(super) struct Function<'t> {
    pub name: At<String>,
    pub params: Vec<(Argument<'t>, Dictionary<Property<'t>>)>,
    /// `None` when the text leaves them to the `return`.
    pub outputs: Option<Vec<(Type, Dictionary<Property<'t>>)>>,
    pub guards: Vec<At<(Guard, Option<Location>)>>,
    pub ops: Vec<Op<'t>>,
    pub returned: Terminator<'t>,
    pub loc: Option<Location>,
}

/// A value in the dictionary of a parameter or an output.
pub(super) enum Property<'t> {
    Attr(Attr),
    Value(Name<'t>),
}

pub(super) struct Argument<'t> {
    pub name: Name<'t>,
    pub ty: Type,
}

pub(super) struct Op<'t> {
    pub results: Vec<Name<'t>>,
    pub name: At<&'t str>,
    pub operands: Vec<Name<'t>>,
    pub attrs: Dictionary<Attr>,
    /// Empty when the text leaves them to inference.
    pub types: Vec<At<Type>>,
    pub regions: Vec<Region<'t>>,
    pub loc: Option<Location>,
}

pub(super) struct Region<'t> {
    pub args: Vec<Argument<'t>>,
    pub ops: Vec<Op<'t>>,
    pub yielded: Option<Terminator<'t>>,
}

/// A `return` or a `yield`.
pub(super) struct Terminator<'t> {
    pub at: usize,
    pub values: Vec<Name<'t>>,
    /// Empty unless the text repeats the values' types.
    pub types: Vec<At<Type>>,
}

/// What the grammar gives for each [`Goal`](super::lexer::Goal).
pub(super) enum Text<'t> {
    Module(Module<'t>),
    Dim(Dim),
    Condition((Guard, Option<Location>)),
}
