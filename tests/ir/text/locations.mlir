// RUN: --print-locations
func.func @main(%x: tensor<n x f32>) {
  guard n <= 512
  %own = prim.neg %x
  %node = prim.exp %own loc("/encoder/Exp")
  %fused = nn.gelu %node loc(fused["/encoder/Erf", "model.py":12:5, fused["/encoder/Erf", unknown]])
  %nowhere = prim.abs %fused loc(unknown)
  return %nowhere
}
