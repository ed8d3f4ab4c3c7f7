//! References to weights, which stay in their files until a model is loaded to run.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::{Result, allocate_bytes};

/// A range of bytes in a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightRef {
    pub file: Arc<str>,
    pub offset: usize,
    pub length: usize,
    /// Of the bytes that were there when the reference was written down. Any others are refused.
    pub fingerprint: Option<Arc<str>>,
}

impl WeightRef {
    pub fn new(file: impl Into<Arc<str>>, offset: usize, length: usize) -> WeightRef {
        WeightRef { file: file.into(), offset, length, fingerprint: None }
    }
}

/// Resolves weight references, so that passes and back ends need not know about files.
///
/// A weight has the same bytes every time. Once its file has changed, asking for it is an error.
pub trait WeightSource: Send + Sync {
    fn find(&self, weight: &WeightRef) -> Result<Whereabouts<'_>>;

    /// The bytes, in memory that no file can change.
    fn read(&self, weight: &WeightRef) -> Result<Bytes> {
        match self.find(weight)? {
            Whereabouts::Memory(bytes) => Ok(bytes),
            Whereabouts::File(copy) => {
                let mut bytes = allocate_bytes(weight.length)?;
                copy(0, &mut bytes)?;
                Ok(bytes.into())
            }
        }
    }
}

/// Where a weight's bytes are to be had.
pub enum Whereabouts<'a> {
    Memory(Bytes),
    File(CopyPart<'a>),
}

/// Fills a slice with the part of a weight that starts at some byte of it.
pub type CopyPart<'a> = Box<dyn Fn(usize, &mut [u8]) -> Result<()> + Sync + 'a>;

/// Weights that have been read already.
impl WeightSource for HashMap<WeightRef, Bytes> {
    fn find(&self, weight: &WeightRef) -> Result<Whereabouts<'_>> {
        self.get(weight)
            .map_or_else(|| NoWeights.find(weight), |bytes| Ok(Whereabouts::Memory(bytes.clone())))
    }
}

/// The source for IR that has no weights.
pub struct NoWeights;

impl WeightSource for NoWeights {
    fn find(&self, weight: &WeightRef) -> Result<Whereabouts<'_>> {
        Err(format!("the weights in {} are not available", weight.file).into())
    }
}
