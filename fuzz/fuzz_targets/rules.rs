#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut options = eggfuse_passes::FusionOptions::default();
    match options.add_rules(text, "rules") {
        Ok(()) => {
            let example = include_str!("../../examples/gelu.mlir");
            let mut module = eggfuse_ir::parse(example, "gelu", eggfuse_dialects::DIALECTS).unwrap();
            eggfuse_passes::fuse(&mut module.functions[0], &options).unwrap();
            module.verify().unwrap();
        }
        Err(error) => drop(error.render("rules", text)),
    }
});
