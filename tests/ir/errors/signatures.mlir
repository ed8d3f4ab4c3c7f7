// RUN: --split-input-file --verify-diagnostics
// expected-error @below {{two parameters are named "a"}}
func @f(%a: tensor<f32>, %b: tensor<f32> {name = "a"}) { return }

// -----
// expected-error @below {{no parameter binds the symbol n}}
func @f(%x: tensor<2 * n x f32>) { return }

// -----
func @f(%x: tensor<n x f32>) {
  guard m <= n // expected-error {{no parameter binds the symbol m}}
  return
}

// -----
func @f() {
  %d = prim.dim {values = [m]} : tensor<i64> // expected-error {{prim.dim: no parameter binds the symbol m}}
  return %d
}

// -----
// expected-error @below {{to be one integer or boolean, found tensor<2 x i64>}}
func @f(%n: tensor<2xi64> {binds = n}) { return }

// -----
// expected-error @below {{expected `name = "..."`, `binds = symbol`}}
func @f(%n: tensor<i64> {binds = n + 1}) { return }

// -----
// expected-error @below {{tied to "a", to be tensor<2 x f32>, found tensor<3 x f32>}}
func @f(%a: tensor<2xf32>, %b: tensor<3xf32>) -> (tensor<3xf32> {tied = %a}) { return %b }

// -----
// expected-error @below {{two outputs are tied to the parameter "a"}}
func @f(%a: tensor<f32>) -> (tensor<f32> {tied = %a}, tensor<f32> {tied = %a}) { return %a, %a }

// -----
// expected-error @below {{%y is not a parameter}}
func @f(%a: tensor<f32>) -> (tensor<f32> {tied = %y}) {
  %y = prim.neg %a
  return %y
}
