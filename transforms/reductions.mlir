// Each softmax or norm in one dispatch.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.fuse_elementwise()
  func.func private @fusion.fuse_reductions()
  func.func private @fusion.propagate_reshapes()
  func.func private @fusion.rewrite_broadcasts()

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.rewrite_broadcasts() : () -> ()
      func.call @fusion.propagate_reshapes() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_elementwise() : () -> ()
      func.call @fusion.fuse_reductions() {regions = false} : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_reductions() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
