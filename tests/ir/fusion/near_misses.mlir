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

func.func @capped_scores(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %m = prim.tanh %s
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
