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
    %13 = prim.transpose %11 {perm = [1, 0]} : tensor<4 x n x f32>
    %14 = prim.matmul %10, %13 : tensor<n x n x f32>
    %15 = prim.constant {value = 0.5} : tensor<f32>
    %16 = prim.mul %14, %15 : tensor<n x n x f32>
    %17 = prim.iota {size = n} : tensor<n x i64>
    %18 = prim.reshape %17 : tensor<n x 1 x i64>
    %19 = prim.le %17, %18 : tensor<n x n x i1>
    %20 = prim.constant {value = -inf} : tensor<f32>
    %21 = prim.select %19, %16, %20 : tensor<n x n x f32>
    %22 = prim.reduce_max %21 {axes = [1]} : tensor<n x 1 x f32>
    %23 = prim.sub %21, %22 : tensor<n x n x f32>
    %24 = prim.exp %23 : tensor<n x n x f32>
    %25 = prim.reduce_sum %24 {axes = [1]} : tensor<n x 1 x f32>
    %26 = prim.div %24, %25 : tensor<n x n x f32>
    %27 = prim.matmul %26, %12 : tensor<n x 4 x f32>
    %28 = prim.matmul %27, %4 : tensor<n x 3 x f32>
    %29 = prim.matmul %27, %5 : tensor<n x 3 x f32>
    %30 = prim.sigmoid %28 : tensor<n x 3 x f32>
    %31 = prim.mul %28, %30 : tensor<n x 3 x f32>
    %32 = prim.mul %31, %29 : tensor<n x 3 x f32>
    %33 = prim.add %32, %7 : tensor<n x 3 x f32>
    %34 = prim.if %flag : tensor<n x 3 x f32> {
      %35 = prim.cumsum %33 {axis = 0} : tensor<n x 3 x f32>
      yield %35
    } {
      %36 = prim.mul %33, %33 : tensor<n x 3 x f32>
      %37 = prim.reduce_sum %36 {axes = [1]} : tensor<n x 1 x f32>
      %38 = prim.sqrt %37 : tensor<n x 1 x f32>
      %39 = prim.div %33, %38 : tensor<n x 3 x f32>
      yield %39
    }
    return %34
  }
}
