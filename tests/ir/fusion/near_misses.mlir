// RUN: --fuse

func.func @other_constant(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 1.4} : tensor<f32>
  %c1 = prim.constant {value = 1.0} : tensor<f32>
  %c2 = prim.constant {value = 0.5} : tensor<f32>
  %u = prim.div %x, %c0
  %e = prim.erf %u
  %g = prim.add %e, %c1
  %p = prim.mul %x, %g
  %y = prim.mul %p, %c2
  return %y
}

func.func @other_cubic(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 3.0} : tensor<f32>
  %c1 = prim.constant {value = 0.44715} : tensor<f32>
  %c2 = prim.constant {value = 0.7978846} : tensor<f32>
  %c3 = prim.constant {value = 1.0} : tensor<f32>
  %c4 = prim.constant {value = 0.5} : tensor<f32>
  %c = prim.pow %x, %c0
  %a = prim.mul %c, %c1
  %b = prim.add %x, %a
  %u = prim.mul %b, %c2
  %t = prim.tanh %u
  %g = prim.add %t, %c3
  %h = prim.mul %x, %c4
  %y = prim.mul %h, %g
  return %y
}

func.func @other_tensor(%x: tensor<n x 8 x f32>, %y: tensor<n x 8 x f32>) {
  %s = prim.sigmoid %y
  %z = prim.mul %x, %s
  return %z
}

func.func @epsilon_outside(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 0.01} : tensor<f32>
  %s = prim.mul %x, %x
  %m = prim.reduce_mean %s {axes = [1]}
  %r = prim.sqrt %m
  %d = prim.add %r, %c0
  %y = prim.div %x, %d
  return %y
}

func.func @unbiased_variance(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 7.0} : tensor<f32>
  %m = prim.reduce_mean %x {axes = [1]}
  %c = prim.sub %x, %m
  %s = prim.mul %c, %c
  %t = prim.reduce_sum %s {axes = [1]}
  %v = prim.div %t, %c0
  %r = prim.sqrt %v
  %y = prim.div %c, %r
  return %y
}

func.func @other_sum(%x: tensor<n x 8 x f32>, %y: tensor<n x 8 x f32>) {
  %e = prim.exp %x
  %f = prim.exp %y
  %s = prim.reduce_sum %f {axes = [1]}
  %z = prim.div %e, %s
  return %z
}

func.func @query_axis(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %p = nn.softmax %s {axis = 1}
  %y = prim.matmul %p, %v
  return %y
}

func.func @rounded_scores(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %h = prim.cast %s : tensor<2 x s x t x f16>
  %m = prim.cast %h : tensor<2 x s x t x f32>
  %p = nn.softmax %m {axis = 2}
  %y = prim.matmul %p, %v
  return %y
}

func.func @no_sign(%x: tensor<n x 4 x f32>, %cos: tensor<4 x f32>, %sin: tensor<4 x f32>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %r = prim.concat %b, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @covariance(%x: tensor<n x 4 x f32>, %z: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %m = prim.reduce_mean %x {axes = [1]}
  %c = prim.sub %x, %m
  %s = prim.mul %c, %z
  %v = prim.reduce_mean %s {axes = [1]}
  %p = prim.add %v, %epsilon
  %r = prim.sqrt %p
  %y = prim.div %c, %r
  return %y
}

func.func @weighted_mean(%x: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %average = prim.constant {value = [0.25, 0.25, 0.3, 0.2]} : tensor<4 x 1 x f32>
  %m = prim.matmul %x, %average
  %c = prim.sub %x, %m
  %s = prim.mul %c, %c
  %v = prim.matmul %s, %average
  %p = prim.add %v, %epsilon
  %r = prim.sqrt %p
  %y = prim.div %c, %r
  return %y
}

func.func @dot_of_two_rows(%x: tensor<n x 4 x f32>, %z: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %count = prim.constant {value = 4.0} : tensor<f32>
  %row = prim.reshape %x : tensor<n x 1 x 4 x f32>
  %column = prim.reshape %z : tensor<n x 4 x 1 x f32>
  %dot = prim.matmul %row, %column
  %s = prim.reshape %dot : tensor<n x 1 x f32>
  %v = prim.div %s, %count
  %p = prim.add %v, %epsilon
  %r = prim.sqrt %p
  %y = prim.div %x, %r
  return %y
}

func.func @length_without_weight(%x: tensor<n x 4 x f32>, %z: tensor<n x 4 x f32>) {
  %s = prim.mul %x, %x
  %t = prim.reduce_sum %s {axes = [1]}
  %r = prim.sqrt %t
  %u = prim.div %x, %r
  %y = prim.mul %u, %z
  return %y
}

func.func @weight_after_bias(%x: tensor<n x 4 x f32>) {
  %w = prim.constant {value = [0.5, -2.0, 3.0, 1.5]} : tensor<4 x f32>
  %ones = prim.constant {value = 1.0} : tensor<4 x f32>
  %bias = prim.constant {value = 1.0} : tensor<4 x f32>
  %u = nn.layer_norm %x, %ones, %bias {axes = [1], epsilon = 1e-5}
  %y = prim.mul %u, %w
  return %y
}

// With no maximum subtracted, the sum may be below the floor.
func.func @floor_without_maximum(%x: tensor<n x 4 x f32>) {
  %c = prim.constant {value = 1e-12} : tensor<f32>
  %e = prim.exp %x
  %s = prim.reduce_sum %e {axes = [1]}
  %g = prim.max %s, %c
  %y = prim.div %e, %g
  return %y
}

func.func @softmax_with_epsilon(%x: tensor<n x 4 x f32>) {
  %c = prim.constant {value = 1e-4} : tensor<f32>
  %m = prim.reduce_max %x {axes = [1]}
  %d = prim.sub %x, %m
  %e = prim.exp %d
  %s = prim.reduce_sum %e {axes = [1]}
  %g = prim.add %s, %c
  %y = prim.div %e, %g
  return %y
}

func.func @replaced_weights(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %tested = prim.constant {value = 1.0} : tensor<f32>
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

func.func @raised_weights(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %floor = prim.constant {value = 1e-3} : tensor<f32>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %x = prim.matmul %q, %keys
  %p = nn.softmax %x {axis = 2}
  %w = prim.max %p, %floor
  %y = prim.matmul %w, %v
  return %y
}

func.func @stacked_without_sign(%x: tensor<n x 4 x 2 x f32>, %cos: tensor<4 x 1 x f32>, %sin: tensor<4 x 1 x f32>) {
  %a = prim.slice %x {axis = 2, start = 0, size = 1}
  %b = prim.slice %x {axis = 2, start = 1, size = 1}
  %r = prim.concat %b, %a {axis = 2}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @columns_without_sign(%x: tensor<n x 4 x 2 x f32>, %cos: tensor<4 x 1 x f32>, %sin: tensor<4 x 1 x f32>) {
  %right = prim.concat %sin, %cos {axis = 1}
  %left = prim.concat %cos, %sin {axis = 1}
  %a = prim.slice %x {axis = 2, start = 0, size = 1}
  %b = prim.slice %x {axis = 2, start = 1, size = 1}
  %p = prim.mul %left, %a
  %q = prim.mul %right, %b
  %y = prim.add %p, %q
  return %y
}

func.func @assigned_twice(%x: tensor<n x 4 x f32>, %cos: tensor<2 x f32>, %sin: tensor<2 x f32>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %old = prim.broadcast %zero : tensor<4 x n x f32>
  %even = prim.slice %x {axis = 1, start = 0, size = 2, step = 2}
  %odd = prim.slice %x {axis = 1, start = 1, size = 2, step = 2}
  %ec = prim.mul %even, %cos
  %es = prim.mul %even, %sin
  %oc = prim.mul %odd, %cos
  %os = prim.mul %odd, %sin
  %a = prim.sub %ec, %os
  %b = prim.add %es, %oc
  %i = prim.constant {value = [0, 2]} : tensor<2 x i64>
  %j = prim.constant {value = [1, 2]} : tensor<2 x i64>
  %ta = prim.transpose %a {perm = [1, 0]}
  %tb = prim.transpose %b {perm = [1, 0]}
  %half = prim.scatter %old, %i, %ta
  %whole = prim.scatter %half, %j, %tb
  %y = prim.transpose %whole {perm = [1, 0]}
  return %y
}

func.func @signs_of_other_pairs(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>, %positions: tensor<n x i64>) {
  %table = prim.constant {value = [0.0, 0.0, 0.0, 0.0, -0.84, 0.84, -0.01, 0.01]} : tensor<2 x 4 x f32>
  %sin = prim.gather %table, %positions {axis = 0}
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %r = prim.concat %b, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @unsigned_weight(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>) {
  %table = prim.weight {file = "tables.bin", offset = 0} : tensor<512 x 4 x f32>
  %sin = prim.slice %table {axis = 0, start = 0, size = n}
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %r = prim.concat %b, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @logarithm_of_any_sign(%x: tensor<n x 4 x f32>) {
  %s = prim.tanh %x
  %l = prim.log %s
  %y = prim.exp %l
  return %y
}

// A hidden key with a large score leaves the others no weight, and then the row is 0.
func.func @masked_after_the_softmax(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>, %show: tensor<s x t x i1>) {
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
