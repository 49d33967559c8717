// Sibling contractions joined in groups of up to eight, where it pays.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.fuse_elementwise()
  func.func private @fusion.fuse_horizontal()
  func.func private @fusion.propagate_reshapes()

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.propagate_reshapes() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_elementwise() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_horizontal() {max_group = 8} : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
