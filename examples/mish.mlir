// Mish, with a softplus that cannot overflow. `--rules examples/mish.rules` makes one op of it.
func.func @main(%x: tensor<n x f32>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %size = prim.abs %x
  %negated = prim.neg %size
  %decay = prim.exp %negated
  %bend = prim.log1p %decay
  %ramp = prim.max %x, %zero
  %softplus = prim.add %ramp, %bend
  %gate = prim.tanh %softplus
  %y = prim.mul %gate, %x
  return %y
}
