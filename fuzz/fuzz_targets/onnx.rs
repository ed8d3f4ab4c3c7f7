#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(module) = eggfuse::ir::Module::from_onnx_bytes(bytes) {
        eggfuse_fuzz::exercise(module);
    }
});
