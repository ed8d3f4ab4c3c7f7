// What the examples and the snapshot tests lack, or have only with weights in files.
module {
  op "my.swish(x; beta) = x * sigmoid(beta * x)"
  func.func @main(%x: tensor<n x 32 x f32>, %bytes: tensor<n x 4 x 2 x ui8>) {
    %blocks = prim.constant {value = 7} : tensor<3 x 18 x ui8>
    %product = quant.block_matmul %x, %blocks {format = "q4_0"}
    %packed = prim.constant {value = [18, 52, 86, 120]} : tensor<4 x 1 x ui8>
    %w = quant.unpack %packed {format = "u4"}
    %zero = prim.constant {value = 3} : tensor<ui8>
    %scale = prim.constant {value = 0.5} : tensor<f32>
    %image = quant.dequantize %bytes, %scale, %zero
    %filters = quant.dequantize %w, %scale
    %sums = nn.conv %image, %filters {taps = [2], steps = [1], dilations = [2], before = [1], after = [1]}
    %pooled = nn.max_pool %sums {taps = [2], steps = [2], dilations = [1], before = [0], after = [1]}
    %last, %rows = prim.loop %product {count = n} (%turn: tensor<i64>, %state: tensor<n x 3 x f32>) {
      %next = my.swish %state {beta = 1.5}
      %best, %places = prim.top_k %next {k = 2}
      yield %next, %best
    }
    return %pooled, %last, %rows
  }
}
