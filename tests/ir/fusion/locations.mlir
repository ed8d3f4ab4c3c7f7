// RUN: --fuse --print-locations

func.func @main(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 1.4142135} : tensor<f32>
  %c1 = prim.constant {value = 1.0} : tensor<f32>
  %c2 = prim.constant {value = 0.5} : tensor<f32>
  %u = prim.div %x, %c0
  %e = prim.erf %u
  %g = prim.add %e, %c1
  %p = prim.mul %x, %g
  %y = prim.mul %p, %c2
  %z = prim.exp %y
  return %z
}
