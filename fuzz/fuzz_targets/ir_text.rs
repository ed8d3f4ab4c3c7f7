#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    match eggfuse::ir::Module::parse(text) {
        // A weight or a default would name a file on this machine.
        Ok(module) if !["prim.weight", "default"].iter().any(|word| module.to_string().contains(word)) => {
            eggfuse_fuzz::exercise(module)
        }
        Ok(module) => drop(module.to_string()),
        Err(error) => drop(error.report()),
    }
});
