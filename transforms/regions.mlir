// IREE's own steps from global optimization to dispatch regions with data-tiling encodings. No phase of
// iree-compile stops there, so a `@dispatch` sequence includes this as `@regions.form`.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @form(%model: !transform.any_op {transform.consumed}) -> !transform.any_op {
    %0 = transform.apply_registered_pass "iree-dispatch-creation-tensor-pad-to-tensor-insert-slice" to %model : (!transform.any_op) -> !transform.any_op
    %f0 = transform.structured.match ops{["util.func"]} in %0 : (!transform.any_op) -> !transform.any_op
    %f1 = transform.apply_registered_pass "iree-dispatch-creation-fusion-preprocessing" to %f0 : (!transform.any_op) -> !transform.any_op
    %1 = transform.apply_registered_pass "iree-dispatch-creation-preprocessing-pipeline" to %0 : (!transform.any_op) -> !transform.any_op

    %f2 = transform.structured.match ops{["util.func"]} in %1 : (!transform.any_op) -> !transform.any_op
    %f3 = transform.apply_registered_pass "iree-dispatch-creation-form-scalar-dispatches" to %f2 : (!transform.any_op) -> !transform.any_op
    %f4 = transform.apply_registered_pass "iree-dispatch-creation-form-dispatch-regions" to %f3 : (!transform.any_op) -> !transform.any_op
    %f5 = transform.apply_registered_pass "iree-dispatch-creation-elementwise-op-fusion"
        with options = {"intra-dispatch" = true, "fuse-multi-reduction" = false, "fuse-truncate-ops" = true, "fuse-broadcast-ops" = true}
        to %f4 : (!transform.any_op) -> !transform.any_op
    %f6 = transform.apply_registered_pass "iree-dispatch-creation-fuse-multi-use-elementwise-producer"
        with options = {"intra-dispatch" = true, "num-iterations" = 32} to %f5 : (!transform.any_op) -> !transform.any_op
    %f7 = transform.apply_registered_pass "iree-dispatch-creation-clone-producers-into-dispatch-regions" to %f6 : (!transform.any_op) -> !transform.any_op
    %f8 = transform.apply_registered_pass "iree-dispatch-creation-collapse-dimensions" to %f7 : (!transform.any_op) -> !transform.any_op
    %f9 = transform.apply_registered_pass "iree-dispatch-creation-hoist-uniform-scalar-compute" to %f8 : (!transform.any_op) -> !transform.any_op

    %2 = transform.apply_registered_pass "iree-dispatch-creation-assign-data-tiling-encodings" to %1 : (!transform.any_op) -> !transform.any_op
    transform.yield %2 : !transform.any_op
  }
}
