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
