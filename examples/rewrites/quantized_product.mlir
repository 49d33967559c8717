// relu(x @ ((q - zero) * scale)), with weights in bytes, as IREE's data tiling leaves it: a region with encoded operands.
// `--script=transforms/encodings.mlir` moves the encodings out of the region, so that the weights are packed as they are
// dequantized, and has the activation run on the packed result.
#lhs = affine_map<(m, n, k) -> (m, k)>
#rhs = affine_map<(m, n, k) -> (k, n)>
#out = affine_map<(m, n, k) -> (m, n)>
#each = affine_map<(k, n) -> (k, n)>
#of_column = affine_map<(k, n) -> (n)>
#of_lhs = #iree_encoding.encoding<operand_index = 0 : index, op_type = matmul, element_types = [f32, f32, f32],
    user_indexing_maps = [#lhs, #rhs, #out], iteration_sizes = [128, 512, 512]>
#of_rhs = #iree_encoding.encoding<operand_index = 1 : index, op_type = matmul, element_types = [f32, f32, f32],
    user_indexing_maps = [#lhs, #rhs, #out], iteration_sizes = [128, 512, 512]>
#of_out = #iree_encoding.encoding<operand_index = 2 : index, op_type = matmul, element_types = [f32, f32, f32],
    user_indexing_maps = [#lhs, #rhs, #out], iteration_sizes = [128, 512, 512]>
!data = tensor<128x512xf32>
!weights = tensor<512x512xf32>
!encoded_data = tensor<128x512xf32, #of_lhs>
!encoded_weights = tensor<512x512xf32, #of_rhs>
!encoded_result = tensor<128x512xf32, #of_out>

func.func @main(%x: !data, %q: tensor<512x512xi8>, %zero_points: tensor<512xf32>, %scales: tensor<512xf32>) -> !data {
  %room = tensor.empty() : !weights
  %w = linalg.generic {indexing_maps = [#each, #of_column, #of_column, #each], iterator_types = ["parallel", "parallel"]}
      ins(%q, %zero_points, %scales : tensor<512x512xi8>, tensor<512xf32>, tensor<512xf32>) outs(%room : !weights) {
  ^bb0(%byte: i8, %zero_point: f32, %scale: f32, %unused: f32):
    %wide = arith.sitofp %byte : i8 to f32
    %steps = arith.subf %wide, %zero_point : f32
    %weight = arith.mulf %steps, %scale : f32
    linalg.yield %weight : f32
  } -> !weights
  %y = flow.dispatch.region -> (!data) {
    %left = iree_encoding.set_encoding %x : !data -> !encoded_data
    %right = iree_encoding.set_encoding %w : !weights -> !encoded_weights
    %zero = arith.constant 0.0 : f32
    %empty = tensor.empty() : !encoded_result
    %zeros = linalg.fill ins(%zero : f32) outs(%empty : !encoded_result) -> !encoded_result
    %product = linalg.matmul ins(%left, %right : !encoded_data, !encoded_weights) outs(%zeros : !encoded_result) -> !encoded_result
    %plain = iree_encoding.unset_encoding %product : !encoded_result -> !data
    %result = tensor.empty() : !data
    %active = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}
        ins(%plain : !data) outs(%result : !data) {
    ^bb0(%sum: f32, %unused: f32):
      %positive = arith.maximumf %sum, %zero : f32
      linalg.yield %positive : f32
    } -> !data
    flow.return %active : !data
  }
  return %y : !data
}
