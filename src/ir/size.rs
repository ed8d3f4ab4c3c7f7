//! Sizes, which may be symbolic.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};

use eggfuse_ir::Dim;

/// An integer, or an expression over symbols that take their values in each run. Arithmetic simplifies it, and `/`
/// rounds down.
///
/// ```
/// use eggfuse::ir::Size;
///
/// let tokens = Size::symbol("tokens");
/// assert_eq!(((tokens.clone() + 1) * 2).to_string(), "2*tokens + 2");
/// assert_eq!((tokens.clone() + 3 - tokens).as_fixed(), Some(3));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Size(#[doc(hidden)] pub Dim);

impl Size {
    /// A symbol. It must be a whole dimension of some input.
    pub fn symbol(name: &str) -> Size {
        Size(Dim::symbol(name))
    }

    /// Its value, if it has no symbols.
    pub fn as_fixed(&self) -> Option<i64> {
        self.0.as_constant()
    }
}

impl From<i64> for Size {
    fn from(value: i64) -> Size {
        Size(value.into())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $apply:expr,)*) => {$(
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                Size($apply(&self.0, &other.into().0))
            }
        }
    )*};
}
operators! {
    Add add Add::add,
    Sub sub Sub::sub,
    Mul mul Mul::mul,
    Div div Dim::floor_div,
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
