// Channels-last convolutions; the transposes that are left fuse into their neighbours.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.fuse_elementwise()
  func.func private @fusion.hoist_layouts()

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.hoist_layouts() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_elementwise() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
