module version 1 {
  func.func @main(
    %ids: tensor<n x i64>,
    %x: tensor<n x 4 x f32>,
    %flag: tensor<i1>
  ) -> (
    tensor<n x 3 x f32> {name = "y"}
  ) {
    %0 = prim.weight {file = "/tmp/released/weights.bin", offset = 0} : tensor<6 x 4 x f32>
    %1 = prim.weight {file = "/tmp/released/weights.bin", offset = 96} : tensor<4 x 4 x f32>
    %2 = prim.weight {file = "/tmp/released/weights.bin", offset = 160} : tensor<4 x 4 x f32>
    %3 = prim.weight {file = "/tmp/released/weights.bin", offset = 224} : tensor<4 x 4 x f32>
    %4 = prim.weight {file = "/tmp/released/weights.bin", offset = 288} : tensor<4 x 3 x f32>
    %5 = prim.weight {file = "/tmp/released/weights.bin", offset = 336} : tensor<4 x 3 x f32>
    %6 = prim.weight {file = "/tmp/released/weights.bin", offset = 384} : tensor<3 x f32>
    %7 = prim.exp %6 : tensor<3 x f32>
    %8 = prim.gather %0, %ids {axis = 0} : tensor<n x 4 x f32>
    %9 = prim.add %8, %x : tensor<n x 4 x f32>
    %10 = prim.matmul %9, %1 : tensor<n x 4 x f32>
    %11 = prim.matmul %9, %2 : tensor<n x 4 x f32>
    %12 = prim.matmul %9, %3 : tensor<n x 4 x f32>
    %13 = nn.attention %10, %11, %12 {causal = 0, scale = 0.5} : tensor<n x 4 x f32>
    %14 = prim.matmul %13, %4 : tensor<n x 3 x f32>
    %15 = prim.matmul %13, %5 : tensor<n x 3 x f32>
    %16 = nn.swiglu %14, %15 : tensor<n x 3 x f32>
    %17 = prim.add %16, %7 : tensor<n x 3 x f32>
    %18 = prim.if %flag : tensor<n x 3 x f32> {
      %19 = prim.cumsum %17 {axis = 0} : tensor<n x 3 x f32>
      yield %19
    } {
      %20 = prim.mul %17, %17 : tensor<n x 3 x f32>
      %21 = prim.reduce_sum %20 {axes = [1]} : tensor<n x 1 x f32>
      %22 = prim.sqrt %21 : tensor<n x 1 x f32>
      %23 = prim.div %17, %22 : tensor<n x 3 x f32>
      yield %23
    }
    return %18
  }
}
