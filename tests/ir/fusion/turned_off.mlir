// RUN: --fuse --fusion attention=off,rms_norm=off,swiglu=off

func.func @softmax_remains(%q: tensor<2 x s x 8 x f32>, %k: tensor<2 x t x 8 x f32>, %v: tensor<2 x t x 8 x f32>) {
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %s = prim.matmul %q, %keys
  %e = prim.exp %s
  %sum = prim.reduce_sum %e {axes = [2]}
  %p = prim.div %e, %sum
  %y = prim.matmul %p, %v
  return %y
}

func.func @silu_remains(%x: tensor<n x 8 x f32>, %y: tensor<n x 8 x f32>) {
  %s = prim.sigmoid %x
  %p = prim.mul %x, %s
  %z = prim.mul %p, %y
  return %z
}

// LayerNorm is found by way of RMSNorm, whether that is wanted or not.
func.func @layer_norm_remains(%x: tensor<n x 8 x f32>) {
  %m = prim.reduce_mean %x {axes = [1]}
  %c = prim.sub %x, %m
  %s = prim.mul %c, %c
  %v = prim.reduce_mean %s {axes = [1]}
  %r = prim.sqrt %v
  %y = prim.div %c, %r
  return %y
}
