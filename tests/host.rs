//! Calls from threads with a small stack, or with their own idea of floating point.

use eggfuse::{Backend, Generator, Model, OnnxOptions, Options, Sampling, ir};
use serde_json::json;

use crate::checkpoints::tiny::{Tiny, some_tokens};
use crate::models::{BACKENDS, floats, inputs_for, parse, run_model};
use crate::support::root;

#[test]
fn a_small_stack_is_enough() {
    let checkpoint = Tiny::new(json!({})).save(1);
    let nested = format!("{}n{}", "(".repeat(120), ")".repeat(120));
    let work = || {
        let mut module = ir::Module::load(root().join("examples/llama_block.mlir")).unwrap();
        module.run_passes("fuse").unwrap();
        let models = [
            Model::from_module(&parse(&module.to_string()), &Options::new()),
            Model::from_onnx_bytes(module.to_onnx(&OnnxOptions::new()).unwrap(), &Options::new()),
            Model::load_with(root().join("examples/gelu.mlir"), &Options::new().backend(Backend::Interp)),
        ];
        let run = |model: Model| floats(&run_model(&model, &inputs_for(&model, 3)).unwrap()[0]).to_vec();
        parse(&format!("func @main(%x: tensor<n x f32>) {{ guard {nested} <= 4 return %x }}"));
        let generator = Generator::load(&checkpoint).unwrap();
        let tokens = generator.generate(&some_tokens(9), &Sampling::greedy().max_tokens(3)).unwrap();
        (models.map(|model| run(model.unwrap())), tokens.map(Result::unwrap).collect::<Vec<_>>())
    };
    let small = std::thread::Builder::new().stack_size(64 << 10);
    let found = std::thread::scope(|scope| small.spawn_scoped(scope, work).unwrap().join().unwrap());
    assert_eq!(found, work());
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[expect(unsafe_code)]
mod float_mode {
    use std::arch::asm;

    use eggfuse::Tensor;

    use super::*;

    /// Sets the controls to flush denormals and round towards zero, or to the defaults. Says if they were the former.
    fn set_odd_mode(is_odd: bool) -> bool {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: each moves four bytes to or from a local. The test does no arithmetic of its own in the odd mode.
        unsafe {
            let (mut old, new) = (0u32, if is_odd { 0xffc0u32 } else { 0x1f80 });
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new);
            old & 0xffc0 == 0xffc0
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: any program may use this register. The test does no arithmetic of its own in the odd mode.
        unsafe {
            let (old, odd): (u64, u64);
            odd = 0b111 << 22;
            asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) if is_odd { odd } else { 0 });
            old == odd
        }
    }

    #[test]
    fn the_bits_do_not_depend_on_it_and_the_caller_keeps_its_own() {
        let text = "func @main(%x: tensor<n x f32>) {
            %one = prim.constant {value = 1.0} : tensor<f32>
            %three = prim.constant {value = 3.0} : tensor<f32>
            %third = prim.div %one, %three
            %y = prim.mul %x, %third
            return %y
        }";
        let x: Vec<f32> = (1..200_000).map(|bits| f32::from_bits(bits * 5003)).collect();
        let expected: Vec<f32> = x.iter().map(|x| x * (1.0 / 3.0)).collect();
        let inputs = [("x", Tensor::new(&[x.len()], &x).unwrap())];
        for backend in BACKENDS {
            for (loads_oddly, runs_oddly) in [(true, false), (false, true)] {
                set_odd_mode(loads_oddly);
                let model = Model::from_module(&parse(text), &Options::new().backend(backend).threads(2));
                assert_eq!(set_odd_mode(runs_oddly), loads_oddly);
                let outputs = run_model(&model.unwrap(), &inputs);
                assert_eq!(set_odd_mode(false), runs_oddly);
                assert!(floats(&outputs.unwrap()[0]) == expected, "{backend}");
            }
        }
    }
}
