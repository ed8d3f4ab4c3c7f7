// Scaled dot-product attention over 8 heads, in primitives: softmax(q kᵀ / sqrt(64)) v.
// `ir-opt examples/attention.mlir --fuse` turns it into one nn.attention, which never stores the scores.
func.func @main(
  %q: tensor<batch x 8 x sequence x 64 x f32>,
  %k: tensor<batch x 8 x sequence x 64 x f32>,
  %v: tensor<batch x 8 x sequence x 64 x f32>
) {
  %k_t = prim.transpose %k {perm = [0, 1, 3, 2]} : tensor<batch x 8 x 64 x sequence x f32>
  %dots = prim.matmul %q, %k_t : tensor<batch x 8 x sequence x sequence x f32>
  %sqrt_width = prim.constant {value = 8.0} : tensor<f32>
  %scores = prim.div %dots, %sqrt_width

  // Softmax along the keys. Subtracting the maximum keeps exp from overflowing.
  %max = prim.reduce_max %scores {axes = [3]} : tensor<batch x 8 x sequence x 1 x f32>
  %shifted = prim.sub %scores, %max
  %exp = prim.exp %shifted
  %sum = prim.reduce_sum %exp {axes = [3]}
  %weights = prim.div %exp, %sum

  %out = prim.matmul %weights, %v : tensor<batch x 8 x sequence x 64 x f32>
  return %out
}
