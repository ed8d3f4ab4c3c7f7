// RUN: --lower
// Adapters are merged into their weights at load, one weight after another, and stand in no fusion's way.
func.func @main(%x: tensor<n x 2 x f32>) {
  %w = prim.constant {value = [0.0, 1.0, 2.0, 3.0]} : tensor<2 x 2 x f32>
  %a = prim.constant {value = [0.5, -1.0]} : tensor<2 x 1 x f32>
  %b_gate = prim.constant {value = [2.0, 3.0]} : tensor<1 x 2 x f32>
  %b_up = prim.constant {value = [-1.0, 4.0]} : tensor<1 x 2 x f32>
  %gate_change = prim.matmul %a, %b_gate
  %up_change = prim.matmul %a, %b_up
  %w_gate = prim.add %w, %gate_change
  %gate = prim.matmul %x, %w_gate
  %w_up = prim.add %w, %up_change
  %up = prim.matmul %x, %w_up
  %bias = prim.matmul %b_up, %w
  %biased = prim.add %up, %bias
  %y = prim.mul %gate, %biased
  return %y
}
