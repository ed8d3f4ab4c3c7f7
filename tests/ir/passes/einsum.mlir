// RUN: --einsum-to-matmul --canonicalize

// The reduction stays inside one op, however long it is.
func.func @long_reduction(%a: tensor<4 x 8192 x f32>, %b: tensor<8192 x 5 x f32>) {
  %y = prim.einsum %a, %b {equation = "ik,kj->ij"}
  return %y
}

// The implicit output is sorted, capitals first.
func.func @implicit_output(%a: tensor<2 x 3 x f32>, %b: tensor<3 x 4 x f32>) {
  %y = prim.einsum %a, %b {equation = " a k , k B "}
  return %y
}

func.func @ellipsis_broadcasts(%a: tensor<n x 1 x 2 x 3 x f32>, %b: tensor<5 x 4 x 3 x f32>) {
  %y = prim.einsum %a, %b {equation = "...ik,...jk->...ij"}
  return %y
}

func.func @repeated_and_lone_labels(%a: tensor<3 x 3 x 2 x f32>, %b: tensor<3 x 4 x f32>) {
  %y = prim.einsum %a, %b {equation = "iil,ij->j"}
  return %y
}

// From the right, every product is with a vector.
func.func @cheapest_order(%a: tensor<64 x 64 x f32>, %b: tensor<64 x 64 x f32>, %v: tensor<64 x f32>) {
  %y = prim.einsum %a, %b, %v {equation = "ij,jk,k->i"}
  return %y
}
