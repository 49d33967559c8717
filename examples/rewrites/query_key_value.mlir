// The three projections of an attention layer, which all read x.
// `--script=transforms/horizontal.mlir` makes one op of them. Constant weights would be joined into one wide matrix.
!rows = tensor<128x256xf32>
!weights = tensor<256x256xf32>

func.func @main(%x: !rows, %to_query: !weights, %to_key: !weights, %to_value: !weights) -> (!rows, !rows, !rows) {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !rows
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
  %query = linalg.matmul ins(%x, %to_query : !rows, !weights) outs(%zeros : !rows) -> !rows
  %key = linalg.matmul ins(%x, %to_key : !rows, !weights) outs(%zeros : !rows) -> !rows
  %value = linalg.matmul ins(%x, %to_value : !rows, !weights) outs(%zeros : !rows) -> !rows
  return %query, %key, %value : !rows, !rows, !rows
}
