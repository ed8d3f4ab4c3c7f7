//! Attributes: the compile-time constants of an operation.

use std::sync::Arc;

use bytes::Bytes;

use crate::{Dim, Shape, Sizes};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Attr {
    Bool(bool),
    /// An integer, which may be symbolic.
    Int(Dim),
    /// The bits of an f64, so that attributes compare and hash exactly.
    Float(u64),
    Str(Arc<str>),
    Bytes(Bytes),
    List(Arc<[Attr]>),
}

impl Attr {
    pub fn list(items: impl IntoIterator<Item = impl Into<Attr>>) -> Attr {
        Attr::List(items.into_iter().map(Into::into).collect())
    }

    pub fn as_dim(&self) -> Option<&Dim> {
        if let Attr::Int(dim) = self { Some(dim) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        self.as_dim()?.as_constant()
    }

    pub fn as_index(&self) -> Option<usize> {
        self.as_dim()?.as_usize()
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Attr::Float(bits) = self { Some(f64::from_bits(*bits)) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Attr::Str(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Attr]> {
        if let Attr::List(items) = self { Some(items) } else { None }
    }

    pub fn as_dims(&self) -> Option<Shape> {
        self.as_list()?.iter().map(|item| item.as_dim().cloned()).collect()
    }

    pub fn as_indices(&self) -> Option<Sizes> {
        self.as_list()?.iter().map(Attr::as_index).collect()
    }

    /// Calls `visit` on each integer inside.
    pub fn visit_dims(&self, visit: &mut impl FnMut(&Dim)) {
        match self {
            Attr::Int(dim) => visit(dim),
            Attr::List(items) => items.iter().for_each(|item| item.visit_dims(visit)),
            _ => {}
        }
    }
}

macro_rules! attr_from {
    ($($from:ty => |$value:ident| $attr:expr,)*) => {$(
        impl From<$from> for Attr {
            fn from($value: $from) -> Attr {
                $attr
            }
        }
    )*};
}
attr_from! {
    bool => |value| Attr::Bool(value),
    i64 => |value| Attr::Int(value.into()),
    usize => |value| Attr::Int(value.into()),
    Dim => |value| Attr::Int(value),
    &Dim => |value| Attr::Int(value.clone()),
    f64 => |value| Attr::Float(value.to_bits()),
    &str => |value| Attr::Str(value.into()),
    Arc<str> => |value| Attr::Str(value),
    Bytes => |value| Attr::Bytes(value),
    &[usize] => |value| Attr::list(value.iter().copied()),
    &[Dim] => |value| Attr::list(value),
}

/// An operation's attributes, sorted by name.
///
/// The typed getters are for required attributes of ops that inference has accepted, and panic on any other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Attrs(Vec<(&'static str, Attr)>);

/// Builds [`Attrs`]: `attrs! { axis: 1usize, epsilon: 1e-5 }`.
#[macro_export]
macro_rules! attrs {
    ($($name:ident : $value:expr),* $(,)?) => {
        $crate::Attrs::default()$(.with(stringify!($name), $value))*
    };
}

impl Attrs {
    pub fn with(self, name: &'static str, value: impl Into<Attr>) -> Attrs {
        self.with_attr(name, value.into())
    }

    fn with_attr(mut self, name: &'static str, value: Attr) -> Attrs {
        match self.0.binary_search_by_key(&name, |entry| entry.0) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.0.insert(at, (name, value)),
        }
        self
    }

    pub fn with_optional(self, name: &'static str, value: Option<impl Into<Attr>>) -> Attrs {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    /// Sets a flag. A false one is left out, so that each op has one spelling.
    pub fn with_flag(self, name: &'static str, value: bool) -> Attrs {
        self.with_optional(name, value.then_some(true))
    }

    /// A copy with only those that `keep` accepts.
    pub fn filtered(&self, keep: impl Fn(&str, &Attr) -> bool) -> Attrs {
        Attrs(self.0.iter().filter(|(name, value)| keep(name, value)).cloned().collect())
    }

    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|entry| entry.0 == name).map(|entry| &entry.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Attr)> + Clone {
        self.0.iter().map(|(name, value)| (*name, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// False when absent.
    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some(&Attr::Bool(true))
    }

    pub fn dim(&self, name: &str) -> &Dim {
        self.required(name, Attr::as_dim)
    }

    pub fn dims(&self, name: &str) -> Shape {
        self.required(name, Attr::as_dims)
    }

    pub fn int(&self, name: &str) -> i64 {
        self.required(name, Attr::as_int)
    }

    pub fn index(&self, name: &str) -> usize {
        self.required(name, Attr::as_index)
    }

    pub fn indices(&self, name: &str) -> Sizes {
        self.required(name, Attr::as_indices)
    }

    pub fn float(&self, name: &str) -> f64 {
        self.required(name, Attr::as_float)
    }

    pub fn str(&self, name: &str) -> &str {
        self.required(name, Attr::as_str)
    }

    fn required<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attr) -> Option<T>) -> T {
        self.get(name).and_then(read).unwrap_or_else(|| panic!("inference guarantees the attribute {name}"))
    }
}

impl FromIterator<(&'static str, Attr)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (&'static str, Attr)>>(entries: I) -> Attrs {
        entries.into_iter().fold(Attrs::default(), |attrs, (name, value)| attrs.with(name, value))
    }
}
