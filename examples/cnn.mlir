// A small residual CNN in PyTorch's layout: two convolutions, a skip connection and a pooled softmax.
func.func @main(%image: tensor<1x3x56x56xf32>) -> tensor<1x32xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<1x32x56x56xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<1x32x56x56xf32>) -> tensor<1x32x56x56xf32>

  %padded1 = tensor.pad %image low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %h: index, %w: index):
    tensor.yield %zero : f32
  } : tensor<1x3x56x56xf32> to tensor<1x3x58x58xf32>
  %flat1 = func.call @weights() : () -> tensor<9216xf32>
  %some1 = tensor.extract_slice %flat1[0] [864] [1] : tensor<9216xf32> to tensor<864xf32>
  %filter1 = tensor.expand_shape %some1 [[0, 1, 2, 3]] output_shape [32, 3, 3, 3] : tensor<864xf32> into tensor<32x3x3x3xf32>
  %conv1 = linalg.conv_2d_nchw_fchw ins(%padded1, %filter1 : tensor<1x3x58x58xf32>, tensor<32x3x3x3xf32>) outs(%zeros : tensor<1x32x56x56xf32>) -> tensor<1x32x56x56xf32>
  %relu1 = linalg.map { arith.maximumf } ins(%conv1, %zeros : tensor<1x32x56x56xf32>, tensor<1x32x56x56xf32>) outs(%empty : tensor<1x32x56x56xf32>)

  %padded2 = tensor.pad %relu1 low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %h: index, %w: index):
    tensor.yield %zero : f32
  } : tensor<1x32x56x56xf32> to tensor<1x32x58x58xf32>
  %flat2 = func.call @weights() : () -> tensor<9216xf32>
  %some2 = tensor.extract_slice %flat2[0] [9216] [1] : tensor<9216xf32> to tensor<9216xf32>
  %filter2 = tensor.expand_shape %some2 [[0, 1, 2, 3]] output_shape [32, 32, 3, 3] : tensor<9216xf32> into tensor<32x32x3x3xf32>
  %conv2 = linalg.conv_2d_nchw_fchw ins(%padded2, %filter2 : tensor<1x32x58x58xf32>, tensor<32x32x3x3xf32>) outs(%zeros : tensor<1x32x56x56xf32>) -> tensor<1x32x56x56xf32>
  %joined = linalg.map { arith.addf } ins(%conv2, %relu1 : tensor<1x32x56x56xf32>, tensor<1x32x56x56xf32>) outs(%empty : tensor<1x32x56x56xf32>)
  %relu2 = linalg.map { arith.maximumf } ins(%joined, %zeros : tensor<1x32x56x56xf32>, tensor<1x32x56x56xf32>) outs(%empty : tensor<1x32x56x56xf32>)

  %scores = tensor.empty() : tensor<1x32xf32>
  %lowest = linalg.fill ins(%zero : f32) outs(%scores : tensor<1x32xf32>) -> tensor<1x32xf32>
  %pooled = linalg.reduce { arith.maximumf } ins(%relu2 : tensor<1x32x56x56xf32>) outs(%lowest : tensor<1x32xf32>) dimensions = [2, 3]
  %classes = linalg.softmax dimension(1) ins(%pooled : tensor<1x32xf32>) outs(%scores : tensor<1x32xf32>) -> tensor<1x32xf32>
  return %classes : tensor<1x32xf32>
}

// The weights are sin(i * i mod 1009) / 8, which keeps this file short. They are computed while compiling.
func.func private @weights() -> tensor<9216xf32> {
  %scale = arith.constant 0.125 : f32
  %period = arith.constant 1009 : index
  %empty = tensor.empty() : tensor<9216xf32>
  %weights = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%empty : tensor<9216xf32>) {
  ^bb0(%unused: f32):
    %i = linalg.index 0 : index
    %square = arith.muli %i, %i : index
    %small = arith.remui %square, %period : index
    %integer = arith.index_cast %small : index to i32
    %angle = arith.sitofp %integer : i32 to f32
    %sine = math.sin %angle : f32
    %weight = arith.mulf %sine, %scale : f32
    linalg.yield %weight : f32
  } -> tensor<9216xf32>
  return %weights : tensor<9216xf32>
}
