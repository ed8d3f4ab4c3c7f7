// RUN: --fuse

// Each branch fuses by itself, with the constants around it. Nothing fuses across the `if`.
func.func @branches(%x: tensor<n x f32>, %c: tensor<i1>) {
  %slope = prim.constant {value = 1.702} : tensor<f32>
  %gate = prim.sigmoid %x
  %silu = prim.mul %x, %gate
  %y = prim.if %c : tensor<n x f32> {
    %u = prim.mul %silu, %slope
    %s = prim.sigmoid %u
    %quick = prim.mul %silu, %s
    yield %quick
  } {
    yield %silu
  }
  %z = prim.mul %y, %gate
  return %z
}
