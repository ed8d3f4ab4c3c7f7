// GELU as exporters spell it: x * 0.5 * (1 + erf(x / sqrt(2))).
// `ir-opt examples/gelu.mlir --fuse` turns it into one nn.gelu.
func.func @main(%x: tensor<batch x 384 x f32>) -> tensor<batch x 384 x f32> {
  %sqrt2 = prim.constant {value = 1.4142135} : tensor<f32>
  %one = prim.constant {value = 1.0} : tensor<f32>
  %half = prim.constant {value = 0.5} : tensor<f32>

  %scaled = prim.div %x, %sqrt2 : tensor<batch x 384 x f32>
  %erf = prim.erf %scaled : tensor<batch x 384 x f32>
  %shifted = prim.add %erf, %one : tensor<batch x 384 x f32>
  %product = prim.mul %x, %shifted : tensor<batch x 384 x f32>
  %y = prim.mul %product, %half : tensor<batch x 384 x f32>
  return %y
}
