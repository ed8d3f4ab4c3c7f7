#![no_main]

use std::sync::LazyLock;

use eggfuse_formats::checkpoint::{CONFIG, Checkpoint, WEIGHTS};
use tempfile::TempDir;

/// Holds the weights of the checkpoint in `EGGFUSE_FUZZ_CHECKPOINT`, if that is set, so that a config which
/// suits them is built into a decoder too.
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    if let Some(checkpoint) = std::env::var_os("EGGFUSE_FUZZ_CHECKPOINT") {
        std::fs::copy(std::path::Path::new(&checkpoint).join(WEIGHTS), folder.path().join(WEIGHTS)).unwrap();
    }
    folder
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FOLDER.path().join(CONFIG), bytes).unwrap();
    if let Ok(checkpoint) = Checkpoint::open(FOLDER.path()) {
        for module in [checkpoint.whole_sequence(), checkpoint.cached_step()].into_iter().flatten() {
            module.verify().unwrap();
        }
    }
});
