//! Telling whether a weight's bytes are those that its reference was written for.
//!
//! Fingerprints are stored in IR text, so how they are computed must not change.

use eggfuse_ir::{Result, WeightRef, WeightSource, Whereabouts};
use twox_hash::XxHash3_64;

const BLOCK_BYTES: usize = 256 << 10;
/// Of a weight with more blocks, only so many are read, evenly spaced.
const MOST_BLOCKS: usize = 512;

/// A hash of the weight's bytes. Where they lie, and when their file was written, play no part.
pub fn fingerprint(weights: &dyn WeightSource, weight: &WeightRef) -> Result<String> {
    hash(&weights.find(weight)?, weight.length)
}

pub(super) fn check(weight: &WeightRef, found: &Whereabouts<'_>) -> Result<()> {
    let WeightRef { file, offset, length, fingerprint: Some(expected) } = weight else { return Ok(()) };
    if hash(found, *length)? != **expected {
        let message = format!(
            "{file} has changed since this IR was printed: the {length} bytes at offset {offset} do not have \
             the fingerprint {expected:?}"
        );
        return Err(message.into());
    }
    Ok(())
}

fn hash(found: &Whereabouts<'_>, length: usize) -> Result<String> {
    let stride = length.div_ceil(BLOCK_BYTES * MOST_BLOCKS).max(1) * BLOCK_BYTES;
    let mut buffer = vec![0; BLOCK_BYTES.min(length)];
    let mut hash = 0;
    for start in (0..length).step_by(stride) {
        let block = &mut buffer[..BLOCK_BYTES.min(length - start)];
        match found {
            Whereabouts::Memory(bytes) => block.copy_from_slice(&bytes[start..][..block.len()]),
            Whereabouts::File(copy) => copy(start, block)?,
        }
        hash = XxHash3_64::oneshot_with_seed(hash, block);
    }
    Ok(format!("{hash:016x}"))
}
