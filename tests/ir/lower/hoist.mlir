// RUN: --convert-to-loops --fuse-elementwise --hoist-constants
// What depends on constants alone is computed once, into a global.
func.func @main(%x: tensor<n x 2 x f32>) {
  %logarithms = prim.constant {value = [0.0, 1.0, 2.0, 3.0]} : tensor<2 x 2 x f32>
  %w = prim.exp %logarithms
  %y = prim.matmul %x, %w
  return %y
}
