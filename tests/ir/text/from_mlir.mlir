// RUN: --print-locations
// In the style of `mlir-opt --mlir-print-debuginfo`.
#loc1 = loc("model.py":3:8)
module attributes {eggfuse.attrs = [["producer", "caf\C3\A9"]], eggfuse.version = 1 : i64} {
  func.func @main(%arg0: tensor<?x2xf32> loc("model.py":3:8), %arg1: tensor<2xf32> loc(unknown)) -> tensor<?x2xf32> attributes {eggfuse.defaults = [[1, [5.000000e-01, 0x7FF0000000000000 : f64]]], eggfuse.guards = ["n <= 8 loc(\22limit\22)"], eggfuse.outputs = [["y"]], eggfuse.params = [["x", [#eggfuse.dim<"n">, 2]], ["scale", [2]]]} {
    %0:2 = "prim.loop"(%arg0, %arg1) ({
    ^bb0(%arg2: tensor<i64> loc(unknown), %arg3: tensor<?x2xf32> loc(unknown), %arg4: tensor<2xf32> loc(unknown)):
      %1 = "prim.mul"(%arg3, %arg4) {eggfuse.shapes = [[#eggfuse.dim<"n">, 2]]} : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?x2xf32> loc(#loc3)
      "eggfuse.yield"(%1, %arg4) : (tensor<?x2xf32>, tensor<2xf32>) -> () loc(#loc)
    }) {count = 3 : i64, eggfuse.shapes = [[#eggfuse.dim<"n">, 2], [2]]} : (tensor<?x2xf32>, tensor<2xf32>) -> (tensor<?x2xf32>, tensor<2xf32>) loc(#loc2)
    return %0#0 : tensor<?x2xf32> loc(#loc)
  } loc(#loc1)
} loc(#loc)
#loc = loc(unknown)
#loc2 = loc("repeat")
#loc3 = loc(fused[#loc2, #loc1])
