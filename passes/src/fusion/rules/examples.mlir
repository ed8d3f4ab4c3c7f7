// The left side of each rule, in a function of the rule's name; `__` starts the name of a further one.
// The rule is applied to the last op. $A to $D stand for random sizes, and $T for a float type.

func.func @sigmoid_from_tanh(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 1.0} : tensor<$T>
  %t = prim.tanh %x
  %y = prim.sub %c0, %t
  return %y
}

func.func @sigmoid_from_exp(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 1.0} : tensor<$T>
  %e = prim.exp %x
  %d = prim.add %e, %c0
  %z = prim.div %y, %d
  return %z
}

func.func @sigmoid_from_exp__numerator(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 1.0} : tensor<$T>
  %e = prim.exp %x
  %d = prim.add %e, %c0
  %z = prim.div %e, %d
  return %z
}

func.func @sigmoid_from_softplus(%x: tensor<$A x $B x $T>) {
  %one = prim.constant {value = 1.0} : tensor<$T>
  %e = prim.exp %x
  %s = prim.add %one, %e
  %l = prim.log %s
  %n = prim.neg %l
  %y = prim.exp %n
  return %y
}

func.func @sigmoid_from_softplus__safe(%x: tensor<$A x $B x $T>) {
  %zero = prim.constant {value = 0.0} : tensor<$T>
  %a = prim.abs %x
  %m = prim.neg %a
  %e = prim.exp %m
  %l = prim.log1p %e
  %r = prim.max %x, %zero
  %s = prim.add %r, %l
  %n = prim.neg %s
  %y = prim.exp %n
  return %y
}

func.func @sigmoid_complement(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 1.0} : tensor<$T>
  %s = prim.sigmoid %x
  %y = prim.sub %c0, %s
  return %y
}

func.func @exp_from_power(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 2.0} : tensor<$T>
  %y = prim.pow %c0, %x
  return %y
}

func.func @mean_from_sum(%x: tensor<$A x $B x $T>) {
  %n = prim.dim {values = [$B]} : tensor<i64>
  %count = prim.cast %n : tensor<$T>
  %s = prim.reduce_sum %x {axes = [1]}
  %m = prim.div %s, %count
  return %m
}

func.func @product_sum__as_a_matmul(%x: tensor<$A x 1 x $C x $D x $T>, %y: tensor<$A x $B x $C x 1 x $T>) {
  %p = prim.mul %x, %y
  %s = prim.reduce_sum %p {axes = [2]}
  return %s
}

func.func @common_factor(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %e = prim.erf %y
  %p = prim.mul %x, %e
  %z = prim.add %x, %p
  return %z
}

func.func @common_factor__mean(%x: tensor<$A x $B x $T>, %w: tensor<$B x $T>) {
  %m = prim.reduce_mean %x {axes = [1]}
  %a = prim.mul %x, %w
  %b = prim.mul %w, %m
  %z = prim.sub %a, %b
  return %z
}

func.func @layout_round_trip(%x: tensor<$A x 1 x $T>) {
  %c0 = prim.constant {value = 1.0} : tensor<$T>
  %r = prim.reshape %x : tensor<$A x $T>
  %e = prim.exp %r
  %s = prim.add %e, %c0
  %y = prim.reshape %s : tensor<$A x 1 x $T>
  return %y
}

func.func @layout_round_trip__transpose(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %a = prim.transpose %x {perm = [1, 0]}
  %b = prim.transpose %y {perm = [1, 0]}
  %p = prim.mul %a, %b
  %z = prim.transpose %p {perm = [1, 0]}
  return %z
}

func.func @layout_round_trip__reduction(%x: tensor<$A x $B x $C x $T>) {
  %a = prim.transpose %x {perm = [1, 2, 0]}
  %s = prim.reduce_max %a {axes = [0]}
  %z = prim.transpose %s {perm = [2, 0, 1]}
  return %z
}

func.func @narrow(%x: tensor<$A x $B x f16>) {
  %wide = prim.cast %x : tensor<$A x $B x f32>
  %n = nn.rms_norm %wide {axes = [1], epsilon = 0.01}
  %y = prim.cast %n : tensor<$A x $B x f16>
  return %y
}

func.func @epsilon_under_root(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 1e-6} : tensor<$T>
  %r = prim.sqrt %x
  %y = prim.add %r, %c0
  return %y
}

func.func @gelu(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 0.7071067811865476} : tensor<$T>
  %c1 = prim.constant {value = 1.0} : tensor<$T>
  %c2 = prim.constant {value = 0.5} : tensor<$T>
  %u = prim.mul %x, %c0
  %e = prim.erf %u
  %g = prim.add %e, %c1
  %h = prim.mul %x, %c2
  %y = prim.mul %h, %g
  return %y
}

func.func @sigmoid_gate__gelu_tanh(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 3.0} : tensor<$T>
  %c1 = prim.constant {value = 0.044715} : tensor<$T>
  %c2 = prim.constant {value = 1.5957691216057308} : tensor<$T>
  %cube = prim.pow %x, %c0
  %small = prim.mul %cube, %c1
  %p = prim.add %x, %small
  %u = prim.mul %p, %c2
  %g = prim.sigmoid %u
  %y = prim.mul %x, %g
  return %y
}

func.func @sigmoid_gate__quick_gelu(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 1.702} : tensor<$T>
  %u = prim.mul %x, %c0
  %g = prim.sigmoid %u
  %y = prim.mul %g, %x
  return %y
}

func.func @sigmoid_gate(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %g = prim.sigmoid %x
  %p = prim.mul %x, %y
  %z = prim.mul %p, %g
  return %z
}

func.func @quick_gelu_from_silu(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 1.702} : tensor<$T>
  %u = prim.mul %x, %c0
  %s = nn.silu %u
  %y = prim.div %s, %c0
  return %y
}

func.func @activation_reflection(%x: tensor<$A x $B x $T>) {
  %g = nn.gelu %x
  %y = prim.sub %x, %g
  return %y
}

func.func @gated_unit(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %s = nn.silu %x
  %z = prim.mul %y, %s
  return %z
}

func.func @gated_unit__geglu(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 3.0} : tensor<$T>
  %s = nn.gelu_tanh %x
  %h = prim.mul %s, %c0
  %z = prim.mul %h, %y
  return %z
}

func.func @centre(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = $B} : tensor<$T>
  %s = prim.reduce_sum %x {axes = [1]}
  %n = prim.mul %x, %c0
  %y = prim.sub %s, %n
  return %y
}

func.func @variance_from_moments(%x: tensor<$A x $B x $T>) {
  %m = prim.reduce_mean %x {axes = [1]}
  %square = prim.mul %x, %x
  %second = prim.reduce_mean %square {axes = [1]}
  %first = prim.mul %m, %m
  %y = prim.sub %second, %first
  return %y
}

func.func @idle_guard__variance(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 0.0} : tensor<$T>
  %square = prim.mul %x, %x
  %m = prim.reduce_mean %square {axes = [1]}
  %y = prim.max %m, %c0
  return %y
}

func.func @mean_of_padded_squares(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 0.01} : tensor<$T>
  %square = prim.mul %x, %x
  %padded = prim.add %square, %c0
  %m = prim.reduce_mean %padded {axes = [1]}
  return %m
}

func.func @rms_norm(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 0.01} : tensor<$T>
  %square = prim.mul %x, %x
  %m = prim.reduce_mean %square {axes = [0]}
  %padded = prim.add %m, %c0
  %r = prim.sqrt %padded
  %y = prim.div %x, %r
  return %y
}

func.func @rms_norm__of_a_multiple(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 0.5} : tensor<$T>
  %c1 = prim.constant {value = 0.01} : tensor<$T>
  %c2 = prim.constant {value = -0.5} : tensor<$T>
  %h = prim.mul %x, %c0
  %square = prim.mul %h, %h
  %m = prim.reduce_mean %square {axes = [1]}
  %padded = prim.add %m, %c1
  %r = prim.pow %padded, %c2
  %y = prim.mul %r, %x
  return %y
}

func.func @layer_norm(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 2.0} : tensor<$T>
  %m = prim.reduce_mean %x {axes = [1]}
  %d = prim.sub %m, %x
  %h = prim.mul %d, %c0
  %y = nn.rms_norm %h {axes = [1], epsilon = 0.01}
  return %y
}

func.func @norm_weight(%x: tensor<$A x $B x $T>, %w: tensor<$B x $T>) {
  %n = nn.layer_norm %x {axes = [1], epsilon = 0.01}
  %y = prim.mul %w, %n
  return %y
}

func.func @norm_unit_offset(%x: tensor<$A x $B x $T>, %w: tensor<$B x $T>) {
  %n = nn.rms_norm %x {axes = [1], epsilon = 0.01}
  %weighted = nn.rms_norm %x, %w {axes = [1], epsilon = 0.01}
  %y = prim.add %n, %weighted
  return %y
}

func.func @norm_bias(%x: tensor<$A x $B x $T>, %w: tensor<$B x $T>) {
  %n = nn.layer_norm %x {axes = [1], epsilon = 0.01}
  %y = prim.sub %n, %w
  return %y
}

func.func @exp_times_mask(%x: tensor<$A x $B x $T>, %show: tensor<$B x i1>) {
  %m = prim.cast %show : tensor<$B x $T>
  %e = prim.exp %x
  %y = prim.mul %e, %m
  return %y
}

func.func @softmax(%x: tensor<$A x $B x $T>) {
  %e = prim.exp %x
  %s = prim.reduce_sum %e {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax__two_axes(%x: tensor<$A x $B x $T>) {
  %e = prim.exp %x
  %s = prim.reduce_mean %e {axes = [0, 1]}
  %y = prim.div %e, %s
  return %y
}

func.func @softmax_from_log_sum_exp(%x: tensor<$A x $B x $T>) {
  %e = prim.exp %x
  %s = prim.reduce_sum %e {axes = [1]}
  %l = prim.log %s
  %d = prim.sub %x, %l
  %y = prim.exp %d
  return %y
}

func.func @softmax_deferred(%x: tensor<$A x $B x $T>, %v: tensor<$B x $C x $T>) {
  %e = prim.exp %x
  %s = prim.reduce_sum %e {axes = [1]}
  %p = prim.matmul %e, %v
  %y = prim.div %p, %s
  return %y
}

func.func @softmax_shift(%x: tensor<$A x $B x $T>) {
  %c0 = prim.constant {value = 0.5} : tensor<$T>
  %m = prim.reduce_max %x {axes = [1]}
  %d = prim.sub %x, %m
  %h = prim.mul %d, %c0
  %y = nn.softmax %h {axis = 1}
  return %y
}

func.func @attention(%q: tensor<$A x $B x $C x $T>, %k: tensor<$A x $D x $C x $T>, %v: tensor<$A x $D x 3 x $T>, %bias: tensor<$B x $D x $T>) {
  %c0 = prim.constant {value = 3.0} : tensor<$T>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %h = prim.div %s, %c0
  %b = prim.add %h, %bias
  %p = nn.softmax %b {axis = 2}
  %y = prim.matmul %p, %v
  return %y
}

func.func @attention__fill(%q: tensor<$A x $B x $C x $T>, %k: tensor<$A x $D x $C x $T>, %v: tensor<$A x $D x 3 x $T>, %bias: tensor<$D x $T>, %hide: tensor<$B x $D x i1>) {
  %c0 = prim.constant {value = -1e4} : tensor<$T>
  %c1 = prim.constant {value = 0.5} : tensor<$T>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %b = prim.sub %s, %bias
  %m = prim.select %hide, %c0, %b
  %h = prim.mul %m, %c1
  %p = nn.softmax %h {axis = 2}
  %y = prim.matmul %p, %v
  return %y
}

func.func @attention__nan_guard(%q: tensor<$A x $B x $C x $T>, %k: tensor<$A x $D x $C x $T>, %v: tensor<$A x $D x 3 x $T>, %show: tensor<$B x $D x i1>) {
  %c0 = prim.constant {value = -inf} : tensor<$T>
  %c1 = prim.constant {value = 0.0} : tensor<$T>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %m = prim.select %show, %s, %c0
  %p = nn.softmax %m {axis = 2}
  %nan = prim.is_nan %p
  %z = prim.select %nan, %c1, %p
  %y = prim.matmul %z, %v
  return %y
}

func.func @attention__zeroed_again(%q: tensor<$A x $B x $C x $T>, %k: tensor<$A x $D x $C x $T>, %v: tensor<$A x $D x 3 x $T>, %hide: tensor<$B x $D x i1>) {
  %c0 = prim.constant {value = -3e38} : tensor<$T>
  %c1 = prim.constant {value = 0.0} : tensor<$T>
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %m = prim.select %hide, %c0, %s
  %p = nn.softmax %m {axis = 2}
  %z = prim.select %hide, %c1, %p
  %y = prim.matmul %z, %v
  return %y
}

func.func @attention__transposed(%q: tensor<$A x $B x $C x $T>, %k: tensor<$A x $D x $C x $T>, %v: tensor<$A x $D x 3 x $T>) {
  %queries = prim.transpose %q {perm = [0, 2, 1]}
  %values = prim.transpose %v {perm = [0, 2, 1]}
  %s = prim.matmul %k, %queries
  %p = nn.softmax %s {axis = 1}
  %y = prim.matmul %values, %p
  return %y
}

func.func @attention_scale(%q: tensor<$A x $B x $C x $T>, %k: tensor<$A x $D x $C x $T>, %v: tensor<$A x $D x 3 x $T>) {
  %c0 = prim.constant {value = 0.5} : tensor<$T>
  %c1 = prim.constant {value = -3.0} : tensor<$T>
  %a = prim.mul %q, %c0
  %b = prim.div %k, %c1
  %y = nn.attention %a, %b, %v {scale = 2.0}
  return %y
}

func.func @attention_batch(%q: tensor<2 x 3 x $B x $C x $T>, %k: tensor<6 x $D x $C x $T>, %v: tensor<6 x $D x 3 x $T>, %bias: tensor<2 x 1 x 1 x $D x $T>) {
  %a = prim.reshape %q : tensor<6 x $B x $C x $T>
  %spread = prim.broadcast %bias : tensor<2 x 3 x 1 x $D x $T>
  %b = prim.reshape %spread : tensor<6 x 1 x $D x $T>
  %y = nn.attention %a, %k, %v, %b {scale = 1.0}
  return %y
}

func.func @attention_grouped_heads(%q: tensor<6 x $B x $C x $T>, %k: tensor<2 x 1 x $D x $C x $T>) {
  %spread = prim.broadcast %k : tensor<2 x 3 x $D x $C x $T>
  %r = prim.reshape %spread : tensor<6 x $D x $C x $T>
  %y = nn.attention %q, %r, %r {scale = 1.0}
  return %y
}

func.func @attention_causal(%q: tensor<$A x $B x $C x $T>, %k: tensor<$A x $D x $C x $T>, %v: tensor<$A x $D x 3 x $T>) {
  %c0 = prim.constant {value = -3e38} : tensor<$T>
  %c1 = prim.constant {value = 0.0} : tensor<$T>
  %column = prim.iota {size = $D}
  %rows = prim.iota {size = $B}
  %row = prim.reshape %rows : tensor<$B x 1 x i64>
  %later = prim.lt %row, %column
  %mask = prim.select %later, %c0, %c1
  %y = nn.attention %q, %k, %v, %mask {scale = 1.0}
  return %y
}

func.func @attention_causal__and_padding(%q: tensor<$A x $B x $C x $T>, %k: tensor<$A x $D x $C x $T>, %v: tensor<$A x $D x 3 x $T>, %real: tensor<$D x i1>) {
  %c0 = prim.constant {value = 0.0} : tensor<$T>
  %c1 = prim.constant {value = -inf} : tensor<$T>
  %column = prim.iota {size = $D}
  %rows = prim.iota {size = $B}
  %row = prim.reshape %rows : tensor<$B x 1 x i64>
  %earlier = prim.le %column, %row
  %show = prim.and %real, %earlier
  %mask = prim.select %show, %c0, %c1
  %y = nn.attention %q, %k, %v, %mask, %show {scale = 1.0}
  return %y
}

func.func @concat_of_products(%x: tensor<$A x 4 x $T>, %s: tensor<2 x $T>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %p = prim.mul %b, %s
  %n = prim.neg %p
  %q = prim.mul %s, %a
  %y = prim.concat %n, %q {axis = 1}
  return %y
}

func.func @rope__reversed(%x: tensor<$A x 4 x $T>, %cos: tensor<4 x $T>, %sin: tensor<$A x 4 x $T>) {
  %pairs = prim.reshape %x : tensor<$A x 2 x 2 x $T>
  %f = prim.slice %pairs {axis = 2, start = 1, size = 2, step = -1}
  %signs = prim.constant {value = [1.0, -1.0]} : tensor<2 x $T>
  %g = prim.mul %f, %signs
  %r = prim.reshape %g : tensor<$A x 4 x $T>
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @rope(%x: tensor<$A x 4 x $T>, %cos: tensor<4 x $T>, %sin: tensor<$A x 4 x $T>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %n = prim.neg %b
  %r = prim.concat %n, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @rope__one_pair(%x: tensor<$A x 2 x $T>, %cos: tensor<2 x $T>, %sin: tensor<$A x 2 x $T>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 1}
  %b = prim.slice %x {axis = 1, start = 1, size = 1}
  %n = prim.neg %b
  %r = prim.concat %n, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @rope__signed_table(%x: tensor<$A x 4 x $T>, %cos: tensor<4 x $T>, %sin: tensor<$A x 4 x $T>) {
  %order = prim.constant {value = [1, 0, 3, 2]} : tensor<4 x i64>
  %signs = prim.constant {value = [-1.0, 1.0, -1.0, 1.0]} : tensor<4 x $T>
  %g = prim.gather %x, %order {axis = 1}
  %r = prim.mul %g, %signs
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @rope__matrix(%x: tensor<$A x 4 x $T>, %cos: tensor<4 x $T>, %sin: tensor<$A x 4 x $T>) {
  %turn = prim.constant {value = [0, 0, 1, 0, 0, 0, 0, 1, -1, 0, 0, 0, 0, -1, 0, 0]} : tensor<4 x 4 x $T>
  %r = prim.matmul %x, %turn
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @rope_by_members(%x: tensor<$A x 4 x $T>, %cos: tensor<2 x $T>, %sin: tensor<$A x 2 x $T>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %ac = prim.mul %a, %cos
  %as = prim.mul %a, %sin
  %bc = prim.mul %b, %cos
  %bs = prim.mul %b, %sin
  %first = prim.add %ac, %bs
  %second = prim.sub %bc, %as
  %y = prim.concat %first, %second {axis = 1}
  return %y
}

func.func @rope_by_members__neighbours(%x: tensor<$A x $B x 2 x $T>, %cos: tensor<$B x 1 x $T>, %sin: tensor<$B x 1 x $T>) {
  %a = prim.slice %x {axis = 2, start = 0, size = 1}
  %b = prim.slice %x {axis = 2, start = 1, size = 1}
  %ac = prim.mul %a, %cos
  %as = prim.mul %a, %sin
  %bc = prim.mul %b, %cos
  %bs = prim.mul %b, %sin
  %first = prim.sub %ac, %bs
  %second = prim.add %as, %bc
  %y = prim.concat %first, %second {axis = 2}
  return %y
}

func.func @rope_partial(%x: tensor<$A x 7 x $T>, %cos: tensor<4 x $T>, %sin: tensor<$A x 4 x $T>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 4}
  %b = prim.slice %x {axis = 1, start = 4, size = 3}
  %r = nn.rope %a, %cos, %sin
  %y = prim.concat %r, %b {axis = 1}
  return %y
}

func.func @sum_from_matmul(%x: tensor<$A x $B x $T>) {
  %c = prim.constant {value = 0.3} : tensor<$B x $C x $T>
  %y = prim.matmul %x, %c
  return %y
}

func.func @sum_from_matmul__left(%x: tensor<$A x $B x $T>) {
  %c = prim.constant {value = -2.0} : tensor<$C x 1 x $A x $T>
  %y = prim.matmul %c, %x
  return %y
}

func.func @squares_from_matmul(%x: tensor<$A x 1 x $B x $T>) {
  %t = prim.reshape %x : tensor<$A x $B x 1 x $T>
  %y = prim.matmul %x, %t
  return %y
}

func.func @layout_round_trip__rows(%x: tensor<$A x 2 x 3 x $T>) {
  %t = prim.reshape %x : tensor<2 x $A x 3 x $T>
  %s = prim.reduce_sum %t {axes = [2]}
  %y = prim.reshape %s : tensor<$A x 2 x 1 x $T>
  return %y
}

func.func @variance_from_covariance(%x: tensor<$A x $B x $T>) {
  %m = prim.reduce_mean %x {axes = [1]}
  %c = prim.sub %m, %x
  %p = prim.mul %c, %x
  %y = prim.reduce_sum %p {axes = [1]}
  return %y
}

func.func @rms_norm__length(%x: tensor<$A x 3 x $T>) {
  %w = prim.constant {value = [0.5, -2.0, 3.0]} : tensor<3 x $T>
  %c = prim.constant {value = 0.25} : tensor<$T>
  %s = prim.mul %x, %x
  %t = prim.reduce_sum %s {axes = [1]}
  %p = prim.add %t, %c
  %r = prim.sqrt %p
  %u = prim.div %x, %r
  %y = prim.mul %u, %w
  return %y
}

func.func @norm_weight__idle(%x: tensor<$A x $B x $T>, %w: tensor<$B x $T>) {
  %ones = prim.constant {value = 1.0} : tensor<$B x $T>
  %zeros = prim.constant {value = 0.0} : tensor<$B x $T>
  %n = nn.layer_norm %x, %ones, %zeros {axes = [1], epsilon = 1e-5}
  %y = prim.mul %n, %w
  return %y
}

func.func @softmax__floor(%x: tensor<$A x $B x $T>) {
  %c = prim.constant {value = 1.0} : tensor<$T>
  %m = prim.reduce_max %x {axes = [1]}
  %d = prim.sub %x, %m
  %e = prim.exp %d
  %s = prim.reduce_sum %e {axes = [1]}
  %g = prim.max %s, %c
  %y = prim.div %e, %g
  return %y
}

func.func @softmax__padded(%x: tensor<$A x $B x $T>) {
  %c = prim.constant {value = 1e-20} : tensor<$T>
  %m = prim.reduce_max %x {axes = [1]}
  %d = prim.sub %x, %m
  %e = prim.exp %d
  %s = prim.reduce_sum %e {axes = [1]}
  %g = prim.add %s, %c
  %y = prim.div %e, %g
  return %y
}

func.func @idle_guard(%x: tensor<$A x $B x $T>) {
  %c = prim.constant {value = 0.0} : tensor<$T>
  %p = nn.softmax %x {axis = 1}
  %y = prim.max %p, %c
  return %y
}

func.func @idle_guard__above(%x: tensor<$A x $B x $T>) {
  %c = prim.constant {value = 1.0} : tensor<$T>
  %p = nn.softmax %x {axis = 1}
  %y = prim.min %c, %p
  return %y
}

func.func @idle_guard__infinity(%x: tensor<$A x $B x $T>) {
  %c = prim.constant {value = inf} : tensor<$T>
  %p = nn.softmax %x {axis = 1}
  %a = prim.abs %p
  %is = prim.eq %a, %c
  %y = prim.select %is, %x, %p
  return %y
}

func.func @concat_from_scatters(%old: tensor<4 x $A x $T>, %a: tensor<$A x 2 x $T>, %b: tensor<$A x 2 x $T>) {
  %i = prim.constant {value = [0, 2]} : tensor<2 x i64>
  %j = prim.constant {value = [1, 3]} : tensor<2 x i64>
  %ta = prim.transpose %a {perm = [1, 0]}
  %tb = prim.transpose %b {perm = [1, 0]}
  %half = prim.scatter %old, %i, %ta
  %whole = prim.scatter %half, %j, %tb
  %y = prim.transpose %whole {perm = [1, 0]}
  return %y
}

func.func @concat_from_scatters__halves(%old: tensor<4 x $A x $T>, %a: tensor<$A x 2 x $T>, %b: tensor<$A x 2 x $T>) {
  %i = prim.constant {value = [2, 3]} : tensor<2 x i64>
  %j = prim.constant {value = [0, 1]} : tensor<2 x i64>
  %ta = prim.transpose %a {perm = [1, 0]}
  %tb = prim.transpose %b {perm = [1, 0]}
  %half = prim.scatter %old, %i, %ta
  %whole = prim.scatter %half, %j, %tb
  %y = prim.transpose %whole {perm = [1, 0]}
  return %y
}

func.func @rope__stacked_halves(%x: tensor<$A x 2 x $B x $T>, %cos: tensor<$B x $T>, %sin: tensor<$A x 1 x $B x $T>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 1}
  %b = prim.slice %x {axis = 1, start = 1, size = 1}
  %n = prim.neg %b
  %r = prim.concat %n, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @rope__stacked_neighbours(%x: tensor<$A x $B x 2 x $T>, %cos: tensor<$B x 1 x $T>, %sin: tensor<$B x 1 x $T>) {
  %a = prim.slice %x {axis = 2, start = 0, size = 1}
  %b = prim.slice %x {axis = 2, start = 1, size = 1}
  %n = prim.neg %b
  %r = prim.concat %n, %a {axis = 2}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @rope_by_columns(%x: tensor<$A x $B x 2 x $T>, %cos: tensor<$B x 1 x $T>, %sin: tensor<$B x 1 x $T>) {
  %minus = prim.neg %sin
  %right = prim.concat %minus, %cos {axis = 1}
  %left = prim.concat %cos, %sin {axis = 1}
  %a = prim.slice %x {axis = 2, start = 0, size = 1}
  %b = prim.slice %x {axis = 2, start = 1, size = 1}
  %p = prim.mul %left, %a
  %q = prim.mul %right, %b
  %y = prim.add %p, %q
  return %y
}

func.func @exp_product(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %a = prim.exp %x
  %b = prim.exp %y
  %z = prim.mul %a, %b
  return %z
}

func.func @exp_product__quotient(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %a = prim.exp %x
  %b = prim.exp %y
  %z = prim.div %a, %b
  return %z
}

func.func @exp_product__reciprocal(%x: tensor<$A x $B x $T>) {
  %one = prim.constant {value = 1.0} : tensor<$T>
  %a = prim.exp %x
  %z = prim.div %one, %a
  return %z
}

func.func @exp_of_log(%x: tensor<$A x $B x $T>) {
  %c = prim.constant {value = -0.5} : tensor<$T>
  %l = prim.log %x
  %h = prim.mul %l, %c
  %y = prim.exp %h
  return %y
}

func.func @exp_of_log__whole(%x: tensor<$A x $B x $T>) {
  %s = prim.sigmoid %x
  %l = prim.log %s
  %y = prim.exp %l
  return %y
}

func.func @exp_times_mask__shown(%x: tensor<$A x $B x $T>, %show: tensor<$B x i1>) {
  %zero = prim.constant {value = 0.0} : tensor<$T>
  %e = prim.exp %x
  %y = prim.select %show, %e, %zero
  return %y
}

func.func @exp_times_mask__hidden(%x: tensor<$A x $B x $T>, %hide: tensor<$B x i1>) {
  %zero = prim.constant {value = 0.0} : tensor<$T>
  %e = prim.exp %x
  %y = prim.select %hide, %zero, %e
  return %y
}

func.func @tanh_from_exp(%x: tensor<$A x $B x $T>) {
  %one = prim.constant {value = 1.0} : tensor<$T>
  %e = prim.exp %x
  %a = prim.sub %one, %e
  %b = prim.add %e, %one
  %y = prim.div %a, %b
  return %y
}

func.func @tanh_from_exp__opposites(%x: tensor<$A x $B x $T>) {
  %n = prim.neg %x
  %e = prim.exp %x
  %f = prim.exp %n
  %a = prim.sub %e, %f
  %b = prim.add %f, %e
  %y = prim.div %a, %b
  return %y
}

func.func @tanh_from_exp__two(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %e = prim.exp %x
  %f = prim.exp %y
  %a = prim.sub %e, %f
  %b = prim.add %f, %e
  %z = prim.div %a, %b
  return %z
}

func.func @idle_guard__magnitude(%x: tensor<$A x $B x $T>, %y: tensor<$A x $B x $T>) {
  %e = prim.exp %x
  %s = prim.mul %y, %y
  %t = prim.add %e, %s
  %z = prim.abs %t
  return %z
}

func.func @narrow__from_f64(%x: tensor<$A x $B x f16>) {
  %wide = prim.cast %x : tensor<$A x $B x f64>
  %n = nn.rms_norm %wide {axes = [1], epsilon = 0.01}
  %y = prim.cast %n : tensor<$A x $B x f16>
  return %y
}

func.func @layout_round_trip__leading_ones(%x: tensor<1 x $A x 1 x $T>) {
  %r = prim.reshape %x : tensor<$A x $T>
  %e = prim.exp %r
  %y = prim.reshape %e : tensor<$A x 1 x $T>
  return %y
}

func.func @attention_late_mask(%x: tensor<$A x $B x $T>, %v: tensor<$B x $C x $T>, %show: tensor<$A x $B x i1>) {
  %fill = prim.constant {value = -1e9} : tensor<$T>
  %m = prim.cast %show : tensor<$A x $B x $T>
  %s = prim.select %show, %x, %fill
  %p = nn.softmax %s {axis = 1}
  %w = prim.mul %p, %m
  %y = prim.matmul %w, %v
  return %y
}

func.func @attention_late_mask__normalised(%x: tensor<$A x $B x $T>, %v: tensor<$B x $C x $T>, %show: tensor<$A x $B x i1>) {
  %tiny = prim.constant {value = 1e-13} : tensor<$T>
  %m = prim.cast %show : tensor<$A x $B x $T>
  %p = nn.softmax %x {axis = 1}
  %u = prim.mul %p, %m
  %s = prim.reduce_sum %u {axes = [1]}
  %t = prim.add %s, %tiny
  %w = prim.div %u, %t
  %y = prim.matmul %w, %v
  return %y
}

func.func @rope_by_members__signed_table(%x: tensor<$A x 4 x $T>, %cos: tensor<2 x $T>, %s: tensor<$A x 2 x $T>) {
  %n = prim.neg %s
  %joined = prim.concat %n, %s {axis = 1}
  %sin = prim.sin %joined
  %s0 = prim.slice %sin {axis = 1, start = 0, size = 2}
  %s1 = prim.slice %sin {axis = 1, start = 2, size = 2}
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %ac = prim.mul %a, %cos
  %as = prim.mul %a, %s1
  %bc = prim.mul %b, %cos
  %bs = prim.mul %b, %s0
  %first = prim.add %ac, %bs
  %second = prim.add %bc, %as
  %y = prim.concat %first, %second {axis = 1}
  return %y
}

func.func @einsum_to_matmul(%x: tensor<$A x $B x $T>, %y: tensor<$C x $B x $T>, %z: tensor<$C x $D x $T>) {
  %e = prim.einsum %x, %y, %z {equation = "ab,cb,cd->da"}
  return %e
}

func.func @product_order(%x: tensor<$A x 6 x 2 x $T>, %y: tensor<2 x 7 x $T>, %z: tensor<7 x 1 x $T>, %bias: tensor<7 x $T>) {
  %p = prim.matmul %x, %y
  %h = prim.add %p, %bias
  %r = prim.matmul %h, %z
  return %r
}

func.func @product_sum(%x: tensor<$A x 6 x $B x $T>, %w: tensor<$B x $C x $T>, %scale: tensor<$C x $T>) {
  %p = prim.matmul %x, %w
  %h = prim.mul %p, %scale
  %r = prim.reduce_mean %h {axes = [1]}
  return %r
}

func.func @product_slice(%x: tensor<$A x 6 x $B x $T>, %w: tensor<$B x $C x $T>, %y: tensor<6 x $C x $T>) {
  %p = prim.matmul %x, %w
  %h = prim.sub %p, %y
  %r = prim.slice %h {axis = 1, start = 1, size = 2, step = 3}
  return %r
}

func.func @product_factor(%x: tensor<64 x 8 x $T>, %a: tensor<8 x $C x $T>, %b: tensor<8 x $C x $T>) {
  %p = prim.matmul %x, %a
  %q = prim.matmul %x, %b
  %r = prim.sub %p, %q
  return %r
}

func.func @int_conv(%x: tensor<$A x 5 x 32 x ui8>) {
  %w = prim.constant {value = -77} : tensor<64 x 2 x i8>
  %zero = prim.constant {value = 2} : tensor<ui8>
  %s = prim.constant {value = 0.03} : tensor<f32>
  %t = prim.constant {value = [0.5, 0.01]} : tensor<2 x f32>
  %image = quant.dequantize %x, %s, %zero
  %filters = quant.dequantize %w, %t
  %y = nn.conv %image, %filters {taps = [2], steps = [1], dilations = [1], before = [1], after = [0]}
  return %y
}

func.func @int_matmul(%a: tensor<$A x 3 x ui8>) {
  %b = prim.constant {value = [-128, 127, 3, -4, 0, 77]} : tensor<3 x 2 x i8>
  %zero = prim.constant {value = 2} : tensor<ui8>
  %s = prim.constant {value = 0.03} : tensor<f32>
  %t = prim.constant {value = [0.5, 0.01]} : tensor<2 x f32>
  %left = quant.dequantize %a, %s, %zero
  %right = quant.dequantize %b, %t
  %y = prim.matmul %left, %right
  return %y
}

func.func @weight_matmul(%x: tensor<$A x 3 x f32>) {
  %w = prim.constant {value = [0, 255, 3, 4, 128, 77]} : tensor<3 x 2 x ui8>
  %zero = prim.constant {value = [128, 7]} : tensor<2 x ui8>
  %t = prim.constant {value = [0.5, 0.01]} : tensor<2 x f32>
  %right = quant.dequantize %w, %t, %zero
  %y = prim.matmul %x, %right
  return %y
}

func.func @block_matmul(%x: tensor<$A x 32 x f32>) {
  %w = prim.constant {value = [0, 44, 1, 35, 69, 103, 137, 171, 205, 239, 16, 50, 84, 118, 152, 186, 220, 254]} : tensor<1 x 18 x ui8>
  %rows = quant.decode %w {format = "q4_0"}
  %right = prim.transpose %rows {perm = [1, 0]}
  %y = prim.matmul %x, %right
  return %y
}

func.func @attention__capped_with_a_sink(%q: tensor<$A x $B x $T>, %keys: tensor<$B x 4 x $T>, %v: tensor<4 x $D x $T>, %sink: tensor<$A x 1 x $T>) {
  %cap = prim.constant {value = 3.0} : tensor<$T>
  %products = prim.matmul %q, %keys
  %scaled = prim.div %products, %cap
  %bounded = prim.tanh %scaled
  %scores = prim.mul %bounded, %cap
  %all = prim.concat %sink, %scores {axis = 1}
  %softmax = nn.softmax %all {axis = 1}
  %weights = prim.slice %softmax {axis = 1, start = 1, size = 4}
  %y = prim.matmul %weights, %v
  return %y
}

func.func @attention_sum(%a: tensor<$A x $B x $T>, %b: tensor<$A x $B x $T>, %v: tensor<$B x $C x $T>) {
  %first = nn.softmax %a {axis = 1}
  %second = nn.softmax %b {axis = 1}
  %weights = prim.sub %first, %second
  %y = prim.matmul %weights, %v
  return %y
}

func.func @pointwise_attention(%q: tensor<$A x $B x $T>, %keys: tensor<$B x $A x $T>, %v: tensor<$A x $C x $T>, %bias: tensor<$A x $T>) {
  %products = prim.matmul %q, %keys
  %scores = prim.add %products, %bias
  %gate = prim.sigmoid %products
  %weights = prim.mul %scores, %gate
  %y = prim.matmul %weights, %v
  return %y
}

func.func @pointwise_total(%q: tensor<$A x $B x $T>, %keys: tensor<$B x $A x $T>) {
  %products = prim.matmul %q, %keys
  %weights = prim.abs %products
  %y = prim.reduce_sum %weights {axes = [1]}
  return %y
}
