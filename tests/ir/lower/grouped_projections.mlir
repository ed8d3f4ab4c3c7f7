// RUN: --lower
// Under grouped heads Q is wider than K and V. They are still one matmul, and each keeps its bias.
func.func @main(%x: tensor<n x 32 x f32>, %w_q: tensor<32 x 200 x f32>, %w_k: tensor<32 x 50 x f32>,
                %w_v: tensor<32 x 50 x f32>, %b_q: tensor<200 x f32>, %b_v: tensor<50 x f32>) {
  %k = prim.matmul %x, %w_k
  %q = prim.matmul %x, %w_q
  %biased_q = prim.add %q, %b_q
  %v = prim.matmul %x, %w_v
  %biased_v = prim.add %v, %b_v
  return %biased_q, %k, %biased_v
}
