// RUN: --fuse --approximate

func.func @clamped_length(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 1e-12} : tensor<f32>
  %c1 = prim.constant {value = 2.828427} : tensor<f32>
  %s = prim.mul %x, %x
  %t = prim.reduce_sum %s {axes = [1]}
  %r = prim.sqrt %t
  %d = prim.max %r, %c0
  %u = prim.div %x, %d
  %y = prim.mul %u, %c1
  return %y
}

// Keras's Softmax layer through tf2onnx.
func.func @masked_before_and_after(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %fill = prim.constant {value = -1e9} : tensor<f32>
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %one = prim.constant {value = 1} : tensor<i32>
  %ones = prim.broadcast %one : tensor<1 x s x t x i32>
  %column = prim.cumsum %ones {axis = 2}
  %row = prim.cumsum %ones {axis = 1}
  %show = prim.le %column, %row
  %hide = prim.not %show
  %mask = prim.cast %show : tensor<1 x s x t x f32>
  %others = prim.cast %hide : tensor<1 x s x t x f32>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %kept = prim.mul %mask, %s
  %penalty = prim.mul %fill, %others
  %masked = prim.add %kept, %penalty
  %p = nn.softmax %masked {axis = 2}
  %shown = prim.mul %mask, %p
  %zeros = prim.mul %zero, %others
  %w = prim.add %shown, %zeros
  %y = prim.matmul %w, %v
  return %y
}

// Flax's MultiHeadAttention through jax2onnx.
func.func @masked_and_normalised_again(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>, %show: tensor<s x t x i1>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %one = prim.constant {value = 1.0} : tensor<f32>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %p = nn.softmax %s {axis = 2}
  %mask = prim.cast %show : tensor<s x t x f32>
  %u = prim.mul %p, %mask
  %total = prim.reduce_sum %u {axes = [2]}
  %any = prim.lt %zero, %total
  %safe = prim.select %any, %total, %one
  %r = prim.div %u, %safe
  %w = prim.select %any, %r, %zero
  %y = prim.matmul %w, %v
  return %y
}
