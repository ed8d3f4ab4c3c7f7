// RUN: --cse

func.func @main(%x: tensor<n x f32>, %y: tensor<n x f32>) {
  %a = prim.add %x, %y
  %b = prim.add %y, %x
  %c = prim.sub %x, %y
  %d = prim.sub %y, %x
  return %a, %b, %c, %d
}
