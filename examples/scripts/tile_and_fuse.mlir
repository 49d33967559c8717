// Our rules beside upstream's tiling: the matmuls are joined, and the joined one runs 16 rows at a time.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.fuse_elementwise()
  func.func private @fusion.fuse_horizontal()

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    %maps = transform.structured.match ops{["linalg.map"]} in %model : (!transform.any_op) -> !transform.any_op
    transform.annotate %maps "chosen" : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_elementwise() {only = "chosen"} : () -> ()
      func.call @fusion.fuse_horizontal() {forced, max_group = 2} : () -> ()
    } : !transform.any_op

    %matmuls = transform.structured.match ops{["linalg.matmul"]} in %model : (!transform.any_op) -> !transform.any_op
    %tiled, %loops = transform.structured.tile_using_for %matmuls tile_sizes [16]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
