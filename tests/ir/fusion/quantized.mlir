// RUN: --fuse

// Both sides are dequantised, and the weights lie transposed.
func.func @quantize_and_dequantize(%x: tensor<n x 96 x f32>) {
  %w = prim.weight {file = "bytes.bin", offset = 0} : tensor<70 x 96 x i8>
  %scales = prim.weight {file = "floats.bin", offset = 0} : tensor<70 x 1 x f32>
  %steps = prim.constant {value = 64.0} : tensor<f32>
  %step = prim.constant {value = 0.015625} : tensor<f32>
  %zero = prim.constant {value = -3} : tensor<i8>
  %bounded = prim.tanh %x
  %scaled = prim.mul %bounded, %steps
  %a = prim.cast %scaled : tensor<n x 96 x i8>
  %left = quant.dequantize %a, %step, %zero
  %rows = quant.dequantize %w, %scales
  %right = prim.transpose %rows {perm = [1, 0]}
  %y = prim.matmul %left, %right
  return %y
}

func.func @spelled_out(%x: tensor<n x 96 x f32>) {
  %w = prim.weight {file = "bytes.bin", offset = 0} : tensor<96 x 70 x ui8>
  %zeros = prim.weight {file = "bytes.bin", offset = 7000} : tensor<70 x ui8>
  %scales = prim.weight {file = "floats.bin", offset = 0} : tensor<70 x f32>
  %wide = prim.cast %w : tensor<96 x 70 x i32>
  %wide_zeros = prim.cast %zeros : tensor<70 x i32>
  %centred = prim.sub %wide, %wide_zeros
  %floats = prim.cast %centred : tensor<96 x 70 x f32>
  %right = prim.mul %scales, %floats
  %product = prim.matmul %x, %right
  %y = nn.gelu %product
  return %y
}

func.func @nibbles_in_blocks(%x: tensor<n x 96 x f32>) {
  %bytes = prim.weight {file = "bytes.bin", offset = 0} : tensor<70 x 3 x 16 x ui8>
  %scales = prim.weight {file = "floats.bin", offset = 0} : tensor<70 x 3 x 1 x f32>
  %w = quant.unpack %bytes {format = "i4"}
  %blocks = quant.dequantize %w, %scales
  %rows = prim.reshape %blocks : tensor<70 x 96 x f32>
  %right = prim.transpose %rows {perm = [1, 0]}
  %y = prim.matmul %x, %right
  return %y
}

func.func @blocks_that_are_too_short(%x: tensor<n x 96 x f32>) {
  %w = prim.weight {file = "bytes.bin", offset = 0} : tensor<12 x 8 x 70 x i8>
  %scales = prim.weight {file = "floats.bin", offset = 0} : tensor<12 x 1 x 70 x f32>
  %blocks = quant.dequantize %w, %scales
  %right = prim.reshape %blocks : tensor<96 x 70 x f32>
  %y = prim.matmul %x, %right
  return %y
}

// The rows are picked before they are unpacked.
func.func @table(%ids: tensor<n x i64>) {
  %bytes = prim.weight {file = "bytes.bin", offset = 0} : tensor<200 x 24 x ui8>
  %scales = prim.weight {file = "floats.bin", offset = 0} : tensor<200 x 1 x f32>
  %w = quant.unpack %bytes {format = "u4"}
  %table = quant.dequantize %w, %scales
  %y = prim.gather %table, %ids {axis = 0}
  return %y
}

// One matrix of blocks is both a table and a product's weights.
func.func @blocks(%ids: tensor<n x i64>) {
  %bytes = prim.constant {value = 44} : tensor<3 x 36 x ui8>
  %rows = quant.decode %bytes {format = "q4_0"}
  %x = prim.gather %rows, %ids {axis = 0}
  %right = prim.transpose %rows {perm = [1, 0]}
  %y = prim.matmul %x, %right
  return %y
}

// The padding is the zero point, as an integer.
func.func @convolution(%x: tensor<n x 5 x 32 x ui8>) {
  %w = prim.constant {value = -77} : tensor<64 x 2 x i8>
  %zero = prim.constant {value = 2} : tensor<ui8>
  %s = prim.constant {value = 0.03} : tensor<f32>
  %t = prim.constant {value = [0.5, 0.01]} : tensor<2 x f32>
  %image = quant.dequantize %x, %s, %zero
  %filters = quant.dequantize %w, %t
  %y = nn.conv %image, %filters {taps = [2], steps = [1], dilations = [1], before = [1], after = [0]}
  return %y
}
