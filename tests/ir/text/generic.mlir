// RUN: --print-generic
module attributes {producer = "by hand", "" = hex"ff"} {
  func.func @main(%x: tensor<n x 4 x f32>, %é: tensor<i1> {binds = on}, %b: buffer<n x ui8>, %s: scratch)
    -> (tensor<n x 4 x f32> {tied = %x}) {
    guard n <= 8
    %c = prim.constant {value = [-inf, 1e-5, 0.5, nan]} : tensor<4 x f32>
    %i = prim.iota {size = 2 * n}
    %y = prim.if %é : tensor<n x 4 x f32> {
      %sum = prim.add %x, %c
      yield %sum
    } {
      yield %x
    }
    return %y
  }
}
