// The length of each row of x * tanh(broadcast(scale)), as an exporter writes a gate that is expanded to its data.
// `--script=transforms/reductions.mlir` moves the broadcast below the tanh, which then runs on one row and not on all.
!row = tensor<512xf32>
!rows = tensor<256x512xf32>
!lengths = tensor<256xf32>

func.func @main(%x: !rows, %scale: !row) -> !lengths {
  %zero = arith.constant 0.0 : f32
  %rows = tensor.empty() : !rows
  %lengths = tensor.empty() : !lengths
  %scales = linalg.broadcast ins(%scale : !row) outs(%rows : !rows) dimensions = [0]
  %gains = linalg.elementwise <tanh> ins(%scales : !rows) outs(%rows : !rows) -> !rows
  %scaled = linalg.elementwise <mul> ins(%x, %gains : !rows, !rows) outs(%rows : !rows) -> !rows
  %squares = linalg.elementwise <square> ins(%scaled : !rows) outs(%rows : !rows) -> !rows
  %zeros = linalg.fill ins(%zero : f32) outs(%lengths : !lengths) -> !lengths
  %sums = linalg.reduce { arith.addf } ins(%squares : !rows) outs(%zeros : !lengths) dimensions = [1]
  %y = linalg.elementwise <sqrt> ins(%sums : !lengths) outs(%lengths : !lengths) -> !lengths
  return %y : !lengths
}
