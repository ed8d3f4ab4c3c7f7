// Two contractions written as einsums: a projection into 4 heads, then each head's similarities.
// `ir-opt examples/einsum.mlir --einsum-to-matmul` turns each into a matmul between changes of layout.
func.func @main(%x: tensor<batch x sequence x 64 x f32>, %weight: tensor<64 x 4 x 16 x f32>) {
  %heads = prim.einsum %x, %weight {equation = "bsd,dhe->bshe"} : tensor<batch x sequence x 4 x 16 x f32>
  %similarity = prim.einsum %heads, %heads {equation = "bshe,bthe->bhst"}
    : tensor<batch x 4 x sequence x sequence x f32>
  return %similarity
}
