#![no_main]

use std::sync::LazyLock;

use eggfuse_formats::checkpoint::Checkpoint;
use tempfile::NamedTempFile;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::with_suffix(".gguf").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).unwrap();
    if let Ok(checkpoint) = Checkpoint::open(FILE.path()) {
        for module in [checkpoint.whole_sequence(), checkpoint.cached_step()].into_iter().flatten() {
            module.verify().unwrap();
        }
    }
});
