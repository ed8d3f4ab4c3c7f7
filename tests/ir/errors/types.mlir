// RUN: --split-input-file --verify-diagnostics
func @f(%x: tensor<4xf32>) {
  %y = prim.neg %x : tensor<5xf32> // expected-error {{expected tensor<4 x f32>, found tensor<5 x f32>}}
  return %y
}

// -----
func @f(%a: tensor<2x3xf32>, %b: tensor<4x5xf32>) {
  %y = prim.matmul %a, %b // expected-error {{expected equal inner sizes, found 3 in tensor<2 x 3 x f32> and 4}}
  return %y
}

// -----
func @f(%x: tensor<4xf32>) {
  %y = prim.add %x // expected-error {{expected the operands (a, b), found 1}}
  return %y
}

// -----
func @f(%x: tensor<4xf32>) {
  %y, %z = prim.neg %x // expected-error {{expected a name for each result: 1, found 2}}
  return %y
}

// -----
func @f(%x: tensor<4xf32>) {
  %y = nn.softmax %x // expected-error {{expected the attribute `axis`}}
  return %y
}

// -----
func @f(%x: tensor<4xf32>) {
  %y = nn.softmax %x {axis = -1} // expected-error {{`axis` to be a non-negative integer}}
  return %y
}

// -----
func @f() {
  %y = prim.constant {value = 1.0} // expected-error {{expected `:` and the result type}}
  return %y
}

// -----
func @f(%x: tensor<4xf32>) {
  %y = prim.cast %x : tensor<5xf16> // expected-error {{expected tensor<4 x f16>, found tensor<5 x f16>}}
  return %y
}

// -----
func @f(%x: tensor<4xf32>) -> tensor<4xf16> {
  return %x // expected-error {{expected to return (tensor<4 x f16>), found (tensor<4 x f32>)}}
}

// -----
func @f(%x: tensor<1000000000 x 1000000000 x f32>) { return } // expected-error {{above the limit of 64 GiB}}

// -----
func @f(%x: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) { return } // expected-error {{rank 17 is above}}

// -----
func @f(%x: tensor<-1 x f32>) { return } // expected-error {{has the negative dimension -1}}

// -----
func @f(%c: tensor<i1>, %x: tensor<4xi8>) {
  // expected-error @below {{expected each branch to yield [buffer<4 x f32>], found [tensor<4 x i8>]}}
  %y = prim.if %c : buffer<4xf32> { yield %x } { yield %x }
  return %y
}

// -----
func @f(%x: tensor<4 x 4 x f32>) {
  %y = nn.attention %x, %x, %x {scale = 1.0, score = "s +"} // expected-error {{in `score`: expected a number, a variable or an op}}
  return %y
}

// -----
func @f(%x: tensor<4 x 4 x f32>) {
  %y = nn.attention %x, %x, %x {scale = 1.0, score = "reduce_sum(s)"} // expected-error {{to be elementwise}}
  return %y
}

// -----
func @f(%x: tensor<4 x 4 x f32>) {
  %y = nn.attention %x, %x, %x {scale = 1.0, score = "s + x1"} // expected-error {{found `x1`}}
  return %y
}

// -----
func @f(%x: tensor<4 x 4 x f32>) {
  %y = nn.attention %x, %x, %x {scale = 1.0, score = "lt(s, 0)"} // expected-error {{expected `score` to give f32, found i1}}
  return %y
}

// -----
func @f(%x: tensor<4 x 4 x f32>) {
  %y = nn.attention %x, %x, %x {scale = 1.0, score = "s * x0", sink = true} // expected-error {{expected 2 to 4 operands after `v`, found 0}}
  return %y
}
