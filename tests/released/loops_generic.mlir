"builtin.module"() ({
  "func.func"() <{function_type = (memref<?xi64>, memref<?x4xf32>, memref<i1>) -> memref<?x3xf32>, sym_name = "main"}> ({
  ^bb0(%ids: memref<?xi64>, %x: memref<?x4xf32>, %flag: memref<i1>):
    %0 = "prim.weight"() {file = "/tmp/released/weights.bin", offset = 384} : () -> memref<3xf32>
    %1 = "loop.global"() : () -> memref<3xf32>
    "loop.nest"() ({
      %2 = "loop.load"(%0) {strides = [1]} : (memref<3xf32>) -> f32
      %3 = "prim.exp"(%2) : (f32) -> f32
      "loop.store"(%3, %1) {strides = [1]} : (f32, memref<3xf32>) -> ()
      "eggfuse.yield"() : () -> ()
    }) {extents = [3]} : () -> ()
    %4 = "prim.weight"() {file = "/tmp/released/weights.bin", offset = 0} : () -> memref<6x4xf32>
    %5 = "loop.alloc"() {live = [1, 2], eggfuse.shapes = [[#eggfuse.dim<"n">, 4]]} : () -> memref<?x4xf32>
    "loop.nest"() ({
      %6 = "loop.load"(%ids) {strides = [1, 0]} : (memref<?xi64>) -> i64
      %7 = "prim.check_index"(%6) {size = 6} : (i64) -> i64
      %8 = "loop.load"(%4, %7) {index_stride = 4, strides = [0, 1]} : (memref<6x4xf32>, i64) -> f32
      %9 = "loop.load"(%x) {strides = [4, 1]} : (memref<?x4xf32>) -> f32
      %10 = "prim.add"(%8, %9) : (f32, f32) -> f32
      "loop.store"(%10, %5) {strides = [4, 1]} : (f32, memref<?x4xf32>) -> ()
      "eggfuse.yield"() : () -> ()
    }) {extents = [#eggfuse.dim<"n">, 4], tile = 5504} : () -> ()
    %11 = "prim.weight"() {file = "/tmp/released/weights.bin", offset = 96} : () -> memref<4x4xf32>
    %12 = "prim.weight"() {file = "/tmp/released/weights.bin", offset = 160} : () -> memref<4x4xf32>
    %13 = "prim.weight"() {file = "/tmp/released/weights.bin", offset = 224} : () -> memref<4x4xf32>
    %14 = "loop.alloc"() {live = [2, 2]} : () -> !eggfuse.scratch
    %15 = "loop.alloc"() {live = [2, 3], eggfuse.shapes = [[#eggfuse.dim<"n">, 4]]} : () -> memref<?x4xf32>
    %16 = "loop.alloc"() {live = [2, 3], eggfuse.shapes = [[#eggfuse.dim<"n">, 4]]} : () -> memref<?x4xf32>
    %17 = "loop.alloc"() {live = [2, 3], eggfuse.shapes = [[#eggfuse.dim<"n">, 4]]} : () -> memref<?x4xf32>
    "loop.matmul"(%5, %11, %12, %13, %14) ({
    ^bb0(%18: f32, %19: f32, %20: f32):
      "loop.store"(%18, %15) {strides = [4, 1]} : (f32, memref<?x4xf32>) -> ()
      "loop.store"(%19, %16) {strides = [4, 1]} : (f32, memref<?x4xf32>) -> ()
      "loop.store"(%20, %17) {strides = [4, 1]} : (f32, memref<?x4xf32>) -> ()
      "eggfuse.yield"() : () -> ()
    }) {depth = 4, extents = [#eggfuse.dim<"n">, 4], strides = [[4, 1], [4, 1], [4, 1], [4, 1]]} : (memref<?x4xf32>, memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>, !eggfuse.scratch) -> ()
    %21 = "loop.alloc"() {live = [3, 4], eggfuse.shapes = [[#eggfuse.dim<"n">, 4]]} : () -> memref<?x4xf32>
    %22 = "loop.alloc"() {live = [3, 3]} : () -> !eggfuse.scratch
    "loop.attention"(%21, %15, %16, %17, %22) {causal = 0, extents = [#eggfuse.dim<"n">, #eggfuse.dim<"n">, 4, 4], scale = 0.5 : f64, strides = [[4, 1], [4, 1], [4, 1], [4, 1]]} : (memref<?x4xf32>, memref<?x4xf32>, memref<?x4xf32>, memref<?x4xf32>, !eggfuse.scratch) -> ()
    %23 = "prim.weight"() {file = "/tmp/released/weights.bin", offset = 288} : () -> memref<4x3xf32>
    %24 = "prim.weight"() {file = "/tmp/released/weights.bin", offset = 336} : () -> memref<4x3xf32>
    %25 = "loop.alloc"() {live = [4, 4]} : () -> !eggfuse.scratch
    %26 = "loop.alloc"() {live = [4, 8], eggfuse.shapes = [[#eggfuse.dim<"n">, 3]]} : () -> memref<?x3xf32>
    "loop.matmul"(%21, %23, %24, %25) ({
    ^bb0(%27: f32, %28: f32):
      %29 = "prim.sigmoid"(%27) : (f32) -> f32
      %30 = "prim.mul"(%27, %29) : (f32, f32) -> f32
      %31 = "prim.mul"(%30, %28) : (f32, f32) -> f32
      %32 = "loop.load"(%1) {strides = [0, 1]} : (memref<3xf32>) -> f32
      %33 = "prim.add"(%31, %32) : (f32, f32) -> f32
      "loop.store"(%33, %26) {strides = [3, 1]} : (f32, memref<?x3xf32>) -> ()
      "eggfuse.yield"() : () -> ()
    }) {depth = 4, extents = [#eggfuse.dim<"n">, 3], strides = [[4, 1], [3, 1], [3, 1]]} : (memref<?x4xf32>, memref<4x3xf32>, memref<4x3xf32>, !eggfuse.scratch) -> ()
    %34 = "loop.alloc"() {live = [6, 7], eggfuse.shapes = [[#eggfuse.dim<"n">, 3]]} : () -> memref<?x3xf32>
    %35 = "loop.output"() {eggfuse.shapes = [[#eggfuse.dim<"n">, 3]]} : () -> memref<?x3xf32>
    "loop.if"(%flag) ({
      "loop.call"(%34, %26) {attrs = ["axis", 0], op = "prim.cumsum"} : (memref<?x3xf32>, memref<?x3xf32>) -> ()
      "loop.nest"() ({
        %36 = "loop.load"(%34) {strides = [1]} : (memref<?x3xf32>) -> f32
        "loop.store"(%36, %35) {strides = [1]} : (f32, memref<?x3xf32>) -> ()
        "eggfuse.yield"() : () -> ()
      }) {extents = [#eggfuse.dim<"3*n">], tile = 8192} : () -> ()
      "eggfuse.yield"() : () -> ()
    }, {
      "loop.nest"() ({
        %37 = "loop.load"(%26) {strides = [3, 1]} : (memref<?x3xf32>) -> f32
        %38 = "prim.mul"(%37, %37) : (f32, f32) -> f32
        %39 = "loop.reduce"(%38) {kind = "sum"} : (f32) -> f32
        %40 = "prim.sqrt"(%39) : (f32) -> f32
        %41 = "prim.div"(%37, %40) : (f32, f32) -> f32
        "loop.store"(%41, %35) {strides = [3, 1]} : (f32, memref<?x3xf32>) -> ()
        "eggfuse.yield"() : () -> ()
      }) {extents = [#eggfuse.dim<"n">, 3], tile = 8192} : () -> ()
      "eggfuse.yield"() : () -> ()
    }) : (memref<i1>) -> ()
    "func.return"(%35) : (memref<?x3xf32>) -> ()
  }) {eggfuse.params = [["ids", [#eggfuse.dim<"n">]], ["x", [#eggfuse.dim<"n">, 4]], ["flag", []]], eggfuse.outputs = [["y"]], eggfuse.guards = []} : () -> ()
}) {eggfuse.version = 1, eggfuse.attrs = []} : () -> ()
