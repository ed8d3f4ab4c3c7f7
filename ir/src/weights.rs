//! References to weights, which stay in their files until a model is loaded to run.

use std::sync::Arc;

use bytes::Bytes;

/// A range of bytes in a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightRef {
    pub file: Arc<str>,
    pub offset: usize,
    pub length: usize,
}

/// Resolves weight references, so that passes and back ends need not know about files.
pub trait WeightSource: Send + Sync {
    fn read(&self, weight: &WeightRef) -> Result<Bytes, String>;

    /// A hint that the bytes were copied and their pages may leave memory. They stay readable.
    fn release(&self, _weight: &WeightRef) {}
}

/// The source for IR that has no weights.
pub struct NoWeights;

impl WeightSource for NoWeights {
    fn read(&self, weight: &WeightRef) -> Result<Bytes, String> {
        Err(format!("the weights in {} are not available", weight.file))
    }
}
