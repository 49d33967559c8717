// Every convolution as a GEMM, with its epilogue on the merged shape.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.conv_to_gemm()
  func.func private @fusion.decompose_broadcasts()
  func.func private @fusion.fuse_elementwise()
  func.func private @fusion.propagate_reshapes()

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.conv_to_gemm() {forced, form = "explicit"} : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.decompose_broadcasts() {forced} : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.propagate_reshapes() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_elementwise() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
