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

func.func @silu_from_an_exponential_tanh(%x: tensor<n x 4 x f32>) {
  %one = prim.constant {value = 1.0} : tensor<f32>
  %half = prim.constant {value = 0.5} : tensor<f32>
  %e = prim.exp %x
  %a = prim.sub %e, %one
  %b = prim.add %e, %one
  %t = prim.div %a, %b
  %g = prim.add %t, %one
  %h = prim.mul %x, %half
  %y = prim.mul %h, %g
  return %y
}

func.func @silu_from_a_tanh_of_two_exponentials(%x: tensor<n x 4 x f32>) {
  %one = prim.constant {value = 1.0} : tensor<f32>
  %half = prim.constant {value = 0.5} : tensor<f32>
  %h = prim.mul %x, %half
  %n = prim.neg %h
  %e = prim.exp %h
  %f = prim.exp %n
  %a = prim.sub %e, %f
  %b = prim.add %e, %f
  %t = prim.div %a, %b
  %g = prim.add %t, %one
  %y = prim.mul %h, %g
  return %y
}

func.func @silu_from_a_reciprocal_exponential(%x: tensor<n x 4 x f32>) {
  %one = prim.constant {value = 1.0} : tensor<f32>
  %e = prim.exp %x
  %r = prim.div %one, %e
  %d = prim.add %r, %one
  %y = prim.div %x, %d
  return %y
}

func.func @silu_from_the_complement(%x: tensor<n x 4 x f32>) {
  %one = prim.constant {value = 1.0} : tensor<f32>
  %n = prim.neg %x
  %s = prim.sigmoid %n
  %g = prim.sub %one, %s
  %y = prim.mul %x, %g
  return %y
}

func.func @silu_from_a_safe_softplus(%x: tensor<n x 4 x f32>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %one = prim.constant {value = 1.0} : tensor<f32>
  %n = prim.neg %x
  %ramp = prim.max %n, %zero
  %a = prim.abs %n
  %m = prim.neg %a
  %e = prim.exp %m
  %p = prim.add %e, %one
  %l = prim.log %p
  %s = prim.add %ramp, %l
  %o = prim.neg %s
  %g = prim.exp %o
  %y = prim.mul %x, %g
  return %y
}

func.func @quick_gelu_as_a_scaled_silu(%x: tensor<n x 4 x f32>) {
  %c = prim.constant {value = 1.702} : tensor<f32>
  %u = prim.mul %x, %c
  %s = nn.silu %u
  %y = prim.div %s, %c
  return %y
}

func.func @gelu_from_the_other_tail(%x: tensor<n x 4 x f32>) {
  %n = prim.neg %x
  %g = nn.gelu %n
  %y = prim.add %x, %g
  return %y
}

func.func @softmax_in_base_2(%x: tensor<n x 4 x f32>) {
  %two = prim.constant {value = 2.0} : tensor<f32>
  %e = prim.pow %two, %x
  %s = prim.reduce_sum %e {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax_of_a_quotient(%x: tensor<n x 4 x f32>) {
  %m = prim.reduce_max %x {axes = [1]}
  %a = prim.exp %x
  %b = prim.exp %m
  %e = prim.div %a, %b
  %s = prim.reduce_sum %e {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax_of_a_product(%x: tensor<n x 4 x f32>, %prior: tensor<4 x f32>) {
  %a = prim.exp %x
  %b = prim.exp %prior
  %e = prim.mul %a, %b
  %s = prim.reduce_sum %e {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax_by_magnitudes(%x: tensor<n x 4 x f32>) {
  %e = prim.exp %x
  %a = prim.abs %e
  %s = prim.reduce_sum %a {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax_of_the_shown(%x: tensor<n x 4 x f32>, %show: tensor<4 x i1>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %a = prim.exp %x
  %e = prim.select %show, %a, %zero
  %s = prim.reduce_sum %e {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax_without_the_hidden(%x: tensor<n x 4 x f32>, %hide: tensor<4 x i1>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %a = prim.exp %x
  %e = prim.select %hide, %zero, %a
  %s = prim.reduce_sum %e {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax_times_a_mask(%x: tensor<n x 4 x f32>, %show: tensor<4 x i1>) {
  %m = prim.cast %show : tensor<4 x f32>
  %a = prim.exp %x
  %e = prim.mul %a, %m
  %s = prim.reduce_sum %e {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax_from_log_sum_exp(%x: tensor<n x 4 x f32>) {
  %e = prim.exp %x
  %s = prim.reduce_sum %e {axes = [1]}
  %l = prim.log %s
  %d = prim.sub %x, %l
  %y = prim.exp %d
  return %y
}
