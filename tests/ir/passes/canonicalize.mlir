// RUN: --canonicalize

func.func @layout_chains(%x: tensor<n x 4 x 6 x f32>) {
  %a = prim.reshape %x : tensor<n x 24 x f32>
  %b = prim.reshape %a : tensor<n x 6 x 4 x f32>
  %c = prim.transpose %b {perm = [0, 2, 1]}
  %d = prim.transpose %c {perm = [0, 2, 1]}
  %e = prim.slice %d {axis = 1, start = 1, size = 4}
  %f = prim.slice %e {axis = 1, start = 0, size = 2, step = 2}
  return %f
}

// Adding 0 turns -0 into 0, so it stays. Multiplying by 1 goes.
func.func @identities(%x: tensor<n x f32>, %c: tensor<n x i1>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %one = prim.constant {value = 1.0} : tensor<f32>
  %true = prim.constant {value = true} : tensor<i1>
  %false = prim.constant {value = false} : tensor<i1>
  %a = prim.mul %x, %one
  %b = prim.add %a, %zero
  %same = prim.select %c, %true, %false
  %not = prim.not %same
  %y = prim.select %not, %x, %b
  return %y
}

// Only a cast that loses nothing can be skipped.
func.func @casts(%x: tensor<n x f16>, %y: tensor<n x f32>) {
  %wide = prim.cast %x : tensor<n x f32>
  %a = prim.cast %wide : tensor<n x f16>
  %narrow = prim.cast %y : tensor<n x f16>
  %b = prim.cast %narrow : tensor<n x f32>
  return %a, %b
}

func.func @regular_gather(%x: tensor<2 x n x f32>) {
  %indices = prim.constant {value = [0, 0, 1, 1]} : tensor<4 x i64>
  %y = prim.gather %x, %indices {axis = 0}
  return %y
}
