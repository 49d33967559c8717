// Elementwise fusion alone, where it pays.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.fuse_elementwise()

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.fuse_elementwise() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
