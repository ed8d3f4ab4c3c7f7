// RUN: --lower
// Heads are split and joined by strides alone, and four query heads share each key head without a copy.
func.func @main(%q: tensor<n x 8 x 16 x f32>, %k: tensor<n x 2 x 16 x f32>, %v: tensor<n x 2 x 16 x f32>) {
  %queries = prim.transpose %q {perm = [1, 0, 2]}
  %keys = prim.transpose %k {perm = [1, 0, 2]}
  %values = prim.transpose %v {perm = [1, 0, 2]}
  %heads = nn.attention %queries, %keys, %values {scale = 0.25, causal = 0}
  %by_position = prim.transpose %heads {perm = [1, 0, 2]}
  %y = prim.reshape %by_position : tensor<n x 128 x f32>
  return %y
}
