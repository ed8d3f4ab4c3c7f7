// RUN: --fuse

func.func @gelu_distributed(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 0.5} : tensor<f32>
  %c1 = prim.constant {value = 0.7071} : tensor<f32>
  %h = prim.mul %x, %c0
  %u = prim.mul %x, %c1
  %e = prim.erf %u
  %p = prim.mul %h, %e
  %y = prim.add %h, %p
  return %y
}

func.func @gelu_tanh_factored(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 0.0356774} : tensor<f32>
  %c1 = prim.constant {value = 0.7978846} : tensor<f32>
  %c2 = prim.constant {value = 1.0} : tensor<f32>
  %c3 = prim.constant {value = 0.5} : tensor<f32>
  %s = prim.mul %x, %x
  %a = prim.mul %s, %c0
  %b = prim.add %a, %c1
  %u = prim.mul %x, %b
  %t = prim.tanh %u
  %g = prim.add %t, %c2
  %h = prim.mul %x, %c3
  %y = prim.mul %h, %g
  return %y
}

func.func @quick_gelu_as_a_quotient(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = -1.702} : tensor<f32>
  %c1 = prim.constant {value = 1.0} : tensor<f32>
  %u = prim.mul %x, %c0
  %e = prim.exp %u
  %d = prim.add %e, %c1
  %y = prim.div %x, %d
  return %y
}

func.func @geglu_with_the_half_last(%x: tensor<n x 8 x f32>, %y: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 1.4142135} : tensor<f32>
  %c1 = prim.constant {value = 1.0} : tensor<f32>
  %c2 = prim.constant {value = 0.5} : tensor<f32>
  %u = prim.div %x, %c0
  %e = prim.erf %u
  %g = prim.add %e, %c1
  %p = prim.mul %x, %g
  %q = prim.mul %p, %y
  %z = prim.mul %q, %c2
  return %z
}

// A gain is not a second projection.
func.func @silu_times_a_gain(%x: tensor<n x 8 x f32>, %w: tensor<8 x f32>, %b: tensor<8 x f32>) {
  %s = prim.sigmoid %x
  %p = prim.mul %x, %s
  %y = prim.mul %p, %w
  return %y
}

// The sigmoid is needed anyway, so one product is cheaper than a SiLU.
func.func @inner_value_is_an_output(%x: tensor<n x 8 x f32>) {
  %s = prim.sigmoid %x
  %y = prim.mul %x, %s
  return %y, %s
}

func.func @softmax_as_l1_norm(%x: tensor<n x 4 x f32>) {
  %c = prim.constant {value = 1e-12} : tensor<f32>
  %m = prim.reduce_max %x {axes = [1]}
  %d = prim.sub %x, %m
  %e = prim.exp %d
  %s = prim.reduce_sum %e {axes = [1]}
  %g = prim.max %s, %c
  %y = prim.div %e, %g
  return %y
}

func.func @softmax_with_tiny_epsilon(%x: tensor<n x 4 x f32>) {
  %c = prim.constant {value = 1e-9} : tensor<f32>
  %m = prim.reduce_max %x {axes = [1]}
  %d = prim.sub %x, %m
  %e = prim.exp %d
  %s = prim.reduce_sum %e {axes = [1]}
  %g = prim.add %s, %c
  %y = prim.div %e, %g
  return %y
}

func.func @silu_from_log_sigmoid(%x: tensor<n x 4 x f32>) {
  %s = prim.sigmoid %x
  %l = prim.log %s
  %e = prim.exp %l
  %y = prim.mul %x, %e
  return %y
}
