// The default pipeline for GPUs.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.decompose_broadcasts()
  func.func private @fusion.form_kernels()
  func.func private @fusion.fuse_reductions()
  func.func private @fusion.propagate_reshapes()
  transform.named_sequence private @common.graph(!transform.any_op {transform.readonly})

  // Linalg in, linalg out. This is all that `opt` runs.
  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.include @common.graph failures(propagate) (%model) : (!transform.any_op) -> ()
    // An epilogue that a reshape still parts from its product joins it.
    transform.apply_patterns to %model {
      func.call @fusion.decompose_broadcasts() : () -> ()
      func.call @fusion.propagate_reshapes() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }

  // `compile` goes on to decide what shares a dispatch, and how its threads share the work.
  transform.named_sequence @schedule(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.form_kernels() : () -> ()
    } : !transform.any_op
    // What no kernel took is left to IREE, with the reductions of a row and the ops around them in one dispatch.
    transform.apply_patterns to %model {
      func.call @fusion.fuse_reductions() : () -> ()
    } : !transform.any_op
    transform.yield
  }
}
