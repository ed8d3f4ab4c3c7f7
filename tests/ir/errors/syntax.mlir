// RUN: --split-input-file --verify-diagnostics
// expected-error @+1 {{this is IR version 2; this eggfuse reads up to version 1}}
module version 2 { whatever the future holds ? }

// -----
func @f(%x: tensor<4xf32>) {
  %y = prim.neg %x
} // expected-error {{found `}`}}

// -----
// expected-error @below {{expected `:`, found `tensor`}}
func @f(%x tensor<4xf32>) { return }

// -----
func @f(%x: tensor<?x4xf32>) { return }
// expected-error @above {{name the dimension}}

// -----
func @f(%x: tensor<batchxsequencexf32>) { return }
// expected-error @-1 {{put spaces around each `x`}}

// -----
func @f(%x: tensor<4 x float>) { return } // expected-error {{expected an element type}}

// -----
func @f(%x: memref<4xf32>) { return } // expected-error {{expected `tensor` or `buffer`, found `memref`}}

// -----
func @f(%x: tensor<mod(n, 2) x f32>) { return } // expected-error {{expected `min`, `max` or `floordiv`}}

// -----
// expected-error @below {{this string does not end on its line}}
module attributes {a = "open} {}

// -----
module attributes {a = "\q"} {} // expected-error {{two hexadecimal digits after}}

// -----
module attributes {a = hex"abc"} {} // expected-error {{two hexadecimal digits for each byte}}

// -----
module attributes {a = 9223372036854775808} {} // expected-error {{this integer does not fit in 64 bits}}

// -----
module attributes {a = 1e999} {} // expected-error {{this float does not fit in 64 bits}}

// -----
module attributes {a = 1, a = 2} {} // expected-error {{`a` is given twice}}
