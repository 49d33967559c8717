// A gated layer whose weights are arguments: (relu(x @ gate) * (x @ up)) / 8.
func.func @main(%x: tensor<32x64xf32>, %gate: tensor<64x128xf32>, %up: tensor<64x128xf32>) -> tensor<32x128xf32> {
  %zero = arith.constant 0.0 : f32
  %eight = arith.constant 8.0 : f32
  %empty = tensor.empty() : tensor<32x128xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<32x128xf32>) -> tensor<32x128xf32>
  %a = linalg.matmul ins(%x, %gate : tensor<32x64xf32>, tensor<64x128xf32>) outs(%zeros : tensor<32x128xf32>) -> tensor<32x128xf32>
  %b = linalg.matmul ins(%x, %up : tensor<32x64xf32>, tensor<64x128xf32>) outs(%zeros : tensor<32x128xf32>) -> tensor<32x128xf32>
  %relu = linalg.map { arith.maximumf } ins(%a, %zeros : tensor<32x128xf32>, tensor<32x128xf32>) outs(%empty : tensor<32x128xf32>)
  %gated = linalg.map { arith.mulf } ins(%relu, %b : tensor<32x128xf32>, tensor<32x128xf32>) outs(%empty : tensor<32x128xf32>)
  %scaled = linalg.map ins(%gated : tensor<32x128xf32>) outs(%empty : tensor<32x128xf32>)
    (%value: f32, %unused: f32) {
      %quotient = arith.divf %value, %eight : f32
      linalg.yield %quotient : f32
    }
  return %scaled : tensor<32x128xf32>
}
