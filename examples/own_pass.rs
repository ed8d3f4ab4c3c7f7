//! Adds a pass to a pipeline: it trades each exact GELU that fusion finds for the quicker sigmoid form.

use eggfuse::ir::{Module, Pass};
use eggfuse::{Options, Result};

fn main() -> Result<()> {
    let quicken = Pass::new("quicken-gelu", |op, builder| {
        if op.name() != "nn.gelu" {
            return Ok(None);
        }
        println!("replacing the GELU at {}", op.location());
        Ok(Some(vec![builder.op("nn.quick_gelu", &[&op.operands()[0]], &[])?]))
    });

    let mut module = Module::parse(include_str!("gelu.mlir"))?;
    module.run_passes_among("fuse,quicken-gelu,dce", &Options::new(), &[quicken])?;
    println!("{module}");
    assert!(module.ops().any(|op| op.name() == "nn.quick_gelu"));
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
