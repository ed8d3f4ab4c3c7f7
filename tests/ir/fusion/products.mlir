// RUN: --fuse

func.func @linear_attention(%q: tensor<4 x n x 32 x f32>, %k: tensor<4 x n x 32 x f32>, %v: tensor<4 x n x 32 x f32>) {
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %scores = prim.matmul %q, %keys
  %total = prim.reduce_sum %scores {axes = [2]}
  %weights = prim.div %scores, %total
  %y = prim.matmul %weights, %v
  return %y
}

func.func @adapter(%x: tensor<n x 256 x f32>) {
  %w = prim.weight {file = "w.bin", offset = 0} : tensor<256 x 256 x f32>
  %a = prim.weight {file = "a.bin", offset = 0} : tensor<256 x 8 x f32>
  %b = prim.weight {file = "b.bin", offset = 0} : tensor<8 x 256 x f32>
  %scale = prim.constant {value = 2.0} : tensor<f32>
  %base = prim.matmul %x, %w
  %down = prim.matmul %x, %a
  %up = prim.matmul %down, %b
  %scaled = prim.mul %up, %scale
  %y = prim.add %base, %scaled
  return %y
}

// An adapter that comes with each call is not merged.
func.func @adapter_as_an_input(%x: tensor<4 x 256 x f32>, %a: tensor<256 x 8 x f32>, %b: tensor<8 x 256 x f32>) {
  %w = prim.weight {file = "w.bin", offset = 0} : tensor<256 x 256 x f32>
  %delta = prim.matmul %a, %b
  %merged = prim.add %w, %delta
  %y = prim.matmul %x, %merged
  return %y
}

func.func @low_rank_weight(%x: tensor<n x 256 x f16>) {
  %a = prim.weight {file = "a.bin", offset = 0} : tensor<256 x 8 x f16>
  %b = prim.weight {file = "b.bin", offset = 0} : tensor<8 x 256 x f16>
  %w = prim.matmul %a, %b
  %y = prim.matmul %x, %w
  return %y
}

func.func @two_linear_layers(%x: tensor<n x 64 x f32>) {
  %w1 = prim.weight {file = "w1.bin", offset = 0} : tensor<64 x 256 x f32>
  %b1 = prim.weight {file = "b1.bin", offset = 0} : tensor<256 x f32>
  %w2 = prim.weight {file = "w2.bin", offset = 0} : tensor<256 x 64 x f32>
  %p = prim.matmul %x, %w1
  %h = prim.add %p, %b1
  %y = prim.matmul %h, %w2
  return %y
}

func.func @masked_sum_of_a_projection(%x: tensor<8 x 128 x 64 x f32>, %mask: tensor<8 x 128 x 1 x f32>) {
  %w = prim.weight {file = "w.bin", offset = 0} : tensor<64 x 64 x f32>
  %bias = prim.weight {file = "b.bin", offset = 0} : tensor<64 x f32>
  %rows = prim.reshape %x : tensor<1024 x 64 x f32>
  %p = prim.matmul %rows, %w
  %h = prim.add %p, %bias
  %tokens = prim.reshape %h : tensor<8 x 128 x 64 x f32>
  %masked = prim.mul %tokens, %mask
  %y = prim.reduce_sum %masked {axes = [1]}
  return %y
}

// Neither user gains by itself, as the product would still be needed.
func.func @two_summaries_of_one_product(%x: tensor<128 x 256 x f32>) {
  %w = prim.weight {file = "w.bin", offset = 0} : tensor<256 x 64 x f32>
  %p = prim.matmul %x, %w
  %mean = prim.reduce_mean %p {axes = [0]}
  %first = prim.slice %p {axis = 0, start = 0, size = 1}
  return %mean, %first
}

func.func @product_that_is_needed_whole(%x: tensor<n x 64 x f32>) {
  %w = prim.weight {file = "w.bin", offset = 0} : tensor<64 x 128 x f32>
  %p = prim.matmul %x, %w
  %gate = prim.slice %p {axis = 1, start = 0, size = 64}
  %up = prim.slice %p {axis = 1, start = 64, size = 64}
  return %gate, %up
}

// Merging the matrices in each call would halve the work on many rows, and multiply it by 256 on one.
func.func @order_that_turns_on_a_symbol(%x: tensor<n x 512 x f32>, %a: tensor<512 x 512 x f32>, %b: tensor<512 x 512 x f32>) {
  %h = prim.matmul %x, %a
  %y = prim.matmul %h, %b
  return %y
}

// Multiplied out, both of these would cancel.
func.func @sums_that_stay_whole(%x: tensor<n x 8 x f32>, %target: tensor<n x 64 x f32>) {
  %w = prim.weight {file = "w.bin", offset = 0} : tensor<8 x 64 x f32>
  %centre = prim.weight {file = "c.bin", offset = 0} : tensor<8 x f32>
  %centred = prim.sub %x, %centre
  %p = prim.matmul %centred, %w
  %error = prim.sub %p, %target
  %square = prim.mul %error, %error
  %y = prim.reduce_sum %square {axes = [0, 1]}
  return %y
}
