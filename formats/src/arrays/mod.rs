//! Files that hold the inputs and outputs of a run.

mod archives;
mod npy;

use std::path::Path;

use bytes::Bytes;
use eggfuse_ir::{Result, Tensor, TensorRef};
use prost::Message;

use crate::onnx::proto::TensorProto;
use crate::weight_files::{cannot_read, refuse_lfs_pointer};

pub use npy::{npy_bytes, npy_header};

/// A tensor, with its name if the file gives one.
type Named = (Option<String>, Tensor);

/// The tensors in a `.npy`, `.npz` or `.safetensors` file, or in an ONNX `TensorProto`.
pub fn read(path: &Path) -> Result<Vec<Named>> {
    let bytes = Bytes::from(std::fs::read(path).map_err(|cause| cannot_read(path, cause))?);
    let name = path.display().to_string();
    refuse_lfs_pointer(&name, &bytes)?;
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let tensors = if bytes.starts_with(npy::MAGIC) || extension == "npy" {
        npy::read(&bytes).map(|tensor| vec![(None, tensor)])
    } else if archives::is_zip(&bytes) || extension == "npz" {
        archives::read_npz(&bytes)
    } else if extension == "safetensors" {
        archives::read_safetensors(&bytes)
    } else {
        read_proto(bytes)
    };
    Ok(tensors.map_err(|message| format!("{name}: {message}"))?)
}

/// A serialised ONNX `TensorProto`.
pub fn proto_bytes(name: &str, tensor: TensorRef<'_>) -> Vec<u8> {
    TensorProto::new(name, tensor.elem, tensor.sizes, Bytes::copy_from_slice(tensor.data)).encode_to_vec()
}

fn read_proto(bytes: Bytes) -> Result<Vec<Named>, String> {
    let proto = TensorProto::decode(bytes).ok().filter(|proto| proto.data_type != 0);
    let proto =
        proto.ok_or("expected .npy, .npz, .safetensors or a TensorProto, found other or truncated data")?;
    let tensor = proto.to_tensor().map_err(|error| error.into_message())?;
    Ok(vec![(Some(proto.name).filter(|name| !name.is_empty()), tensor)])
}
