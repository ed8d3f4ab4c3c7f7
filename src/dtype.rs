//! Element types, as the library's users see them.

use std::fmt;
use std::str::FromStr;

use eggfuse_ir::Elem;

use crate::error::misfit;
use crate::{Error, Result};

/// A Rust type that a tensor's elements can have: `bool`, an integer, `f32`, `f64`, or a 16-bit float from
/// the `half` crate.
pub trait Element: sealed::Plain {
    /// The same type, as a value.
    const DTYPE: DType;
}

mod sealed {
    pub trait Plain: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

macro_rules! dtypes {
    ($($name:ident $rust:ty, $text:literal;)*) => {
        /// The type of a tensor's elements. It reads and displays as NumPy's name for it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`.")] $name,)*
        }

        impl DType {
            #[doc(hidden)]
            pub fn of(elem: Elem) -> DType {
                match elem { $(Elem::$name => DType::$name,)* }
            }

            pub(crate) fn elem(self) -> Elem {
                match self { $(DType::$name => Elem::$name,)* }
            }
        }

        impl FromStr for DType {
            type Err = Error;

            fn from_str(name: &str) -> Result<DType> {
                match name {
                    $($text => Ok(DType::$name),)*
                    _ => Err(misfit(format!("unsupported element type {name}"))),
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(DType::$name => $text,)* })
            }
        }

        $(
            impl sealed::Plain for $rust {}
            impl Element for $rust {
                const DTYPE: DType = DType::$name;
            }
        )*
    };
}

dtypes! {
    Bool bool, "bool";
    I8 i8, "int8";
    I16 i16, "int16";
    I32 i32, "int32";
    I64 i64, "int64";
    U8 u8, "uint8";
    U16 u16, "uint16";
    U32 u32, "uint32";
    U64 u64, "uint64";
    F16 half::f16, "float16";
    Bf16 half::bf16, "bfloat16";
    F32 f32, "float32";
    F64 f64, "float64";
}

impl DType {
    /// The size of one element.
    pub fn bytes(self) -> usize {
        self.elem().bytes()
    }
}
