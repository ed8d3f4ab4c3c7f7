#![no_main]

use eggfuse_ir::{Attr, Builder, Elem, Function, Module, OpKind, Result, Type};

/// A use of a declared op, spelled out.
fn spelled_out(kind: OpKind) -> Result<Module> {
    let mut function = Function::new("main");
    let square = Type::tensor(Elem::F32, [4, 4]);
    let operands =
        Vec::from_iter(kind.operands.iter().map(|own| function.add_param(own.name, square.clone())));
    let value = |name| if name == "axes" { Attr::list([1usize]) } else { 0.75.into() };
    let attrs = kind.attrs.iter().map(|attr| (attr.name, value(attr.name))).collect();
    let result = Builder::new(&mut function).op(kind, &operands, attrs)?;
    function.add_output("y", result);
    function.sweep(|b, op| b.expand(op, &|_, _| false))?;
    Ok(function.into())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut options = eggfuse_passes::FusionOptions::default();
    if let Err(error) = options.add_rules(text, "rules") {
        return drop(error.render("rules", text));
    }
    let gelu =
        eggfuse_ir::parse(include_str!("../../examples/gelu.mlir"), "gelu", eggfuse_dialects::DIALECTS);
    let declared = options.declared_ops().into_iter().flat_map(spelled_out);
    for mut module in declared.chain([gelu.unwrap()]) {
        eggfuse_passes::fuse(&mut module.functions[0], &options).unwrap();
        let module = eggfuse::ir::Module::parse(&module.to_string()).unwrap();
        let _ = module.to_onnx(&eggfuse::OnnxOptions::new());
        eggfuse_fuzz::exercise(module);
    }
});
