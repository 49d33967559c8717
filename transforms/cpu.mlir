// The default pipeline for CPUs.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.form_kernels()
  func.func private @fusion.fuse_extremes()
  func.func private @fusion.fuse_loops()
  func.func private @fusion.hoist_encodings()
  func.func private @fusion.rewrite_broadcasts()
  func.func private @fusion.round_products()
  func.func private @fusion.widen_halves()
  func.func private @fusion.winograd()
  transform.named_sequence private @regions.form(!transform.any_op {transform.consumed}) -> !transform.any_op
  transform.named_sequence private @common.prepare(!transform.any_op {transform.readonly})
  transform.named_sequence private @common.fuse(!transform.any_op {transform.readonly})

  // Linalg in, linalg out. This is all that `opt` runs.
  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.include @common.prepare failures(propagate) (%model) : (!transform.any_op) -> ()
    // Before fusion, which would bury work on a broadcast value in the body of a wider op.
    transform.apply_patterns to %model {
      func.call @fusion.rewrite_broadcasts() {onto_operands = false} : () -> ()
    } : !transform.any_op
    transform.include @common.fuse failures(propagate) (%model) : (!transform.any_op) -> ()
    transform.yield
  }

  // `compile` goes on to decide what shares a dispatch, and how its loops run.
  transform.named_sequence @schedule(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.round_products() : () -> ()
    } : !transform.any_op
    // Products of the same data share its rounding.
    transform.apply_cse to %model : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.winograd() : () -> ()
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.widen_halves() : () -> ()
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_loops() : () -> ()
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.fuse_extremes() : () -> ()
    } : !transform.any_op
    transform.apply_patterns to %model {
      func.call @fusion.form_kernels() : () -> ()
    } : !transform.any_op
    transform.yield
  }

  // Runs when contractions are left that no kernel took, such as those of 32-bit integers, and that data tiling speeds up.
  transform.named_sequence @dispatch(%model: !transform.any_op {transform.consumed}) {
    %regions = transform.include @regions.form failures(propagate) (%model) : (!transform.any_op) -> !transform.any_op
    transform.apply_patterns to %regions {
      func.call @fusion.hoist_encodings() : () -> ()
    } : !transform.any_op
    transform.yield
  }
}
