// RUN: --split-input-file --verify-diagnostics
func @f(%x: buffer<8 x f32>) {
  %y = loop.output : buffer<8 x f32>
  loop.nest {extents = [9]} { // expected-error {{within a buffer of 8 elements, found one from 0 to 8}}
    %0 = loop.load %x {strides = [1]}
    loop.store %0, %y {strides = [1]}
  }
  return %y
}

// -----
// One past the end, whatever n is.
func @f(%x: buffer<n x 4 x f32>) {
  %y = loop.output : buffer<n x 4 x f32>
  loop.nest {extents = [n, 4]} { // expected-error {{expected an access within a buffer}}
    %0 = loop.load %x {offset = 1, strides = [4, 1]}
    loop.store %0, %y {strides = [4, 1]}
  }
  return %y
}

// -----
// A branch that is never taken may leave its buffers.
func @f(%x: buffer<n x f32>) {
  %y = loop.output : buffer<n x f32>
  loop.if {when = 0} {
    loop.nest {extents = [n]} {
      %0 = loop.load %x {offset = 1, strides = [1]}
      loop.store %0, %y {strides = [1]}
    }
  } {
  }
  return %y
}

// -----
func @f(%x: buffer<n x f32>) {
  %y = loop.output : buffer<n x f32>
  loop.nest {extents = [2, 4]} { // expected-error {{expected a store whose axes do not overlap}}
    %0 = loop.load %x {strides = [4, 1]}
    loop.store %0, %y {strides = [3, 1]}
  }
  return %y
}

// -----
func @f(%x: buffer<8 x f32>) {
  loop.nest {extents = [8]} { // expected-error {{cannot write to a weight, a constant, or a parameter}}
    %0 = loop.load %x {strides = [1]}
    loop.store %0, %x {strides = [1]}
  }
  return
}

// -----
func @f(%x: buffer<8 x f32>) {
  %y = loop.output : buffer<8 x f32>
  loop.nest {extents = [8]} {
    %0 = loop.load %x {strides = [1, 1]} // expected-error {{expected 1 strides, one for each loop, found 2}}
    loop.store %0, %y {strides = [1]}
  }
  return %y
}

// -----
func @f(%x: buffer<8 x f32>) {
  loop.nest {extents = [-1]} { // expected-error {{the size -1 is negative}}
  }
  return
}

// -----
func @f(%x: tensor<8 x f32>) { // expected-error {{expected a lowered function}}
  loop.nest {extents = [8]} {
  }
  return %x
}

// -----
func @f(%a: buffer<2 x f32>) {
  %g = loop.global : buffer<1 x f32>
  // expected-error @+1 {{cannot write a loop.global}}
  loop.matmul %a, %a {extents = [1, 1], depth = 2, strides = [[0, 1], [1, 0]]} (%product: f32) {
    loop.store %product, %g {strides = [1, 1]}
  }
  return
}

// -----
func @f(%x: buffer<4 x 4 x f32>) {
  %y = loop.output : buffer<4 x 4 x f32>
  // expected-error @+1 {{loop.attention: expected the last stride of `k` to be 1}}
  loop.attention %y, %x, %x, %x {extents = [4, 4, 4, 4], scale = 1.0, strides = [[4, 1], [4, 1], [1, 4], [4, 1]]}
  return %y
}

// -----
func @f(%x: buffer<4 x f32>) {
  %y = loop.output : buffer<5 x f32>
  loop.call %y, %x {op = "prim.cumsum", attrs = ["axis", 0]} // expected-error {{expected buffers for [tensor<4 x f32>]}}
  return %y
}

// -----
func @f(%a: buffer<4 x f32>) {
  %y = loop.output : buffer<2 x f32>
  // expected-error @+1 {{the products of exactly one width}}
  loop.matmul %a, %a, %a {extents = [1, 2], depth = 2, widths = [2, 1], strides = [[0, 1], [2, 1], [1, 0]]} (%wide: f32, %narrow: f32) {
    %sum = prim.add %wide, %narrow
    loop.store %sum, %y {strides = [0, 1]}
  }
  return %y
}

// -----
func @f(%a: buffer<4 x f32>) {
  %y = loop.output : buffer<1 x f32>
  // expected-error @+1 {{within a buffer of 1 elements}}
  loop.matmul %a, %a, %a {extents = [1, 1], depth = 2, widths = [1, 2], strides = [[0, 1], [1, 0], [2, 1]]} (%narrow: f32, %wide: f32) {
    loop.store %wide, %y {strides = [0, 1]}
  }
  return %y
}

// -----
func @f(%a: buffer<4 x f32>) {
  // expected-error @+1 {{one for each side}}
  loop.matmul %a, %a {extents = [1, 1], depth = 2, widths = [1, 2], strides = [[0, 1], [1, 0]]} (%product: f32) {}
  return
}
