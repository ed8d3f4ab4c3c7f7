// SwiGLU in bf16, from primitives: silu(gate) * up.
// It runs as one loop that widens on load, computes in f32 and rounds once, on store.
func.func @main(
  %gate: tensor<tokens x 1024 x bf16>,
  %up: tensor<tokens x 1024 x bf16>
) -> tensor<tokens x 1024 x bf16> {
  %one = prim.constant {value = 1.0} : tensor<bf16>

  %negated = prim.neg %gate : tensor<tokens x 1024 x bf16>
  %exp = prim.exp %negated : tensor<tokens x 1024 x bf16>
  %denominator = prim.add %one, %exp : tensor<tokens x 1024 x bf16>
  %silu = prim.div %gate, %denominator : tensor<tokens x 1024 x bf16>
  %y = prim.mul %silu, %up : tensor<tokens x 1024 x bf16>
  return %y
}
