// RUN: --convert-to-loops --fuse-elementwise --fuse-epilogues
// The bias, the activation and the residual run on the matmul's tiles.
func.func @main(%x: tensor<batch x n x 32 x f32>, %w: tensor<32 x 32 x f32>, %bias: tensor<32 x f32>) {
  %product = prim.matmul %x, %w
  %biased = prim.add %product, %bias
  %activated = prim.tanh %biased
  %y = prim.add %activated, %x
  return %y
}
