// For IR that already has dispatch regions and encodings.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.hoist_encodings()

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.hoist_encodings() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
