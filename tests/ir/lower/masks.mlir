// RUN: --canonicalize --lower

// A window over counted positions, with a prefix that is written into it, padding, and a bias that is looked up.
func.func @main(%q: tensor<2 x n x 8 x f32>, %is_token: tensor<n x i1>, %table: tensor<9 x 2 x f32>) {
  %one = prim.constant {value = 1} : tensor<i64>
  %eight = prim.constant {value = 8} : tensor<i64>
  %yes = prim.constant {value = true} : tensor<i1>
  %ones = prim.broadcast %one : tensor<n x n x i64>
  %queries = prim.cumsum %ones {axis = 0}
  %keys = prim.cumsum %ones {axis = 1}
  %distance = prim.sub %queries, %keys
  %near = prim.abs %distance
  %window = prim.le %near, %eight

  %rows = prim.iota {size = n}
  %row = prim.reshape %rows : tensor<n x 1 x i64>
  %length = prim.dim {values = [n]} : tensor<i64>
  %starts = prim.mul %row, %length
  %columns = prim.iota {size = min(n, 4)}
  %places = prim.add %starts, %columns
  %list = prim.reshape %places : tensor<n*min(n, 4) x i64>
  %flat = prim.reshape %window : tensor<n*n x i1>
  %shown = prim.broadcast %yes : tensor<n*min(n, 4) x i1>
  %written = prim.scatter %flat, %list, %shown
  %with_prefix = prim.reshape %written : tensor<n x n x i1>
  %visible = prim.and %with_prefix, %is_token

  %bucket = prim.min %near, %eight
  %biases = prim.gather %table, %bucket {axis = 0}
  %bias = prim.transpose %biases {perm = [2, 0, 1]}
  %y = nn.attention %q, %q, %q, %visible, %bias {scale = 0.25, score = "select(x0, s + x1, -1e9)"}
  return %y
}
