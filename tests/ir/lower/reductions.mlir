// RUN: --convert-to-loops --fuse-elementwise --fuse-reductions --merge-loops --tile-loops
// A residual add and a LayerNorm are one loop. The mean and the deviation never reach memory.
func.func @main(%x: tensor<batch x n x 96 x f32>, %skip: tensor<batch x n x 96 x f32>) {
  %sum = prim.add %x, %skip
  %y = nn.layer_norm %sum {axes = [2], epsilon = 1e-5}
  return %y, %sum
}
