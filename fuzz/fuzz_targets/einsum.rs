#![no_main]

use eggfuse_dialects::prim;
use eggfuse_ir::{Builder, Elem, Function, Module, Type, attrs};

// Each operand has an axis for each letter of its term and one for an ellipsis, so that many equations fit.
libfuzzer_sys::fuzz_target!(|equation: &str| {
    let mut function = Function::new("main");
    let terms = equation.split("->").next().unwrap_or_default().split(',');
    let operand = |(index, term): (usize, &str)| {
        let letters = term.replace("...", "a").into_bytes().into_iter().filter(u8::is_ascii_alphabetic);
        let shape = letters.take(eggfuse_ir::MAX_RANK).map(|letter| usize::from(letter % 3 + 1));
        function.add_param(format!("x{index}"), Type::tensor(Elem::F32, shape))
    };
    let operands: Vec<_> = terms.enumerate().map(operand).collect();
    if let Ok(result) =
        Builder::new(&mut function).op(&prim::EINSUM, &operands, attrs! { equation: equation })
    {
        function.add_output("y", result);
        eggfuse_fuzz::exercise(eggfuse::ir::Module::parse(&Module::from(function).to_string()).unwrap());
    }
});
