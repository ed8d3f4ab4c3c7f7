//! Files of several named tensors: NumPy's `.npz`, and safetensors.

use std::io::{Cursor, Read};

use bytes::Bytes;
use eggfuse_ir::{Elem, Tensor};
use safetensors::{Dtype, SafeTensors};
use zip::ZipArchive;

use super::{Named, npy};

pub(super) fn is_zip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06")
}

pub(super) fn read_npz(bytes: &Bytes) -> Result<Vec<Named>, String> {
    let damaged = |cause: &dyn std::fmt::Display| format!("expected a .npz archive: {cause}");
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|cause| damaged(&cause))?;
    let count = archive.len();
    let member = |index: usize| {
        let mut file = archive.by_index(index).map_err(|cause| damaged(&cause))?;
        let mut data = Vec::new();
        file.read_to_end(&mut data).map_err(|cause| damaged(&cause))?;
        let name = String::from_utf8_lossy(file.name_raw());
        let tensor = npy::read(&data.into()).map_err(|message| format!("{name}: {message}"))?;
        Ok((Some(name.strip_suffix(".npy").unwrap_or(&name).into()), tensor))
    };
    (0..count).map(member).collect()
}

/// In the order of their data.
pub(super) fn read_safetensors(bytes: &Bytes) -> Result<Vec<Named>, String> {
    let file =
        SafeTensors::deserialize(bytes).map_err(|cause| format!("expected a safetensors file: {cause}"))?;
    let mut views = file.tensors();
    views.sort_by_key(|(name, view)| (view.data().as_ptr(), name.clone()));
    let member = |(name, view): (String, safetensors::tensor::TensorView<'_>)| {
        let named = |message: String| format!("{name}: {message}");
        let elem = safetensors_elem(view.dtype()).map_err(named)?;
        let tensor = Tensor::new(elem, view.shape(), bytes.slice_ref(view.data())).map_err(named)?;
        Ok((Some(name), tensor))
    };
    views.into_iter().map(member).collect()
}

fn safetensors_elem(dtype: Dtype) -> Result<Elem, String> {
    Ok(match dtype {
        Dtype::BOOL => Elem::Bool,
        Dtype::I8 => Elem::I8,
        Dtype::I16 => Elem::I16,
        Dtype::I32 => Elem::I32,
        Dtype::I64 => Elem::I64,
        Dtype::U8 => Elem::U8,
        Dtype::U16 => Elem::U16,
        Dtype::U32 => Elem::U32,
        Dtype::U64 => Elem::U64,
        Dtype::F16 => Elem::F16,
        Dtype::BF16 => Elem::Bf16,
        Dtype::F32 => Elem::F32,
        Dtype::F64 => Elem::F64,
        other => return Err(format!("unsupported element type {other}")),
    })
}
