//! Each stage of compiling the Llama block: `cargo bench -p eggfuse-bench --bench passes`.

use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use eggfuse::ir::Module;

const TEXT: &str = include_str!("../../examples/llama_block.mlir");

fn stages(criterion: &mut Criterion) {
    criterion.bench_function("parse", |bencher| bencher.iter(|| Module::parse(TEXT).unwrap()));
    let mut module = Module::parse(TEXT).unwrap();
    for passes in ["canonicalize", "saturate", "lower"] {
        let run = |module: &mut Module| module.run_passes(passes).unwrap();
        criterion.bench_function(passes, |bencher| {
            bencher.iter_batched_ref(|| module.clone(), run, BatchSize::SmallInput)
        });
        run(&mut module);
    }
    criterion.bench_function("print", |bencher| bencher.iter(|| module.to_string()));
}

criterion_group!(benches, stages);
criterion_main!(benches);
