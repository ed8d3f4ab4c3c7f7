// One layer of an encoder, and the sum over each text's real tokens. No output depends on the padding, so a run
// computes none of it:
//
//     ir-opt examples/padded_batch.mlir --fuse --drop-padding --explain
func.func @main(%x: tensor<batch x sequence x 8 x f32>, %mask: tensor<batch x sequence x i64>, %w: tensor<8 x 8 x f32>) {
  %h = prim.matmul %x, %w
  %keys = prim.reshape %mask : tensor<batch x 1 x sequence x i64>
  %is_seen = prim.cast %keys : tensor<batch x 1 x sequence x i1>
  %zero = prim.constant {value = 0.0} : tensor<f32>
  %least = prim.constant {value = -3.4028235e38} : tensor<f32>
  %bias = prim.select %is_seen, %zero, %least
  %columns = prim.transpose %h {perm = [0, 2, 1]}
  %products = prim.matmul %h, %columns
  %scores = prim.add %products, %bias
  %weights = nn.softmax %scores {axis = 2}
  %attended = prim.matmul %weights, %h
  %hidden = prim.matmul %attended, %w

  %tokens = prim.reshape %mask : tensor<batch x sequence x 1 x i64>
  %counts = prim.cast %tokens : tensor<batch x sequence x 1 x f32>
  %real = prim.mul %hidden, %counts
  %sum = prim.reduce_sum %real {axes = [1]}
  return %sum
}
