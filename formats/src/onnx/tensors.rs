//! Element types and tensors as ONNX encodes them.

use std::ops::Range;

use bytes::Bytes;
use eggfuse_dialects::quant::Format;
use eggfuse_ir::{Diagnostic, Elem, Result, Sizes, Tensor};

use super::proto::{Entry, TensorProto, data_location};

/// The key of external data that marks it as lying in the model's own file.
const OWN_FILE: &str = "eggfuse.own_file";

/// By their number in `TensorProto.DataType`. For each that eggfuse does not have, its name and its width in bits,
/// or 0 if it has none.
const DATA_TYPES: &[Result<Elem, (&str, usize)>] = &[
    Err(("undefined", 0)),
    Ok(Elem::F32),
    Ok(Elem::U8),
    Ok(Elem::I8),
    Ok(Elem::U16),
    Ok(Elem::I16),
    Ok(Elem::I32),
    Ok(Elem::I64),
    Err(("string", 0)),
    Ok(Elem::Bool),
    Ok(Elem::F16),
    Ok(Elem::F64),
    Ok(Elem::U32),
    Ok(Elem::U64),
    Err(("complex64", 64)),
    Err(("complex128", 128)),
    Ok(Elem::Bf16),
    Err(("float8e4m3fn", 8)),
    Err(("float8e4m3fnuz", 8)),
    Err(("float8e5m2", 8)),
    Err(("float8e5m2fnuz", 8)),
    Err(("uint4", 4)),
    Err(("int4", 4)),
    Err(("float4e2m1", 4)),
    Err(("float8e8m0", 8)),
    Err(("uint2", 2)),
    Err(("int2", 2)),
];

/// The element type that ONNX numbers `data_type`.
pub(super) fn elem_of(data_type: i64) -> Result<Elem> {
    match usize::try_from(data_type).ok().and_then(|index| DATA_TYPES.get(index)) {
        Some(known) => {
            known.map_err(|(name, _)| Diagnostic::unsupported(format!("unsupported element type {name}")))
        }
        None => Err(Diagnostic::unsupported(format!("unsupported element type number {data_type}"))),
    }
}

/// How the integers that ONNX numbers `data_type` share bytes, if they do.
pub(super) fn format_of(data_type: i64) -> Option<&'static Format> {
    let (name, bits) = DATA_TYPES.get(usize::try_from(data_type).ok()?)?.err()?;
    name.contains("int").then(|| Format::find(bits, name.starts_with("int")))?
}

/// ONNX's number for an element type.
pub fn data_type_of(elem: Elem) -> i32 {
    DATA_TYPES.iter().position(|&known| known == Ok(elem)).expect("every element type is listed") as i32
}

impl TensorProto {
    pub fn new(name: &str, elem: Elem, sizes: &[usize], data: Bytes) -> TensorProto {
        TensorProto {
            name: name.into(),
            dims: sizes.iter().map(|&size| size as i64).collect(),
            data_type: data_type_of(elem),
            raw_data: Some(data),
            ..TensorProto::default()
        }
    }

    pub(super) fn is_external(&self) -> bool {
        self.data_location == data_location::EXTERNAL
    }

    /// The fields that say that a tensor's data is this range of the model's own file.
    pub(super) fn left_in_file(data: Range<usize>) -> TensorProto {
        let entry = |(key, value): (&str, usize)| Entry { key: key.into(), value: value.to_string() };
        TensorProto {
            data_location: data_location::EXTERNAL,
            external_data: [(OWN_FILE, 1), ("offset", data.start), ("length", data.len())].map(entry).into(),
            ..TensorProto::default()
        }
    }

    pub(super) fn is_left_in_file(&self) -> bool {
        self.is_external() && self.external_entry(OWN_FILE).is_some()
    }

    pub(super) fn external_entry(&self, key: &str) -> Option<&str> {
        self.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
    }

    /// Makes it hold the data that it referred to.
    pub(super) fn embed(&mut self, data: Bytes) {
        (self.raw_data, self.data_location) = (Some(data), data_location::DEFAULT);
        self.external_data.clear();
    }

    /// How many bytes a tensor of a type that eggfuse does not have takes, if that follows from its shape.
    pub(super) fn packed_length(&self) -> Option<usize> {
        let (_, bits) =
            DATA_TYPES.get(usize::try_from(self.data_type).ok()?)?.err().filter(|&(_, bits)| bits > 0)?;
        let total =
            self.dims.iter().try_fold(bits, |total, &size| total.checked_mul(size.try_into().ok()?))?;
        Some(total.div_ceil(8))
    }

    pub(super) fn layout(&self) -> Result<(Elem, Sizes)> {
        let sizes = self.dims.iter().map(|&size| size.try_into().ok()).collect::<Option<Sizes>>();
        let sizes = sizes.ok_or_else(|| format!("expected sizes of 0 or more, found {:?}", self.dims))?;
        Ok((elem_of(self.data_type.into())?, sizes))
    }

    /// The tensor, which shares the message's bytes where their layout allows.
    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        if self.is_external() {
            return Err("expected the data in the same file, found a reference to another".into());
        }
        let (elem, sizes) = self.layout()?;
        let joined = |runs: &[Bytes]| if let [run] = runs { run.clone() } else { runs.concat().into() };
        // Narrow types, the bits of 16-bit floats among them, are stored one to an integer.
        let narrowed = |n: i64| n.to_le_bytes().into_iter().take(elem.bytes());
        let data: Bytes = match (&self.raw_data, elem) {
            (Some(raw), _) if !raw.is_empty() => raw.clone(),
            (_, Elem::F32) => joined(&self.float_data),
            (_, Elem::F64) => joined(&self.double_data),
            (_, Elem::I64) => self.int64_data.iter().flat_map(|&n| narrowed(n)).collect(),
            (_, Elem::U32 | Elem::U64) => self.uint64_data.iter().flat_map(|&n| narrowed(n as i64)).collect(),
            _ => self.int32_data.iter().flat_map(|&n| narrowed(n.into())).collect(),
        };
        Ok(Tensor::new(elem, &sizes, data)?)
    }
}
