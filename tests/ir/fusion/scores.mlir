// RUN: --fuse

func.func @capped(%q: tensor<4 x n x 8 x f32>, %keys: tensor<4 x 8 x n x f32>, %v: tensor<4 x n x 8 x f32>, %mask: tensor<n x f32>) {
  %cap = prim.constant {value = 50.0} : tensor<f32>
  %products = prim.matmul %q, %keys
  %scaled = prim.div %products, %cap
  %bounded = prim.tanh %scaled
  %capped = prim.mul %bounded, %cap
  %scores = prim.add %capped, %mask
  %weights = nn.softmax %scores {axis = 2}
  %y = prim.matmul %weights, %v
  return %y
}

func.func @leaky_and_decayed(%q: tensor<4 x n x 8 x f32>, %keys: tensor<4 x 8 x n x f32>, %v: tensor<4 x n x 8 x f32>, %decay: tensor<n x n x f32>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %slope = prim.constant {value = 0.2} : tensor<f32>
  %products = prim.matmul %q, %keys
  %is_negative = prim.lt %products, %zero
  %leaked = prim.mul %products, %slope
  %activated = prim.select %is_negative, %leaked, %products
  %scores = prim.mul %activated, %decay
  %weights = nn.softmax %scores {axis = 2}
  %y = prim.matmul %weights, %v
  return %y
}

func.func @sink_as_a_column(%q: tensor<4 x n x 8 x f32>, %keys: tensor<4 x 8 x n x f32>, %v: tensor<4 x n x 8 x f32>, %sink: tensor<4 x 1 x 1 x f32>) {
  %products = prim.matmul %q, %keys
  %column = prim.broadcast %sink : tensor<4 x n x 1 x f32>
  %scores = prim.concat %products, %column {axis = 2}
  %all = nn.softmax %scores {axis = 2}
  %weights = prim.slice %all {axis = 2, start = 0, size = n}
  %y = prim.matmul %weights, %v
  return %y
}

func.func @sink_in_the_denominator(%q: tensor<4 x n x 8 x f32>, %keys: tensor<4 x 8 x n x f32>, %v: tensor<4 x n x 8 x f32>, %sink: tensor<4 x 1 x 1 x f32>) {
  %scores = prim.matmul %q, %keys
  %max = prim.reduce_max %scores {axes = [2]}
  %shifted = prim.sub %scores, %max
  %exp = prim.exp %shifted
  %sum = prim.reduce_sum %exp {axes = [2]}
  %shifted_sink = prim.sub %sink, %max
  %extra = prim.exp %shifted_sink
  %total = prim.add %sum, %extra
  %weights = prim.div %exp, %total
  %y = prim.matmul %weights, %v
  return %y
}

// Each two neighbouring heads make one.
func.func @differential(%q: tensor<4 x n x 8 x f32>, %keys: tensor<4 x 8 x n x f32>, %v: tensor<2 x 1 x n x 8 x f32>, %lambda: tensor<f32>) {
  %scores = prim.matmul %q, %keys
  %all = nn.softmax %scores {axis = 2}
  %pairs = prim.reshape %all : tensor<2 x 2 x n x n x f32>
  %first = prim.slice %pairs {axis = 1, start = 0, size = 1}
  %second = prim.slice %pairs {axis = 1, start = 1, size = 1}
  %scaled = prim.mul %lambda, %second
  %weights = prim.sub %first, %scaled
  %y = prim.matmul %weights, %v
  return %y
}

func.func @normalised_squares(%q: tensor<4 x n x 8 x f32>, %keys: tensor<4 x 8 x n x f32>, %v: tensor<4 x n x 8 x f32>, %visible: tensor<n x n x i1>) {
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %products = prim.matmul %q, %keys
  %positive = prim.max %products, %zero
  %squares = prim.mul %positive, %positive
  %weights = prim.select %visible, %squares, %zero
  %total = prim.reduce_sum %weights {axes = [2]}
  %weighted = prim.matmul %weights, %v
  %y = prim.div %weighted, %total
  return %y
}

func.func @perceptron(%x: tensor<n x 8 x f32>, %up: tensor<8 x 32 x f32>, %down: tensor<32 x 8 x f32>) {
  %hidden = prim.matmul %x, %up
  %activated = prim.tanh %hidden
  %y = prim.matmul %activated, %down
  return %y
}
