func @gated(%x: tensor<n x 6 x f32>, %gate: tensor<6 x 17 x f32>, %up: tensor<6 x 17 x f32>) {
  %0 = prim.matmul %x, %gate
  %1 = prim.matmul %x, %up
  %y = nn.swiglu %0, %1
  return %y
}

func @packed(%x: tensor<2 x n x 2 x bf16>) {
  %w = prim.constant {value = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]} : tensor<2 x 3 x bf16>
  %global = prim.neg %w
  %y = prim.matmul %x, %global
  return %y
}

func @batched(%x: tensor<2 x n x 3 x f32>, %w: tensor<2 x 3 x 5 x f32>) {
  %y = prim.matmul %x, %w
  return %y
}

func @attention(%q: tensor<4 x n x 8 x f32>, %k: tensor<2 x n x 8 x f32>, %bias: tensor<n x n x f32>,
                %keep: tensor<n x i1>) {
  %y = nn.attention %q, %k, %k, %bias, %keep {scale = 0.25, causal = 0}
  return %y
}

func @embedding(%table: tensor<3 x 20 x f16>, %ids: tensor<n x i64>, %scale: tensor<20 x f16>) {
  %rows = prim.gather %table, %ids {axis = 0}
  %y = nn.rms_norm %rows, %scale {axes = [1], epsilon = 1e-6}
  return %y
}

func @integers(%x: tensor<n x 9 x i32>) {
  %positions = prim.iota {size = 9}
  %wide = prim.cast %x : tensor<n x 9 x i64>
  %less = prim.lt %wide, %positions
  %least = prim.select %less, %wide, %positions
  %y = prim.cumsum %least {axis = 1}
  return %y
}

func @branch(%x: tensor<n x 4 x f32>, %flag: tensor<i1>) {
  %y = prim.if %flag : tensor<n x 4 x f32> {
    %0 = nn.softmax %x {axis = 1}
    yield %0
  } {
    %1 = prim.exp %x
    yield %1
  }
  return %y
}

func @top_k(%x: tensor<n x 9 x 3 x f32>, %long: tensor<70 x i16>) {
  %values, %indices = prim.top_k %x {k = 2}
  %least, %places = prim.top_k %long {k = n, smallest = true}
  return %values, %indices, %least, %places
}

func @int_matmul(%a: tensor<n x 3 x ui8>, %zero: tensor<ui8>, %b: tensor<3 x 17 x i8>, %zeros: tensor<17 x i8>) {
  %sums = quant.int_matmul %a, %zero, %b, %zeros
  %y = prim.cast %sums : tensor<n x 17 x f32>
  return %y
}

func @weight_matmul(%x: tensor<n x 20 x f32>, %scale: tensor<2 x 3 x f32>, %zero: tensor<3 x f32>) {
  %w = prim.constant {value = 5} : tensor<20 x 3 x ui8>
  %y = quant.weight_matmul %x, %w, %scale, %zero {block = 16}
  return %y
}

func @block_matmul(%x: tensor<n x 32 x f32>) {
  %w = prim.constant {value = [0, 44, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]} : tensor<1 x 22 x ui8>
  %y = quant.block_matmul %x, %w {format = "q5_0"}
  return %y
}

func @scored(%q: tensor<2 x n x 8 x f32>, %table: tensor<5 x f32>, %ids: tensor<n x n x i8>, %sink: tensor<2 x 1 x 1 x f32>) {
  %keys = prim.iota {size = n}
  %queries = prim.reshape %keys : tensor<n x 1 x i64>
  %is_seen = prim.le %keys, %queries
  %bias = prim.gather %table, %ids {axis = 0}
  %y = nn.attention %q, %q, %q, %is_seen, %bias, %sink {scale = 0.25, score = "select(x0, s + x1, -inf)", sink = true}
  %z = nn.pointwise_attention %y, %q, %q, %is_seen {scale = 0.25, score = "select(x0, s * s, 0)"}
  return %z
}

func @unmasked(%q: tensor<2 x n x 8 x f32>) {
  %y = nn.attention %q, %q, %q {scale = 0.25}
  return %y
}

func @without_padding(%x: tensor<2*n x 8 x f32>, %present: tensor<2 x n x i1>) {
  %flags = prim.cast %present : tensor<2 x n x i64>
  %count = prim.reduce_sum %flags {axes = [0, 1]}
  prim.bind %count {symbol = tokens}
  %rows = prim.nonzero %present {size = tokens}
  %q = prim.gather %x, %rows {axis = 0}
  %is_seen = prim.reshape %present : tensor<2 x 1 x n x i1>
  %y = nn.packed_attention %q, %q, %q, %present, %present, %is_seen {scale = 0.25, score = "select(x0, s, -inf)"}
  return %y
}

func @conv(%x: tensor<2 x n x 5 x 3 x f32>, %w: tensor<2 x 18 x 9 x f32>, %each: tensor<4 x 9 x f32>) {
  %y = nn.conv %x, %w {taps = [3, 2], steps = [1, 2], dilations = [1, 1], before = [2, 0], after = [1, 1]}
  %z = nn.conv %y, %each {taps = [2, 2], steps = [1, 1], dilations = [2, 1], before = [1, 1], after = [1, 0], depthwise = true}
  %pooled = nn.max_pool %z {taps = [2, 2], steps = [2, 1], dilations = [1, 1], before = [1, 1], after = [1, 0]}
  return %pooled
}

func @planes(%x: tensor<3 x n x 25 x f32>, %each: tensor<4 x 3 x f32>) {
  %image = prim.transpose %x {perm = [1, 2, 0]}
  %y = nn.conv %image, %each {taps = [2, 2], steps = [1, 1], dilations = [1, 3], before = [1, 2], after = [1, 1], depthwise = true}
  %z = nn.max_pool %y {taps = [2, 3], steps = [1, 2], dilations = [1, 1], before = [1, 1], after = [0, 1]}
  return %z
}

func @int_conv(%x: tensor<n x 3 x ui8>, %zero: tensor<1 x ui8>, %zeros: tensor<4 x i8>) {
  %w = prim.constant {value = -3} : tensor<6 x 4 x i8>
  %y = quant.int_conv %x, %zero, %w, %zeros {taps = [2], steps = [1], dilations = [1], before = [1], after = [1]}
  return %y
}

func @columns(%x: tensor<n x 19 x f32>, %a: tensor<n x 3 x f64>, %b: tensor<3 x 5 x f64>) {
  %sums = prim.cumsum %x {axis = 0}
  %most = prim.reduce_max %sums {axes = [0]}
  %wide = prim.matmul %a, %b
  %spaced = prim.reshape %x : tensor<n x 19 x 1 x f32>
  %twice = prim.broadcast %spaced : tensor<n x 19 x 2 x f32>
  %repeated = prim.reshape %twice : tensor<n x 38 x f32>
  %across = prim.transpose %repeated {perm = [1, 0]}
  return %most, %wide, %across
}

func @recurrent(%x: tensor<n x 1 x 4 x f32>, %first: tensor<1 x 4 x f32>, %w: tensor<4 x 4 x f32>) {
  %last, %all = prim.loop %first {count = n} (%turn: tensor<i64>, %state: tensor<1 x 4 x f32>) {
    %own = prim.matmul %state, %w
    %row = prim.gather %x, %turn {axis = 0}
    %next = prim.add %own, %row
    yield %next, %next
  }
  return %last, %all
}
