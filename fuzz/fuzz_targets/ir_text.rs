#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    match eggfuse::ir::Module::parse(text) {
        // A weight would name a file on this machine.
        Ok(module) if !text.contains("prim.weight") => eggfuse_fuzz::exercise(module),
        Ok(module) => drop(module.to_string()),
        Err(error) => drop(error.report()),
    }
});
