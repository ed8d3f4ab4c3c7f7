//! Builds an attention from primitives, fuses it, and runs it.

use eggfuse::ir::{Builder, Module, Size};
use eggfuse::{DType, Model, Options, Result, Tensor};

const WIDTH: usize = 16;

fn attention() -> Result<Module> {
    let mut b = Builder::new();
    let shape = [Size::symbol("tokens"), (WIDTH as i64).into()];
    let q = b.input("q", DType::F32, &shape)?;
    let k = b.input("k", DType::F32, &shape)?;
    let v = b.input("v", DType::F32, &shape)?;
    let scale = b.constant(Tensor::new(&[], &[(WIDTH as f32).sqrt().recip()])?.view())?;
    let along_keys = [("axes", [1].into())];

    let keys = b.op("prim.transpose", &[&k], &[("perm", [1, 0].into())])?;
    let products = b.op("prim.matmul", &[&q, &keys], &[])?;
    let scores = b.op("prim.mul", &[&products, &scale], &[])?;
    let best = b.op("prim.reduce_max", &[&scores], &along_keys)?;
    let shifted = b.op("prim.sub", &[&scores, &best], &[])?;
    let powers = b.op("prim.exp", &[&shifted], &[])?;
    let total = b.op("prim.reduce_sum", &[&powers], &along_keys)?;
    let weights = b.op("prim.div", &[&powers, &total], &[])?;
    let y = b.op("prim.matmul", &[&weights, &v], &[])?;
    b.finish(&[("y", &y)])
}

fn main() -> Result<()> {
    let mut module = attention()?;
    module.run_passes("fuse")?;
    println!("{module}");
    assert!(module.ops().any(|op| op.name() == "nn.attention"));

    // Equal keys get equal weights, so each row of the result is the mean of the values.
    let ones = Tensor::new(&[2, WIDTH], &[1.0f32; 2 * WIDTH])?;
    let values = Tensor::new(&[2, WIDTH], [[2.0f32; WIDTH], [4.0; WIDTH]].as_flattened())?;
    let model = Model::from_module(&module, &Options::new())?;
    let outputs = model.run(&[("q", ones.view()), ("k", ones.view()), ("v", values.view())])?;
    assert_eq!(outputs[0].as_slice::<f32>()?, [3.0; 2 * WIDTH]);
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
