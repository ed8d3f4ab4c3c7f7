//! Operators that a file already has fused.

use eggfuse_ir::Elem;

use crate::build::*;

#[test]
fn fused_operators_become_the_same_nn_ops() {
    let calls = [
        ("Gelu x", "nn.gelu"),
        ("Swish x", "nn.silu"),
        ("SwiGLU x x", "nn.swiglu"),
        ("GeGLU x x", "nn.geglu"),
        ("LayerNormalization x w", "nn.layer_norm"),
        ("RMSNormalization x w", "nn.rms_norm"),
        ("RotaryEmbedding x table table", "nn.rope"),
        ("Attention x x x", "nn.attention"),
        ("com.microsoft.BiasGelu x w", "nn.gelu"),
        ("com.microsoft.FastGelu x", "nn.gelu_tanh"),
        ("com.microsoft.QuickGelu x", "nn.quick_gelu"),
        ("com.microsoft.SkipLayerNormalization x x w", "nn.layer_norm"),
        ("com.microsoft.SkipSimplifiedLayerNormalization x x w", "nn.rms_norm"),
    ];
    for (call, expected) in calls {
        let graph = Graph::default().input("x", Elem::F32, "batch 2 length 4").input(
            "table",
            Elem::F32,
            "batch length 2",
        );
        let function =
            general(&graph.stored("w", &counting(&[4])).node(&format!("y = {call}")).outputs("y").model(29));
        let fused: Vec<_> =
            function.all_ops().filter(|op| op.kind.dialect() == "nn").map(|op| op.kind.name).collect();
        assert_eq!(fused, [expected], "{call}");
    }
}

#[test]
fn causal_attention_sees_the_past_and_earlier_queries() {
    // With equal scores, each query gets the mean of the values that it sees.
    let zeros = |length: usize| floats(&[1, 1, length, 1], &vec![0.0; length]);
    let inputs = [zeros(2), floats(&[1, 1, 2, 1], &[2.0, 6.0]), zeros(1), floats(&[1, 1, 1, 1], &[4.0])];
    let expected = floats(&[1, 1, 2, 1], &[3.0, 4.0]);
    assert_close(&apply(23, "Attention a a b _ c d", [("is_causal", int(1))], &inputs), &expected);
    let capped = [("is_causal", int(1)), ("softcap", float(5.0))];
    assert_close(&apply(23, "Attention a a b _ c d", capped, &inputs), &expected);
}

#[test]
fn the_forms_of_padded_attention_agree() {
    let x = wavy(&[2, 3, 4], 1);
    let visible = [1, 1, 1, 1, 1, 0];
    let mask = |sizes: &[usize], values: &[i64], elem| ints(sizes, values).convert(elem).unwrap();
    let heads = [("q_num_heads", int(2)), ("kv_num_heads", int(2))];
    let expected =
        apply(23, "Attention a a a b", heads, &[x.clone(), mask(&[2, 1, 1, 3], &visible, Elem::Bool)]);
    let three_identities: Vec<f64> = (0..48).map(|at| f64::from(at / 12 == at % 4)).collect();
    for mask in [mask(&[2, 3], &visible, Elem::I32), mask(&[2], &[3, 2], Elem::I32)] {
        let inputs = [x.clone(), mask, floats(&[4, 12], &three_identities)];
        for call in ["com.microsoft.MultiHeadAttention a a a _ b", "com.microsoft.Attention a c _ b"] {
            assert_close(&apply(17, call, [("num_heads", int(2))], &inputs), &expected);
        }
    }
}
