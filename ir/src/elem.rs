//! Element types, and single values of them.

use std::cmp::Ordering;
use std::fmt;

use half::{bf16, f16};

/// The type of one element of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Elem {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

/// One element, widened without loss. Booleans are the integers 0 and 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Int(i128),
    Float(f64),
}

impl Elem {
    pub const ALL: [Elem; 13] = {
        use Elem::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64]
    };

    /// The spelling in IR text, which is MLIR's.
    pub fn name(self) -> &'static str {
        ["i1", "i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64", "f16", "bf16", "f32", "f64"]
            [self as usize]
    }

    pub fn from_name(name: &str) -> Option<Elem> {
        Elem::ALL.into_iter().find(|elem| elem.name() == name)
    }

    pub fn bytes(self) -> usize {
        match self {
            Elem::Bool | Elem::I8 | Elem::U8 => 1,
            Elem::I16 | Elem::U16 | Elem::F16 | Elem::Bf16 => 2,
            Elem::I32 | Elem::U32 | Elem::F32 => 4,
            Elem::I64 | Elem::U64 | Elem::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Elem::F16 | Elem::Bf16 | Elem::F32 | Elem::F64)
    }

    pub fn is_half(self) -> bool {
        matches!(self, Elem::F16 | Elem::Bf16)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Elem::Bool
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Elem::U8 | Elem::U16 | Elem::U32 | Elem::U64)
    }

    /// The type that arithmetic on this one is carried out in: f32 for 16-bit floats.
    pub fn widened(self) -> Elem {
        if self.is_half() { Elem::F32 } else { self }
    }

    /// The least and the greatest value; for floats, the infinities.
    pub fn extremes(self) -> (Scalar, Scalar) {
        let bits = 8 * self.bytes();
        match self {
            _ if self.is_float() => (Scalar::Float(f64::NEG_INFINITY), Scalar::Float(f64::INFINITY)),
            Elem::Bool => (Scalar::Int(0), Scalar::Int(1)),
            _ if self.is_unsigned() => (Scalar::Int(0), Scalar::Int((1 << bits) - 1)),
            _ => (Scalar::Int(-(1 << (bits - 1))), Scalar::Int((1 << (bits - 1)) - 1)),
        }
    }

    /// Converts to this type: floats round to nearest, integers wrap, and a float that becomes an
    /// integer is first truncated and saturated to 64 bits, with NaN as 0.
    #[inline]
    pub fn convert(self, value: Scalar) -> Scalar {
        let mut bytes = [0; 8];
        self.write(&mut bytes, 0, value);
        self.read(&bytes, 0)
    }

    /// Reads element `index` of little-endian, possibly unaligned, data.
    #[inline]
    pub fn read(self, data: &[u8], index: usize) -> Scalar {
        macro_rules! get {
            ($t:ty) => {
                <$t>::from_le_bytes(data.as_chunks().0[index])
            };
        }
        match self {
            Elem::Bool => Scalar::Int((data[index] != 0).into()),
            Elem::I8 => Scalar::Int(get!(i8).into()),
            Elem::I16 => Scalar::Int(get!(i16).into()),
            Elem::I32 => Scalar::Int(get!(i32).into()),
            Elem::I64 => Scalar::Int(get!(i64).into()),
            Elem::U8 => Scalar::Int(get!(u8).into()),
            Elem::U16 => Scalar::Int(get!(u16).into()),
            Elem::U32 => Scalar::Int(get!(u32).into()),
            Elem::U64 => Scalar::Int(get!(u64).into()),
            Elem::F16 => Scalar::Float(get!(f16).to_f32().into()),
            Elem::Bf16 => Scalar::Float(get!(bf16).to_f32().into()),
            Elem::F32 => Scalar::Float(get!(f32).into()),
            Elem::F64 => Scalar::Float(get!(f64)),
        }
    }

    /// Writes element `index`, converting as [`Elem::convert`] says.
    #[inline]
    pub fn write(self, data: &mut [u8], index: usize, value: Scalar) {
        macro_rules! put {
            ($value:expr) => {
                data.as_chunks_mut().0[index] = $value.to_le_bytes()
            };
        }
        match self {
            Elem::Bool => data[index] = value.is_true().into(),
            Elem::I8 | Elem::U8 => put!(value.to_i64() as u8),
            Elem::I16 | Elem::U16 => put!(value.to_i64() as u16),
            Elem::I32 | Elem::U32 => put!(value.to_i64() as u32),
            Elem::I64 => put!(value.to_i64()),
            Elem::U64 => match value {
                Scalar::Float(x) if x > 0.0 => put!(x as u64),
                _ => put!(value.to_i64()),
            },
            // Through f32, as PyTorch and the vector instructions do.
            Elem::F16 => put!(f16::from_f32(value.to_f32())),
            Elem::Bf16 => put!(bf16::from_f32(value.to_f32())),
            Elem::F32 => put!(value.to_f32()),
            Elem::F64 => put!(value.to_f64()),
        }
    }
}

impl Scalar {
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Scalar::Int(n) => n as f64,
            Scalar::Float(x) => x,
        }
    }

    #[inline]
    pub fn to_f32(self) -> f32 {
        match self {
            Scalar::Int(n) => n as f32,
            Scalar::Float(x) => x as f32,
        }
    }

    #[inline]
    pub fn to_i64(self) -> i64 {
        match self {
            Scalar::Int(n) => n as i64,
            Scalar::Float(x) => x as i64,
        }
    }

    #[inline]
    pub fn is_true(self) -> bool {
        match self {
            Scalar::Int(n) => n != 0,
            Scalar::Float(x) => x != 0.0,
        }
    }

    pub fn is_nan(self) -> bool {
        matches!(self, Scalar::Float(x) if x.is_nan())
    }

    /// Numeric order; `None` if either is NaN.
    #[inline]
    pub fn compare(self, other: Scalar) -> Option<Ordering> {
        match (self, other) {
            (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(&b)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }
}

impl From<f64> for Scalar {
    #[inline]
    fn from(value: f64) -> Scalar {
        Scalar::Float(value)
    }
}

impl From<i64> for Scalar {
    #[inline]
    fn from(value: i64) -> Scalar {
        Scalar::Int(value.into())
    }
}

impl From<bool> for Scalar {
    #[inline]
    fn from(value: bool) -> Scalar {
        Scalar::Int(value.into())
    }
}

impl fmt::Display for Elem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Int(n) => write!(f, "{n}"),
            Scalar::Float(x) => write!(f, "{x:?}"),
        }
    }
}
