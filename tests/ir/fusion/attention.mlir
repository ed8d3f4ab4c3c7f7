// RUN: --fuse

// Grouped heads and a causal mask over earlier keys: no copy and no mask is left.
func.func @cached(%q: tensor<6 x s x 8 x f32>, %keys: tensor<2 x 1 x t x 8 x f32>) {
  %c0 = prim.constant {value = 0.25} : tensor<f32>
  %c1 = prim.constant {value = -inf} : tensor<f32>
  %copies = prim.broadcast %keys : tensor<2 x 3 x t x 8 x f32>
  %heads = prim.reshape %copies : tensor<6 x t x 8 x f32>
  %s = prim.einsum %q, %heads {equation = "hsd,htd->hst"}
  %scaled = prim.mul %s, %c0
  %column = prim.iota {size = t}
  %rows = prim.iota {size = s}
  %past = prim.dim {values = [t - s]} : tensor<i64>
  %positions = prim.add %rows, %past
  %row = prim.reshape %positions : tensor<s x 1 x i64>
  %later = prim.lt %row, %column
  %m = prim.select %later, %c1, %scaled
  %p = nn.softmax %m {axis = 2}
  %y = prim.matmul %p, %heads
  return %y
}

// A row of padding is uniform over all keys under a finite fill, so this mask is not split.
func.func @finite_fill_with_padding(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>, %real: tensor<t x i1>) {
  %c0 = prim.constant {value = -3.4028235e38} : tensor<f32>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %column = prim.iota {size = t}
  %rows = prim.iota {size = s}
  %row = prim.reshape %rows : tensor<s x 1 x i64>
  %earlier = prim.le %column, %row
  %show = prim.and %earlier, %real
  %m = prim.select %show, %s, %c0
  %p = nn.softmax %m {axis = 2}
  %y = prim.matmul %p, %v
  return %y
}

func.func @infinite_fill_with_padding(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>, %real: tensor<t x i1>) {
  %c0 = prim.constant {value = -inf} : tensor<f32>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %column = prim.iota {size = t}
  %rows = prim.iota {size = s}
  %row = prim.reshape %rows : tensor<s x 1 x i64>
  %earlier = prim.le %column, %row
  %show = prim.and %earlier, %real
  %m = prim.select %show, %s, %c0
  %p = nn.softmax %m {axis = 2}
  %y = prim.matmul %p, %v
  return %y
}

// Merging the heads into the batch would spread the mask over them.
func.func @merged_batch(%x: tensor<b x 4 x s x 8 x f32>, %mask: tensor<b x 1 x 1 x s x f32>) {
  %a = prim.reshape %x : tensor<4 * b x s x 8 x f32>
  %keys = prim.transpose %a {perm = [0, 2, 1]}
  %s = prim.matmul %a, %keys
  %split = prim.reshape %s : tensor<b x 4 x s x s x f32>
  %masked = prim.add %split, %mask
  %m = prim.reshape %masked : tensor<4 * b x s x s x f32>
  %p = nn.softmax %m {axis = 2}
  %y = prim.matmul %p, %a
  return %y
}

func.func @weights_are_an_output(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %c0 = prim.constant {value = 0.25} : tensor<f32>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %m = prim.mul %s, %c0
  %p = nn.softmax %m {axis = 2}
  %y = prim.matmul %p, %v
  return %y, %p
}

func.func @nan_to_num(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %tested = prim.constant {value = inf} : tensor<f32>
  %largest = prim.constant {value = 3.4028235e38} : tensor<f32>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %x = prim.matmul %q, %keys
  %p = nn.softmax %x {axis = 2}
  %is_nan = prim.is_nan %p
  %number = prim.select %is_nan, %zero, %p
  %size = prim.abs %number
  %is_large = prim.eq %size, %tested
  %is_positive = prim.lt %zero, %number
  %both = prim.and %is_large, %is_positive
  %w = prim.select %both, %largest, %number
  %y = prim.matmul %w, %v
  return %y
}

func.func @clamped_weights(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %floor = prim.constant {value = 0.0} : tensor<f32>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %x = prim.matmul %q, %keys
  %p = nn.softmax %x {axis = 2}
  %w = prim.max %p, %floor
  %y = prim.matmul %w, %v
  return %y
}

func.func @scale_on_the_queries(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %c = prim.constant {value = 0.25} : tensor<f32>
  %scaled = prim.mul %q, %c
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %scaled, %keys
  %p = nn.softmax %s {axis = 2}
  %y = prim.matmul %p, %v
  return %y
}

func.func @division_last(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %m = prim.reduce_max %s {axes = [2]}
  %d = prim.sub %s, %m
  %e = prim.exp %d
  %u = prim.matmul %e, %v
  %total = prim.reduce_sum %e {axes = [2]}
  %y = prim.div %u, %total
  return %y
}

func.func @scores_as_a_sum(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %a = prim.reshape %q : tensor<2 x s x 1 x 8 x f32>
  %b = prim.reshape %k : tensor<2 x 1 x t x 8 x f32>
  %all = prim.mul %a, %b
  %sums = prim.reduce_sum %all {axes = [3]}
  %s = prim.reshape %sums : tensor<2 x s x t x f32>
  %p = nn.softmax %s {axis = 2}
  %y = prim.matmul %p, %v
  return %y
}

// Keras's MultiHeadAttention through tf2onnx.
func.func @where_in_arithmetic(%x: tensor<b x 4 x s x 8 x f32>, %show: tensor<1 x 1 x s x s x i1>) {
  %fill = prim.constant {value = -2.372671e38} : tensor<f32>
  %a = prim.reshape %x : tensor<4 * b x s x 8 x f32>
  %keys = prim.transpose %a {perm = [0, 2, 1]}
  %s = prim.matmul %a, %keys
  %split = prim.reshape %s : tensor<b x 4 x s x s x f32>
  %hide = prim.not %show
  %ones = prim.cast %hide : tensor<1 x 1 x s x s x f32>
  %penalty = prim.mul %fill, %ones
  %mask = prim.cast %show : tensor<1 x 1 x s x s x f32>
  %kept = prim.mul %mask, %split
  %masked = prim.add %kept, %penalty
  %p = nn.softmax %masked {axis = 3}
  %w = prim.reshape %p : tensor<4 * b x s x s x f32>
  %y = prim.matmul %w, %a
  return %y
}
