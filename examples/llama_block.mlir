// One Llama-style decoder block in primitives: width 512, 8 query heads that share 2 key and value heads of
// width 64, and a feed-forward layer of width 1408. A type is written where the shape changes.
//
// `ir-opt examples/llama_block.mlir --fuse` finds the two RMSNorms, both RoPEs, the attention and the SwiGLU.
// The weights are parameters, so `eggfuse run` can make them up.
func.func @main(
  %x: tensor<1 x sequence x 512 x f32>,
  %attention_gain: tensor<512 x f32>,
  %wq: tensor<512 x 512 x f32>,
  %wk: tensor<512 x 128 x f32>,
  %wv: tensor<512 x 128 x f32>,
  %wo: tensor<512 x 512 x f32>,
  %mlp_gain: tensor<512 x f32>,
  %w_gate: tensor<512 x 1408 x f32>,
  %w_up: tensor<512 x 1408 x f32>,
  %w_down: tensor<1408 x 512 x f32>
) -> tensor<1 x sequence x 512 x f32> {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>

  // Made-up weights are of order 1, where trained ones are of order 1 / sqrt(rows). Scaling each
  // projection by that keeps the activations of order 1.
  %per_512 = prim.constant {value = 0.044194174} : tensor<f32>
  %per_1408 = prim.constant {value = 0.026650090} : tensor<f32>

  // RMSNorm: x / sqrt(mean(x²) + epsilon) * gain.
  %x_squared = prim.mul %x, %x
  %x_mean = prim.reduce_mean %x_squared {axes = [2]} : tensor<1 x sequence x 1 x f32>
  %x_padded = prim.add %x_mean, %epsilon
  %x_rms = prim.sqrt %x_padded
  %x_unit = prim.div %x, %x_rms : tensor<1 x sequence x 512 x f32>
  %x_gain = prim.mul %attention_gain, %per_512
  %x_normed = prim.mul %x_unit, %x_gain

  // Queries, keys and values, split into heads.
  %q_flat = prim.matmul %x_normed, %wq : tensor<1 x sequence x 512 x f32>
  %k_flat = prim.matmul %x_normed, %wk : tensor<1 x sequence x 128 x f32>
  %v_flat = prim.matmul %x_normed, %wv : tensor<1 x sequence x 128 x f32>
  %q_split = prim.reshape %q_flat : tensor<1 x sequence x 8 x 64 x f32>
  %k_split = prim.reshape %k_flat : tensor<1 x sequence x 2 x 64 x f32>
  %v_split = prim.reshape %v_flat : tensor<1 x sequence x 2 x 64 x f32>
  %q = prim.transpose %q_split {perm = [0, 2, 1, 3]} : tensor<1 x 8 x sequence x 64 x f32>
  %k = prim.transpose %k_split {perm = [0, 2, 1, 3]} : tensor<1 x 2 x sequence x 64 x f32>
  %v = prim.transpose %v_split {perm = [0, 2, 1, 3]} : tensor<1 x 2 x sequence x 64 x f32>

  // The rotary tables: pair i at position p turns by p * 10000^(-i / 32).
  %pair = prim.iota {size = 32} : tensor<32 x i64>
  %pair_f32 = prim.cast %pair : tensor<32 x f32>
  %decay = prim.constant {value = -0.28782314} : tensor<f32> // -ln(10000) / 32
  %log_frequency = prim.mul %pair_f32, %decay
  %frequency = prim.exp %log_frequency
  %column = prim.iota {size = sequence} : tensor<sequence x i64>
  %row = prim.reshape %column : tensor<sequence x 1 x i64>
  %position = prim.cast %row : tensor<sequence x 1 x f32>
  %half_angle = prim.mul %position, %frequency : tensor<sequence x 32 x f32>
  %angle = prim.concat %half_angle, %half_angle {axis = 1} : tensor<sequence x 64 x f32>
  %cos = prim.cos %angle
  %sin = prim.sin %angle

  // RoPE on the queries: q cos + [-high, low] sin.
  %q_low = prim.slice %q {axis = 3, start = 0, size = 32} : tensor<1 x 8 x sequence x 32 x f32>
  %q_high = prim.slice %q {axis = 3, start = 32, size = 32}
  %q_negated = prim.neg %q_high
  %q_turned = prim.concat %q_negated, %q_low {axis = 3} : tensor<1 x 8 x sequence x 64 x f32>
  %q_cos = prim.mul %q, %cos
  %q_sin = prim.mul %q_turned, %sin
  %q_rope = prim.add %q_cos, %q_sin

  // The same on the keys.
  %k_low = prim.slice %k {axis = 3, start = 0, size = 32} : tensor<1 x 2 x sequence x 32 x f32>
  %k_high = prim.slice %k {axis = 3, start = 32, size = 32}
  %k_negated = prim.neg %k_high
  %k_turned = prim.concat %k_negated, %k_low {axis = 3} : tensor<1 x 2 x sequence x 64 x f32>
  %k_cos = prim.mul %k, %cos
  %k_sin = prim.mul %k_turned, %sin
  %k_rope = prim.add %k_cos, %k_sin

  // Each key and value head serves 4 query heads.
  %k_group = prim.reshape %k_rope : tensor<1 x 2 x 1 x sequence x 64 x f32>
  %v_group = prim.reshape %v : tensor<1 x 2 x 1 x sequence x 64 x f32>
  %k_repeated = prim.broadcast %k_group : tensor<1 x 2 x 4 x sequence x 64 x f32>
  %v_repeated = prim.broadcast %v_group : tensor<1 x 2 x 4 x sequence x 64 x f32>
  %keys = prim.reshape %k_repeated : tensor<1 x 8 x sequence x 64 x f32>
  %values = prim.reshape %v_repeated : tensor<1 x 8 x sequence x 64 x f32>

  // Scores q kᵀ / sqrt(64), in which no position sees a later one.
  %keys_t = prim.transpose %keys {perm = [0, 1, 3, 2]} : tensor<1 x 8 x 64 x sequence x f32>
  %dots = prim.matmul %q_rope, %keys_t : tensor<1 x 8 x sequence x sequence x f32>
  %scale = prim.constant {value = 0.125} : tensor<f32>
  %scores = prim.mul %dots, %scale
  %visible = prim.le %column, %row : tensor<sequence x sequence x i1>
  %never = prim.constant {value = -inf} : tensor<f32>
  %causal = prim.select %visible, %scores, %never : tensor<1 x 8 x sequence x sequence x f32>

  // Softmax along the keys, and the weighted sum of the values.
  %max = prim.reduce_max %causal {axes = [3]} : tensor<1 x 8 x sequence x 1 x f32>
  %shifted = prim.sub %causal, %max : tensor<1 x 8 x sequence x sequence x f32>
  %exp = prim.exp %shifted
  %sum = prim.reduce_sum %exp {axes = [3]} : tensor<1 x 8 x sequence x 1 x f32>
  %weights = prim.div %exp, %sum : tensor<1 x 8 x sequence x sequence x f32>
  %heads = prim.matmul %weights, %values : tensor<1 x 8 x sequence x 64 x f32>

  // Join the heads, project, and add to the residual stream.
  %by_position = prim.transpose %heads {perm = [0, 2, 1, 3]} : tensor<1 x sequence x 8 x 64 x f32>
  %joined = prim.reshape %by_position : tensor<1 x sequence x 512 x f32>
  %joined_scaled = prim.mul %joined, %per_512
  %attended = prim.matmul %joined_scaled, %wo
  %h = prim.add %x, %attended

  // The second RMSNorm.
  %h_squared = prim.mul %h, %h
  %h_mean = prim.reduce_mean %h_squared {axes = [2]} : tensor<1 x sequence x 1 x f32>
  %h_padded = prim.add %h_mean, %epsilon
  %h_rms = prim.sqrt %h_padded
  %h_unit = prim.div %h, %h_rms : tensor<1 x sequence x 512 x f32>
  %h_gain = prim.mul %mlp_gain, %per_512
  %h_normed = prim.mul %h_unit, %h_gain

  // SwiGLU: gate * sigmoid(gate) * up.
  %gate = prim.matmul %h_normed, %w_gate : tensor<1 x sequence x 1408 x f32>
  %up = prim.matmul %h_normed, %w_up
  %sigmoid = prim.sigmoid %gate
  %silu = prim.mul %gate, %sigmoid
  %hidden = prim.mul %silu, %up

  // Project back, and add to the residual stream.
  %down = prim.matmul %hidden, %w_down : tensor<1 x sequence x 512 x f32>
  %down_scaled = prim.mul %down, %per_1408
  %y = prim.add %h, %down_scaled
  return %y
}
