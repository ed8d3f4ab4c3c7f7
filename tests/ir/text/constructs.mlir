// RUN:
func.func @main(
  %x: tensor<batch x $"past length" x f32>,
  %flag: tensor<i1> {name = "use/cache", binds = cached},
  %cache: tensor<8x4xf32>,
  %row: tensor<1x4xf32>
) -> (tensor<8x4xf32> {name = "present", tied = %cache}, tensor<batch x $"past length" x f32>, opaque) {
  guard 2 * ($"past length" + 1) <= 16 loc("/model/Slice")
  %updated = prim.update_slice %cache, %row {axis = 0, start = min($"past length", 7)} loc("/model/Scatter")
  %limits = prim.constant {value = [-inf, 1e-5, 1e30, nan]} : tensor<4xf32> loc(fused["a", "model.py":3:1])
  %y = prim.if {when = cached} : tensor<batch x $"past length" x f32> {
    %negated = prim.neg %x
    yield %negated
  } {
    yield %x
  }
  %unranked, %unknown = prim.opaque %y, %limits
    {op_type = "Größe", domain = "a\"b", opset = 1, node = hex"0a01", names = ["y", ""]} : tensor<*xui8>, opaque
  return %updated, %y, %unknown
}
