// A rule from a plugin, and then the default pipeline for CPUs.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.multiply_by_reciprocal()
  transform.named_sequence private @cpu.graph(!transform.any_op {transform.readonly})
  transform.named_sequence private @cpu.schedule(!transform.any_op {transform.readonly})

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.multiply_by_reciprocal() : () -> ()
    } : !transform.any_op
    transform.include @cpu.graph failures(propagate) (%model) : (!transform.any_op) -> ()
    transform.yield
  }

  transform.named_sequence @schedule(%model: !transform.any_op {transform.readonly}) {
    transform.include @cpu.schedule failures(propagate) (%model) : (!transform.any_op) -> ()
    transform.yield
  }
}
