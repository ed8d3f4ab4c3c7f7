// RUN: --fuse

func.func @partial_by_halves(%x: tensor<n x 8 x f32>, %cos: tensor<n x 2 x f32>, %sin: tensor<n x 2 x f32>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %rest = prim.slice %x {axis = 1, start = 4, size = 4}
  %ac = prim.mul %a, %cos
  %bs = prim.mul %b, %sin
  %bc = prim.mul %b, %cos
  %as = prim.mul %a, %sin
  %first = prim.sub %ac, %bs
  %second = prim.add %bc, %as
  %y = prim.concat %first, %second, %rest {axis = 1}
  return %y
}

func.func @interleaved(%x: tensor<n x 8 x f32>, %cos: tensor<n x 8 x f32>, %sin: tensor<n x 8 x f32>) {
  %pairs = prim.reshape %x : tensor<n x 4 x 2 x f32>
  %a = prim.slice %pairs {axis = 2, start = 0, size = 1}
  %b = prim.slice %pairs {axis = 2, start = 1, size = 1}
  %n = prim.neg %b
  %turned = prim.concat %n, %a {axis = 2}
  %r = prim.reshape %turned : tensor<n x 8 x f32>
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @on_stacked_halves(%x: tensor<n x 2 x 4 x f32>, %cos: tensor<4 x f32>, %sin: tensor<n x 1 x 4 x f32>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 1}
  %b = prim.slice %x {axis = 1, start = 1, size = 1}
  %n = prim.neg %b
  %r = prim.concat %n, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @on_stacked_neighbours(%x: tensor<n x 4 x 2 x f32>, %cos: tensor<4 x 1 x f32>, %sin: tensor<4 x 1 x f32>) {
  %a = prim.slice %x {axis = 2, start = 0, size = 1}
  %b = prim.slice %x {axis = 2, start = 1, size = 1}
  %n = prim.neg %b
  %r = prim.concat %n, %a {axis = 2}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @by_matrix_columns(%x: tensor<n x 4 x 2 x f32>, %cos: tensor<4 x 1 x f32>, %sin: tensor<4 x 1 x f32>) {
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

func.func @assigned_to_slices(%x: tensor<n x 4 x f32>, %cos: tensor<2 x f32>, %sin: tensor<2 x f32>) {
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
  %j = prim.constant {value = [1, 3]} : tensor<2 x i64>
  %ta = prim.transpose %a {perm = [1, 0]}
  %tb = prim.transpose %b {perm = [1, 0]}
  %half = prim.scatter %old, %i, %ta
  %whole = prim.scatter %half, %j, %tb
  %y = prim.transpose %whole {perm = [1, 0]}
  return %y
}

func.func @products_before_the_concat(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>, %sin: tensor<n x 2 x f32>) {
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %bs = prim.mul %b, %sin
  %n = prim.neg %bs
  %as = prim.mul %a, %sin
  %q = prim.concat %n, %as {axis = 1}
  %p = prim.mul %x, %cos
  %y = prim.add %p, %q
  return %y
}

func.func @signs_times_the_table(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>, %sines: tensor<n x 4 x f32>) {
  %signs = prim.constant {value = [-1.0, -1.0, 1.0, 1.0]} : tensor<4 x f32>
  %sin = prim.mul %sines, %signs
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %r = prim.concat %b, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @signed_table_gathered(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>, %positions: tensor<n x i64>) {
  %table = prim.constant {value = [0.0, 0.0, 0.0, 0.0, -0.84, -0.01, 0.84, 0.01]} : tensor<2 x 4 x f32>
  %sin = prim.gather %table, %positions {axis = 0}
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %r = prim.concat %b, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @signed_weight_sliced(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>) {
  %table = prim.weight {file = "tables.bin", offset = 0, alternates = 1} : tensor<1 x 512 x 4 x f16>
  %rows = prim.slice %table {axis = 1, start = 0, size = n}
  %wide = prim.cast %rows : tensor<1 x n x 4 x f32>
  %sin = prim.reshape %wide : tensor<n x 4 x f32>
  %pairs = prim.reshape %x : tensor<n x 2 x 2 x f32>
  %f = prim.slice %pairs {axis = 2, start = 1, size = 2, step = -1}
  %r = prim.reshape %f : tensor<n x 4 x f32>
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @signed_frequencies(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>, %positions: tensor<1 x n x f32>) {
  %frequencies = prim.constant {value = [-1.0, 1.0, -0.01, 0.01]} : tensor<4 x 1 x f32>
  %columns = prim.matmul %frequencies, %positions
  %angles = prim.transpose %columns {perm = [1, 0]}
  %sin = prim.sin %angles
  %pairs = prim.reshape %x : tensor<n x 2 x 2 x f32>
  %f = prim.slice %pairs {axis = 2, start = 1, size = 2, step = -1}
  %r = prim.reshape %f : tensor<n x 4 x f32>
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @signs_broadcast(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>, %sines: tensor<n x 1 x 2 x f32>) {
  %signs = prim.constant {value = [-1.0, 1.0]} : tensor<2 x 1 x f32>
  %both = prim.mul %sines, %signs
  %sin = prim.reshape %both : tensor<n x 4 x f32>
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %r = prim.concat %b, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @signed_angles(%x: tensor<n x 4 x f32>, %cos: tensor<n x 4 x f32>, %half: tensor<n x 2 x f32>) {
  %n = prim.neg %half
  %angles = prim.concat %n, %half {axis = 1}
  %sin = prim.sin %angles
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %r = prim.concat %b, %a {axis = 1}
  %p = prim.mul %x, %cos
  %q = prim.mul %r, %sin
  %y = prim.add %p, %q
  return %y
}

func.func @members_of_a_signed_table(%x: tensor<n x 4 x f32>, %cos: tensor<n x 2 x f32>, %positions: tensor<n x i64>) {
  %table = prim.constant {value = [0.0, 0.0, 0.0, 0.0, -0.84, -0.01, 0.84, 0.01]} : tensor<2 x 4 x f32>
  %sin = prim.gather %table, %positions {axis = 0}
  %s0 = prim.slice %sin {axis = 1, start = 0, size = 2}
  %s1 = prim.slice %sin {axis = 1, start = 2, size = 2}
  %a = prim.slice %x {axis = 1, start = 0, size = 2}
  %b = prim.slice %x {axis = 1, start = 2, size = 2}
  %ac = prim.mul %a, %cos
  %bs = prim.mul %b, %s0
  %bc = prim.mul %b, %cos
  %as = prim.mul %a, %s1
  %first = prim.add %ac, %bs
  %second = prim.add %bc, %as
  %y = prim.concat %first, %second {axis = 1}
  return %y
}
