//! NumPy's `.npy` format.

use bytes::Bytes;
use eggfuse_dialects::{prim, reference};
use eggfuse_ir::{Attr, Bindings, Elem, Tensor, TensorRef, Type, attrs};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// What comes before the elements in a `.npy` file. For a matrix it is 128 bytes, whatever the sizes.
pub fn npy_header(elem: Elem, sizes: &[usize]) -> Vec<u8> {
    const ALIGNMENT: usize = 64;
    let code = type_code(elem).unwrap_or("f4");
    let shape: String = sizes.iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let start = MAGIC.len() + 4;
    let length = (start + header.len() + 1).next_multiple_of(ALIGNMENT) - start;
    let padded = format!("{header:width$}\n", width = length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}

/// A `.npy` file. NumPy has no bf16, so that is written as f32.
pub fn npy_bytes(tensor: TensorRef<'_>) -> Vec<u8> {
    let mut bytes = npy_header(tensor.elem, tensor.sizes);
    match tensor.elem {
        Elem::Bf16 => bytes.extend((0..tensor.len()).flat_map(|at| tensor.get(at).to_f32().to_le_bytes())),
        _ => bytes.extend(tensor.data),
    }
    bytes
}

pub(super) fn read(bytes: &Bytes) -> Result<Tensor, String> {
    let (header, start) =
        split_header(bytes).ok_or("expected a .npy header, found other or truncated data")?;
    let malformed = || format!("cannot read the .npy header {}", header.trim());
    let descr =
        field(header, "descr").and_then(|rest| rest.split(['\'', '"']).nth(1)).ok_or_else(malformed)?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let elem = Elem::ALL.into_iter().find(|&elem| type_code(elem) == Some(code));
    let elem =
        elem.ok_or_else(|| format!("expected booleans, integers or floats, found the type {descr:?}"))?;
    let sizes = shape(header).ok_or_else(malformed)?;

    let mut data = bytes.slice(start..);
    if descr.starts_with('>') {
        data = data.chunks(elem.bytes()).flat_map(|element| element.iter().rev().copied()).collect();
    }
    if !field(header, "fortran_order").ok_or_else(malformed)?.starts_with("True") {
        return Tensor::new(elem, &sizes, data);
    }
    let stored = Tensor::new(elem, &sizes.iter().rev().copied().collect::<Vec<_>>(), data)?;
    let reversal = attrs! { perm: Attr::list((0..sizes.len()).rev()) };
    let ty = Type::tensor(elem, sizes);
    let tensor = reference::evaluate(&prim::TRANSPOSE, &reversal, &[stored], &ty, &Bindings::default());
    tensor.map_err(|error| error.into_message())
}

/// The header's text, and where the data starts.
fn split_header(bytes: &[u8]) -> Option<(&str, usize)> {
    let (length, rest) = match bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, rest @ ..] => (u16::from_le_bytes([*a, *b]) as usize, rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest),
        _ => return None,
    };
    Some((str::from_utf8(rest.get(..length)?).ok()?, bytes.len() - rest.len() + length))
}

/// The header from the value of `key` onwards.
fn field<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    Some(header.split_once(key)?.1.split_once(':')?.1.trim_start())
}

fn shape(header: &str) -> Option<Vec<usize>> {
    let (sizes, _) = field(header, "shape")?.strip_prefix('(')?.split_once(')')?;
    sizes.split(',').map(str::trim).filter(|size| !size.is_empty()).map(|size| size.parse().ok()).collect()
}

fn type_code(elem: Elem) -> Option<&'static str> {
    Some(match elem {
        Elem::Bool => "b1",
        Elem::I8 => "i1",
        Elem::I16 => "i2",
        Elem::I32 => "i4",
        Elem::I64 => "i8",
        Elem::U8 => "u1",
        Elem::U16 => "u2",
        Elem::U32 => "u4",
        Elem::U64 => "u8",
        Elem::F16 => "f2",
        Elem::F32 => "f4",
        Elem::F64 => "f8",
        Elem::Bf16 => return None,
    })
}
