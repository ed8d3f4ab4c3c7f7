// RUN: --dce

func.func @main(%x: tensor<n x f32>) {
  %a = prim.exp %x
  %unused = prim.neg %a
  %y = prim.tanh %x
  return %y
}
