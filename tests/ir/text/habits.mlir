// RUN: --split-input-file
// MLIR's spellings of shapes and of `return`.
module {
  func.func @main(%arg0: tensor<4x8xf32>, %arg1: tensor<batchx1x8xf32>) -> tensor<batchx4x8xf32> {
    %0 = prim.add %arg0, %arg1 : tensor<batchx4x8xf32>
    func.return %0 : tensor<batchx4x8xf32>
  }
}

// -----

// The least that can be written: no module, no result types, an integer for a float.
func @norm(%x: tensor<n x 8 x f32>) { %y = nn.rms_norm %x {axes = [1], epsilon = 0} return %y }

// -----

// Dimensions are simplified as they are read.
func @dims(%x: tensor<a x b x f32>) {
  %d = prim.dim {values = [(a + 1) * (a - 1), floordiv(6 * a * b, 2 * b), min(a, a + 1), floordiv(a + 4, 2)]}
    : tensor<4 x i64>
  return %d
}
