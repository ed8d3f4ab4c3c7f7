//! A deep model keeps every fusion: no cost overflows along its residual stream, and no budget runs out.

use eggfuse_ir::Module;

use crate::support::{chain, counts, fused, parse};

/// The example block, `layers` times over.
fn llama(layers: usize) -> String {
    let block = include_str!("../../../examples/llama_block.mlir");
    let (signature, body) = block.split_once(" {\n").unwrap();
    let body = body.split_once("  return").unwrap().0;
    let rename = |layer: usize| {
        let renamed = body.split('%').enumerate().map(|(index, piece)| {
            let name = piece.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            match name {
                _ if index == 0 => piece.to_owned(),
                "x" if layer > 0 => format!("%l{}_y{}", layer - 1, &piece[1..]),
                _ if signature.contains(&format!("%{name}:")) => format!("%{piece}"),
                _ => format!("%l{layer}_{piece}"),
            }
        });
        renamed.collect::<String>()
    };
    format!("{signature} {{\n{}  return %l{}_y\n}}", (0..layers).map(rename).collect::<String>(), layers - 1)
}

#[test]
fn every_layer_fuses() {
    for layers in [1, 80, 800] {
        let function = fused(parse(&llama(layers)).remove(0));
        let expected =
            [("attention", layers), ("rms_norm", 2 * layers), ("rope", 2 * layers), ("swiglu", layers)];
        assert_eq!(counts(&function), expected.into());
        // No attention has a mask, or a copy of its keys.
        assert!(function.all_ops().all(|op| !matches!(op.kind.mnemonic(), "select" | "broadcast")));
    }
}

#[test]
fn the_result_is_the_same_in_every_run() {
    let print = || Module::from(fused(parse(&llama(80)).remove(0))).to_string();
    assert_eq!(print(), print());
}

/// Each step makes the class of the one before last larger, or adds one more term to the same sum.
#[test]
fn long_chains_stay_within_the_budget() {
    let prelude = "%one = prim.constant {value = 1.0} : tensor<f32>  %v0 = prim.sigmoid %x";
    for step in ["prim.sub %one, @", "prim.add @, %x", "prim.mul @, %x"] {
        assert!(fused(chain(prelude, step, 2000)).all_ops().count() <= 2002);
    }
}

/// Each product is also the exponential of a sum, which is a second chain that is never the cheaper one.
#[test]
fn a_chain_with_a_second_spelling_takes_linear_time() {
    let length = 30_000;
    assert_eq!(fused(chain("%v0 = prim.exp %x", "prim.mul @, %v0", length)).all_ops().count(), length + 1);
}
