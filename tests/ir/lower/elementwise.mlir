// RUN: --convert-to-loops --fuse-elementwise
// Mish, which no rule knows, in bf16: one pass over memory, computed in f32.
func.func @main(%x: tensor<n x 48 x bf16>) {
  %one = prim.constant {value = 1.0} : tensor<bf16>
  %exp = prim.exp %x
  %shifted = prim.add %exp, %one
  %softplus = prim.log %shifted
  %gate = prim.tanh %softplus
  %y = prim.mul %x, %gate
  return %y
}
