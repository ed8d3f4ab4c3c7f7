// RUN: --lower
// The softmax overwrites the product that it reads, and each matmul's scratch lives for one step.
func.func @main(%x: tensor<n x 16 x f32>, %w: tensor<16 x 16 x f32>) {
  %scores = prim.matmul %x, %w
  %weights = nn.softmax %scores {axis = 1}
  %y = prim.matmul %weights, %w
  return %y
}
