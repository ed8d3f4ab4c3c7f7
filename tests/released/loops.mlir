module version 1 {
  func.func @main(
    %ids: buffer<n x i64>,
    %x: buffer<n x 4 x f32>,
    %flag: buffer<i1>
  ) -> (
    buffer<n x 3 x f32> {name = "y"}
  ) {
    %0 = prim.weight {file = "/tmp/released/weights.bin", offset = 384} : buffer<3 x f32>
    %1 = loop.global : buffer<3 x f32>
    loop.nest {extents = [3]} {
      %2 = loop.load %0 {strides = [1]} : f32
      %3 = prim.exp %2 : f32
      loop.store %3, %1 {strides = [1]}
    }
    %4 = prim.weight {file = "/tmp/released/weights.bin", offset = 0} : buffer<6 x 4 x f32>
    %5 = loop.alloc {live = [1, 2]} : buffer<n x 4 x f32>
    loop.nest {extents = [n, 4], tile = 5504} {
      %6 = loop.load %ids {strides = [1, 0]} : i64
      %7 = prim.check_index %6 {size = 6} : i64
      %8 = loop.load %4, %7 {index_stride = 4, strides = [0, 1]} : f32
      %9 = loop.load %x {strides = [4, 1]} : f32
      %10 = prim.add %8, %9 : f32
      loop.store %10, %5 {strides = [4, 1]}
    }
    %11 = prim.weight {file = "/tmp/released/weights.bin", offset = 96} : buffer<4 x 4 x f32>
    %12 = prim.weight {file = "/tmp/released/weights.bin", offset = 160} : buffer<4 x 4 x f32>
    %13 = prim.weight {file = "/tmp/released/weights.bin", offset = 224} : buffer<4 x 4 x f32>
    %14 = loop.alloc {live = [2, 2]} : scratch
    %15 = loop.alloc {live = [2, 3]} : buffer<n x 4 x f32>
    %16 = loop.alloc {live = [2, 3]} : buffer<n x 4 x f32>
    %17 = loop.alloc {live = [2, 3]} : buffer<n x 4 x f32>
    loop.matmul %5, %11, %12, %13, %14 {depth = 4, extents = [n, 4], strides = [[4, 1], [4, 1], [4, 1], [4, 1]]} (%18: f32, %19: f32, %20: f32) {
      loop.store %18, %15 {strides = [4, 1]}
      loop.store %19, %16 {strides = [4, 1]}
      loop.store %20, %17 {strides = [4, 1]}
    }
    %21 = loop.alloc {live = [3, 4]} : buffer<n x 4 x f32>
    %22 = loop.alloc {live = [3, 3]} : scratch
    loop.attention %21, %15, %16, %17, %22 {causal = 0, extents = [n, n, 4, 4], scale = 0.5, strides = [[4, 1], [4, 1], [4, 1], [4, 1]]}
    %23 = prim.weight {file = "/tmp/released/weights.bin", offset = 288} : buffer<4 x 3 x f32>
    %24 = prim.weight {file = "/tmp/released/weights.bin", offset = 336} : buffer<4 x 3 x f32>
    %25 = loop.alloc {live = [4, 4]} : scratch
    %26 = loop.alloc {live = [4, 8]} : buffer<n x 3 x f32>
    loop.matmul %21, %23, %24, %25 {depth = 4, extents = [n, 3], strides = [[4, 1], [3, 1], [3, 1]]} (%27: f32, %28: f32) {
      %29 = prim.sigmoid %27 : f32
      %30 = prim.mul %27, %29 : f32
      %31 = prim.mul %30, %28 : f32
      %32 = loop.load %1 {strides = [0, 1]} : f32
      %33 = prim.add %31, %32 : f32
      loop.store %33, %26 {strides = [3, 1]}
    }
    %34 = loop.alloc {live = [6, 7]} : buffer<n x 3 x f32>
    %35 = loop.output : buffer<n x 3 x f32>
    loop.if %flag {
      loop.call %34, %26 {attrs = ["axis", 0], op = "prim.cumsum"}
      loop.nest {extents = [3*n], tile = 8192} {
        %36 = loop.load %34 {strides = [1]} : f32
        loop.store %36, %35 {strides = [1]}
      }
    } {
      loop.nest {extents = [n, 3], tile = 8192} {
        %37 = loop.load %26 {strides = [3, 1]} : f32
        %38 = prim.mul %37, %37 : f32
        %39 = loop.reduce %38 {kind = "sum"} : f32
        %40 = prim.sqrt %39 : f32
        %41 = prim.div %37, %40 : f32
        loop.store %41, %35 {strides = [3, 1]}
      }
    }
    return %35
  }
}
