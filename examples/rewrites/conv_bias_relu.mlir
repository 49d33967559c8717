// relu(conv(x, w) + bias), with a bias for each image and feature, as a diffusion model adds its time step.
// As a GEMM, the images and their pixels are one axis of rows, of which the bias covers only a part.
// `--script=transforms/conv_as_gemm.mlir` looks the bias up by row instead, so that the epilogue shares the GEMM's dispatch.
!image = tensor<4x34x34x16xf32>
!filter = tensor<3x3x16x128xf32>
!result = tensor<4x32x32x128xf32>
#each = affine_map<(n, h, w, f) -> (n, h, w, f)>
#of_image = affine_map<(n, h, w, f) -> (n, f)>

func.func @main(%x: !image, %w: !filter, %bias: tensor<4x128xf32>) -> !result {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !result
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !result) -> !result
  %conv = linalg.conv_2d_nhwc_hwcf ins(%x, %w : !image, !filter) outs(%zeros : !result) -> !result
  %y = linalg.generic {indexing_maps = [#each, #of_image, #each], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%conv, %bias : !result, tensor<4x128xf32>) outs(%empty : !result) {
  ^bb0(%value: f32, %offset: f32, %unused: f32):
    %sum = arith.addf %value, %offset : f32
    %positive = arith.maximumf %sum, %zero : f32
    linalg.yield %positive : f32
  } -> !result
  return %y : !result
}
