// RUN: --fuse

// The variance from two moments, and the mean folded into the bias.
func.func @layer_norm_as_batch_norm(%x: tensor<n x 8 x f32>, %w: tensor<8 x f32>, %b: tensor<8 x f32>) {
  %c0 = prim.constant {value = 0.0} : tensor<f32>
  %c1 = prim.constant {value = 1e-5} : tensor<f32>
  %c2 = prim.constant {value = -0.5} : tensor<f32>
  %m = prim.reduce_mean %x {axes = [1]}
  %s = prim.mul %x, %x
  %second = prim.reduce_mean %s {axes = [1]}
  %first = prim.mul %m, %m
  %v = prim.sub %second, %first
  %safe = prim.max %v, %c0
  %p = prim.add %safe, %c1
  %r = prim.pow %p, %c2
  %gain = prim.mul %r, %w
  %a = prim.mul %x, %gain
  %shift = prim.mul %m, %gain
  %offset = prim.sub %b, %shift
  %y = prim.add %a, %offset
  return %y
}

func.func @rms_norm_with_casts(%x: tensor<n x 8 x f16>, %w: tensor<8 x f16>) {
  %c0 = prim.constant {value = 2.0} : tensor<f32>
  %c1 = prim.constant {value = 8.0} : tensor<f32>
  %c2 = prim.constant {value = 1e-6} : tensor<f32>
  %wide = prim.cast %x : tensor<n x 8 x f32>
  %s = prim.pow %wide, %c0
  %t = prim.reduce_sum %s {axes = [1]}
  %m = prim.div %t, %c1
  %p = prim.add %m, %c2
  %r = prim.sqrt %p
  %u = prim.div %wide, %r
  %narrow = prim.cast %u : tensor<n x 8 x f16>
  %y = prim.mul %w, %narrow
  return %y
}

// The residual is not a bias.
func.func @residual(%x: tensor<n x 8 x f32>, %y: tensor<n x 8 x f32>, %w: tensor<8 x f32>) {
  %n = nn.layer_norm %x, %w {axes = [1], epsilon = 1e-5}
  %z = prim.add %n, %y
  return %z
}

// (x - max) 2 cannot overflow in a masked row, and x 2 can, so the subtraction stays.
func.func @softmax_with_a_low_temperature(%x: tensor<n x 8 x f32>) {
  %c0 = prim.constant {value = 0.5} : tensor<f32>
  %m = prim.reduce_max %x {axes = [1]}
  %d = prim.sub %x, %m
  %h = prim.div %d, %c0
  %e = prim.exp %h
  %s = prim.reduce_sum %e {axes = [1]}
  %y = prim.div %e, %s
  return %y
}

func.func @variance_as_covariance(%x: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %m = prim.reduce_mean %x {axes = [1]}
  %c = prim.sub %x, %m
  %s = prim.mul %c, %x
  %v = prim.reduce_mean %s {axes = [1]}
  %p = prim.add %v, %epsilon
  %r = prim.sqrt %p
  %y = prim.div %c, %r
  return %y
}

func.func @means_as_matmuls(%x: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %average = prim.constant {value = 0.25} : tensor<4 x 1 x f32>
  %m = prim.matmul %x, %average
  %c = prim.sub %x, %m
  %s = prim.mul %c, %c
  %v = prim.matmul %s, %average
  %p = prim.add %v, %epsilon
  %r = prim.sqrt %p
  %y = prim.div %c, %r
  return %y
}

func.func @squares_as_matmul(%x: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %count = prim.constant {value = 4.0} : tensor<f32>
  %row = prim.reshape %x : tensor<n x 1 x 4 x f32>
  %column = prim.reshape %x : tensor<n x 4 x 1 x f32>
  %dot = prim.matmul %row, %column
  %s = prim.reshape %dot : tensor<n x 1 x f32>
  %v = prim.div %s, %count
  %p = prim.add %v, %epsilon
  %r = prim.sqrt %p
  %y = prim.div %x, %r
  return %y
}

// The weight takes in the root of the width.
func.func @length_and_weight(%x: tensor<n x 4 x f32>) {
  %w = prim.constant {value = [0.5, -2.0, 3.0, 1.5]} : tensor<4 x f32>
  %s = prim.mul %x, %x
  %t = prim.reduce_sum %s {axes = [1]}
  %r = prim.sqrt %t
  %u = prim.div %x, %r
  %y = prim.mul %u, %w
  return %y
}

func.func @weight_after_idle_parameters(%x: tensor<n x 4 x f32>) {
  %w = prim.constant {value = [0.5, -2.0, 3.0, 1.5]} : tensor<4 x f32>
  %ones = prim.constant {value = 1.0} : tensor<4 x f32>
  %bias = prim.constant {value = 0.0} : tensor<4 x f32>
  %u = nn.layer_norm %x, %ones, %bias {axes = [1], epsilon = 1e-5}
  %y = prim.mul %u, %w
  return %y
}

func.func @squares_of_the_opposite(%x: tensor<n x 4 x f32>, %w: tensor<4 x f32>, %b: tensor<4 x f32>) {
  %m = prim.reduce_mean %x {axes = [1]}
  %opposite = prim.sub %m, %x
  %s = prim.mul %opposite, %opposite
  %v = prim.reduce_mean %s {axes = [1]}
  %r = prim.sqrt %v
  %c = prim.sub %x, %m
  %u = prim.div %c, %r
  %p = prim.mul %u, %w
  %y = prim.add %p, %b
  return %y
}

func.func @root_from_a_logarithm(%x: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %c = prim.constant {value = -0.5} : tensor<f32>
  %s = prim.mul %x, %x
  %m = prim.reduce_mean %s {axes = [1]}
  %p = prim.add %m, %epsilon
  %l = prim.log %p
  %h = prim.mul %l, %c
  %r = prim.exp %h
  %y = prim.mul %x, %r
  return %y
}

func.func @magnitude_of_the_variance(%x: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %s = prim.mul %x, %x
  %m = prim.reduce_mean %s {axes = [1]}
  %a = prim.abs %m
  %p = prim.add %a, %epsilon
  %r = prim.sqrt %p
  %y = prim.div %x, %r
  return %y
}

func.func @epsilon_inside_the_mean(%x: tensor<n x 4 x f32>) {
  %epsilon = prim.constant {value = 1e-5} : tensor<f32>
  %s = prim.mul %x, %x
  %p = prim.add %s, %epsilon
  %m = prim.reduce_mean %p {axes = [1]}
  %r = prim.sqrt %m
  %y = prim.div %x, %r
  return %y
}

func.func @symbolic_width(%x: tensor<2 x n x f32>) {
  %n = prim.dim {values = [n]} : tensor<i64>
  %count = prim.cast %n : tensor<f32>
  %s = prim.mul %x, %x
  %t = prim.reduce_sum %s {axes = [1]}
  %m = prim.div %t, %count
  %r = prim.sqrt %m
  %y = prim.div %x, %r
  return %y
}

func.func @weight_as_an_offset(%x: tensor<n x 4 x f32>, %w: tensor<4 x f32>) {
  %n = nn.rms_norm %x {axes = [1], epsilon = 1e-5}
  %p = prim.mul %n, %w
  %y = prim.add %n, %p
  return %y
}

// The statistics are in f64, for which f32 has room.
func.func @torchscript_in_f16(%x: tensor<n x 4 x f16>, %w: tensor<4 x f16>, %b: tensor<4 x f16>) {
  %two = prim.constant {value = 2.0} : tensor<f64>
  %epsilon = prim.constant {value = 1e-5} : tensor<f64>
  %m = prim.reduce_mean %x {axes = [1]}
  %c = prim.sub %x, %m
  %wide = prim.cast %c : tensor<n x 4 x f64>
  %s = prim.pow %wide, %two
  %v = prim.reduce_mean %s {axes = [1]}
  %p = prim.add %v, %epsilon
  %r = prim.sqrt %p
  %u = prim.div %wide, %r
  %narrow = prim.cast %u : tensor<n x 4 x f16>
  %g = prim.mul %narrow, %w
  %y = prim.add %g, %b
  return %y
}

// Keras 2 through tf2onnx: each row is a channel, and the statistics pass through vectors.
func.func @keras_as_a_batch_norm(%x: tensor<1 x n x 4 x 1 x f32>) {
  %count = prim.constant {value = 4.0} : tensor<f32>
  %epsilon = prim.constant {value = 1e-3} : tensor<f32>
  %one = prim.constant {value = 1.0} : tensor<f32>
  %m = prim.reduce_mean %x {axes = [0, 2, 3]}
  %d = prim.sub %x, %m
  %s = prim.mul %d, %d
  %t = prim.reduce_sum %s {axes = [0, 2, 3]}
  %flat = prim.reshape %t : tensor<n x f32>
  %v = prim.div %flat, %count
  %mean = prim.reshape %m : tensor<n x 1 x 1 x f32>
  %variance = prim.reshape %v : tensor<n x 1 x 1 x f32>
  %p = prim.add %variance, %epsilon
  %r = prim.sqrt %p
  %i = prim.div %one, %r
  %c = prim.sub %x, %mean
  %y = prim.mul %c, %i
  return %y
}
