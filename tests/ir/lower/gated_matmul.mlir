// RUN: --convert-to-loops --fuse-elementwise --merge-matmuls --fuse-epilogues
// Gate and up become one matmul, and the gating runs on its tiles.
func.func @main(%x: tensor<n x 32 x f32>, %w_gate: tensor<32 x 80 x f32>, %w_up: tensor<32 x 80 x f32>) {
  %gate = prim.matmul %x, %w_gate
  %up = prim.matmul %x, %w_up
  %y = nn.swiglu %gate, %up
  return %y
}
