//! Operands by name and attributes by type. One definition gives both an op's declaration and the way to read it.

use std::marker::PhantomData;

use crate::{Attr, AttrDef, AttrKind, Attrs, Dim, OpDef, Shape, Sizes, Symbol};

/// A Rust type that an attribute is read as.
pub trait AttrValue: Sized {
    const KIND: AttrKind;
    const IS_REQUIRED: bool = true;

    fn read(attr: Option<&Attr>) -> Option<Self>;

    /// `None` leaves the attribute out, so that each op has one spelling.
    fn write(&self) -> Option<Attr>;
}

macro_rules! attr_values {
    ($($ty:ty: $kind:ident, $read:expr, |$value:ident| $write:expr;)*) => {$(
        impl AttrValue for $ty {
            const KIND: AttrKind = AttrKind::$kind;

            fn read(attr: Option<&Attr>) -> Option<$ty> {
                attr.and_then($read)
            }

            fn write(&self) -> Option<Attr> {
                let $value = self;
                Some($write.into())
            }
        }
    )*};
}
attr_values! {
    i64: Int, Attr::as_int, |value| *value;
    usize: Index, Attr::as_index, |value| *value;
    f64: Float, Attr::as_float, |value| *value;
    Dim: Dim, |attr| attr.as_dim().cloned(), |value| value;
    Symbol: Symbol, |attr| attr.as_dim()?.as_symbol().cloned(), |value| Dim::symbol(value.clone());
    Sizes: Indices, Attr::as_indices, |value| &value[..];
    Shape: Dims, Attr::as_dims, |value| &value[..];
}

/// A flag, which is false when absent.
impl AttrValue for bool {
    const KIND: AttrKind = AttrKind::Bool;
    const IS_REQUIRED: bool = false;

    fn read(attr: Option<&Attr>) -> Option<bool> {
        Some(attr == Some(&Attr::Bool(true)))
    }

    fn write(&self) -> Option<Attr> {
        self.then_some(Attr::Bool(true))
    }
}

impl<T: AttrValue> AttrValue for Option<T> {
    const KIND: AttrKind = T::KIND;
    const IS_REQUIRED: bool = false;

    fn read(attr: Option<&Attr>) -> Option<Option<T>> {
        Some(T::read(attr))
    }

    fn write(&self) -> Option<Attr> {
        self.as_ref()?.write()
    }
}

/// The name and the type of an attribute.
pub struct Key<T>(&'static str, PhantomData<T>);

/// The one axis, or the several, that an op works along. They move when a layout moves through the op.
pub const AXIS: Key<usize> = Key::new("axis");
pub const AXES: Key<Sizes> = Key::new("axes");
/// What an op that [binds](crate::Trait::Binds) gives a value to.
pub const SYMBOL: Key<Symbol> = Key::new("symbol");

impl<T: AttrValue> Key<T> {
    pub const fn new(name: &'static str) -> Key<T> {
        Key(name, PhantomData)
    }

    pub const fn def(&self) -> AttrDef {
        AttrDef { name: self.0, kind: T::KIND, required: T::IS_REQUIRED }
    }

    /// Its value in an op that declares it, and that inference has accepted.
    pub fn of(&self, attrs: &Attrs) -> T {
        T::read(attrs.get(self.0)).unwrap_or_else(|| panic!("inference guarantees the attribute {}", self.0))
    }
}

impl Attrs {
    /// What [`AXIS`] or [`AXES`] holds; nothing if there is neither.
    pub fn axes(&self) -> Sizes {
        Sizes::read(self.get(AXES.0)).unwrap_or_else(|| usize::read(self.get(AXIS.0)).into_iter().collect())
    }
}

impl OpDef {
    /// `attrs` with [`AXIS`] or [`AXES`] set, if it declares one. Inference refuses several axes in place of one.
    pub fn with_axes(&self, attrs: Attrs, axes: &[usize]) -> Attrs {
        match (self.axes_attr(), axes) {
            (Some(name), &[axis]) if name == AXIS.0 => attrs.with(name, axis),
            (Some(name), _) => attrs.with(name, axes),
            (None, _) => attrs,
        }
    }

    /// The name of whichever of the two it declares.
    pub fn axes_attr(&self) -> Option<&'static str> {
        self.attrs.iter().map(|def| def.name).find(|name| [AXIS.0, AXES.0].contains(name))
    }
}

/// Declares a struct of all the attributes of an op: `attributes! { pub struct Slice { axis: usize, step: i64 = 1 } }`.
/// `ATTRS` is for the op's declaration, `of` reads an op that inference has accepted, and `attrs` writes one.
#[macro_export]
macro_rules! attributes {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($field:ident: $ty:ty $(= $default:expr)?),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $vis struct $name {
            $(pub $field: $ty,)*
        }

        impl $name {
            pub const ATTRS: &[$crate::AttrDef] = &[$($crate::AttrDef {
                name: stringify!($field),
                kind: <$ty as $crate::AttrValue>::KIND,
                required: <$ty as $crate::AttrValue>::IS_REQUIRED && stringify!($($default)?).is_empty(),
            }),*];

            pub fn of(attrs: &$crate::Attrs) -> $name {
                $(let $field = <$ty as $crate::AttrValue>::read(attrs.get(stringify!($field)))$(.or(Some($default)))?;)*
                $name { $($field: $field.expect("inference guarantees the attributes"),)* }
            }

            pub fn attrs(&self) -> $crate::Attrs {
                $(let $field = $crate::AttrValue::write(&self.$field)$(.filter(|_| self.$field != $default))?;)*
                $crate::Attrs::default()$(.with_optional(stringify!($field), $field))*
            }
        }
    };
}

/// Declares an enum that an attribute holds as one of a few strings: `choice! { pub enum Form { Erf = "erf" } }`.
#[macro_export]
macro_rules! choice {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $crate::AttrValue for $name {
            const KIND: $crate::AttrKind = $crate::AttrKind::OneOf(&[$($text),*]);

            fn read(attr: Option<&$crate::Attr>) -> Option<$name> {
                match attr?.as_str()? {
                    $($text => Some($name::$variant),)*
                    _ => None,
                }
            }

            fn write(&self) -> Option<$crate::Attr> {
                Some(match self { $($name::$variant => $text.into(),)* })
            }
        }
    };
}

/// Declares a struct of an op's operands, with the optional ones after a semicolon:
/// `operands! { pub struct Affine { x; weight, bias } }`. `OPERANDS` is for the op's declaration, and `of` names
/// whatever stands for them: values, types, tensors or classes.
#[macro_export]
macro_rules! operands {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($one:ident),* $(; $($optional:ident),*)? }) => {
        $(#[$meta])*
        $vis struct $name<T> {
            $(pub $one: T,)*
            $($(pub $optional: Option<T>,)*)?
        }

        impl $name<()> {
            pub const OPERANDS: &[$crate::OperandDef] = &[
                $($crate::OperandDef::one(stringify!($one)),)*
                $($($crate::OperandDef::optional(stringify!($optional)),)*)?
            ];
        }

        impl<T: Clone> $name<T> {
            pub fn of(operands: &[T]) -> $name<T> {
                let mut operands = operands.iter().cloned();
                $name {
                    $($one: operands.next().expect("inference guarantees the operands"),)*
                    $($($optional: operands.next(),)*)?
                }
            }
        }
    };
}
