//! Bringing weights from their files into memory of the model's own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use eggfuse_ir::{CopyPart, Result, WeightRef, WeightSource, Whereabouts};
use eggfuse_kernels::{AlignedBytes, Pool};

use crate::memory::out_of_memory;
use crate::sync::{FirstFailure, lock};

/// What one task reads. A smaller weight goes on the heap.
const PART_BYTES: usize = 256 << 10;

/// The weights that calls read as they are, each held once however many executables use it.
#[derive(Default)]
pub(crate) struct HeldWeights(Mutex<HashMap<WeightRef, Bytes>>);

impl HeldWeights {
    pub(crate) fn get(&self, weight: &WeightRef) -> Option<Bytes> {
        lock(&self.0).get(weight).cloned()
    }

    pub(crate) fn hold(&self, weight: &WeightRef, source: &dyn WeightSource, pool: &Pool) -> Result<Bytes> {
        if let Some(bytes) = self.get(weight) {
            return Ok(bytes);
        }
        let bytes = Staging::default().read(weight, source, pool)?;
        Ok(lock(&self.0).entry(weight.clone()).or_insert(bytes).clone())
    }
}

/// Memory for the weights that are needed only until they are packed. It is used again and again, since fresh
/// pages take about as long to get as to fill.
#[derive(Clone, Default)]
pub(crate) struct Staging(Arc<Mutex<Vec<AlignedBytes>>>);

impl Staging {
    pub(crate) fn read(&self, weight: &WeightRef, source: &dyn WeightSource, pool: &Pool) -> Result<Bytes> {
        let length = weight.length;
        if length < PART_BYTES {
            return source.read(weight);
        }
        match source.find(weight)? {
            Whereabouts::Memory(bytes) => Ok(bytes),
            Whereabouts::File(copy) => {
                let mut memory = self.take(length)?;
                fill(&mut memory.as_mut_slice()[..length], &copy, pool)?;
                Ok(Bytes::from_owner(Loan { memory: Some(memory), lender: self.clone() }).slice(..length))
            }
        }
    }

    fn take(&self, length: usize) -> Result<AlignedBytes> {
        match lock(&self.0).pop() {
            Some(spare) if spare.len() >= length => Ok(spare),
            _ => AlignedBytes::zeroed(length).map_err(out_of_memory),
        }
    }
}

/// Memory that goes back when the last of its readers is done.
struct Loan {
    memory: Option<AlignedBytes>,
    lender: Staging,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], AlignedBytes::as_slice)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        /// More would add to the peak, which comes when the last matrix is packed.
        const MOST_SPARE_BYTES: usize = 32 << 20;
        lock(&self.lender.0).extend(self.memory.take().filter(|memory| memory.len() <= MOST_SPARE_BYTES));
    }
}

fn fill(bytes: &mut [u8], copy: &CopyPart<'_>, pool: &Pool) -> Result<()> {
    let parts: Vec<_> = bytes.chunks_mut(PART_BYTES).map(Mutex::new).collect();
    let failure = FirstFailure::new();
    pool.run(parts.len(), &|index, _| {
        if let Err(error) = copy(index * PART_BYTES, &mut lock(&parts[index])) {
            failure.note(index, error);
        }
    });
    failure.into_result()
}
