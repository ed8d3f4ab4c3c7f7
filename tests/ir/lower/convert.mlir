// RUN: --convert-to-loops
// A reshape, a transpose, a slice and a broadcast cost no step: they become offsets and strides.
func.func @main(%x: tensor<n x 24 x f32>, %bias: tensor<3 x f32>) {
  %heads = prim.reshape %x : tensor<n x 4 x 6 x f32>
  %by_head = prim.transpose %heads {perm = [1, 0, 2]}
  %odd = prim.slice %by_head {axis = 2, start = 1, size = 3, step = 2}
  %sum = prim.add %odd, %bias
  %y = prim.reduce_max %sum {axes = [2]}
  return %y
}
