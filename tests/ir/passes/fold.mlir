// RUN: --fold-constants

// An expression over a weight stays lazy.
func.func @main(%x: tensor<3 x f32>) {
  %count = prim.iota {size = 3}
  %ramp = prim.cast %count : tensor<3 x f32>
  %squares = prim.mul %ramp, %ramp
  %w = prim.weight {file = "/w.bin", offset = 0} : tensor<3 x f32>
  %gain = prim.add %w, %squares
  %y = prim.mul %x, %gain
  return %y
}
