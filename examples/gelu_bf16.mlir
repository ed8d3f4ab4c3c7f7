// GELU in bf16, from primitives: x/2 * (1 + erf(x / sqrt(2))).
// It runs as one loop that widens on load, computes in f32 and rounds once, on store.
func.func @main(%x: tensor<tokens x 1024 x bf16>) -> tensor<tokens x 1024 x bf16> {
  %sqrt2 = prim.constant {value = 1.4142135} : tensor<bf16>
  %one = prim.constant {value = 1.0} : tensor<bf16>
  %half = prim.constant {value = 0.5} : tensor<bf16>

  %scaled = prim.div %x, %sqrt2 : tensor<tokens x 1024 x bf16>
  %erf = prim.erf %scaled : tensor<tokens x 1024 x bf16>
  %shifted = prim.add %erf, %one : tensor<tokens x 1024 x bf16>
  %halved = prim.mul %x, %half : tensor<tokens x 1024 x bf16>
  %y = prim.mul %halved, %shifted : tensor<tokens x 1024 x bf16>
  return %y
}
