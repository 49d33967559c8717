// relu(x @ w), for any number of rows.
#each = affine_map<(i, j) -> (i, j)>
func.func @main(%x: tensor<?x32xf32>, %w: tensor<32x64xf32>) -> tensor<?x64xf32> {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %first : tensor<?x32xf32>
  %empty = tensor.empty(%rows) : tensor<?x64xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x64xf32>) -> tensor<?x64xf32>
  %product = linalg.matmul ins(%x, %w : tensor<?x32xf32>, tensor<32x64xf32>)
      outs(%zeros : tensor<?x64xf32>) -> tensor<?x64xf32>
  %y = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}
      ins(%product : tensor<?x64xf32>) outs(%empty : tensor<?x64xf32>) {
  ^bb0(%value: f32, %unused: f32):
    %positive = arith.maximumf %value, %zero : f32
    linalg.yield %positive : f32
  } -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
