// RUN: --split-input-file --verify-diagnostics
func @f(%x: tensor<4xf32>) {
  %y = nn.geul %x // expected-error {{unknown op `nn.geul`; did you mean `nn.gelu`?}}
  return %y
}

// -----
func @f(%x: tensor<4xf32>) {
  %y = nn.softmax %x {axes = 0} // expected-error {{unknown attribute `axes`; did you mean `axis`?}}
  return %y
}

// -----
func @f(%x: tensor<4xf32>) {
  %y = prim.neg %z // expected-error {{%z is not defined here}}
  %z = prim.neg %x
  return %y
}

// -----
func @f(%x: tensor<4xf32>) {
  %x = prim.neg %x // expected-error {{%x is already defined}}
  return %x
}

// -----
func @f(%c: tensor<i1>) {
  prim.if %c { %inner = prim.not %c } {}
  return %inner // expected-error {{%inner is not defined here}}
}

// -----
func @f(%c: tensor<i1>) {
  %y = prim.if %c : tensor<i1> {
    yield %y // expected-error {{%y is not defined here}}
  } {
    yield %c
  }
  return %y
}

// -----
func @f() { return }
func @f() { return } // expected-error {{@f is already defined}}
