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
