// The graph stage of both default pipelines. The target's costs decide which of its rewrites pay.
module attributes {transform.with_named_sequence} {
  func.func private @fusion.conv_to_gemm()
  func.func private @fusion.fuse_elementwise()
  func.func private @fusion.fuse_horizontal()
  func.func private @fusion.fuse_reductions()
  func.func private @fusion.hoist_encodings()
  func.func private @fusion.hoist_layouts()
  func.func private @fusion.narrow_products()
  func.func private @fusion.propagate_reshapes()
  func.func private @plugins.by_default()

  transform.named_sequence @__transform_main(%model: !transform.any_op {transform.readonly}) {
    transform.include @prepare failures(propagate) (%model) : (!transform.any_op) -> ()
    transform.include @fuse failures(propagate) (%model) : (!transform.any_op) -> ()
    transform.yield
  }

  transform.named_sequence @prepare(%model: !transform.any_op {transform.readonly}) {
    // Users' rules come first, and so see the model as it was written.
    transform.apply_patterns to %model {
      func.call @plugins.by_default() : () -> ()
    } : !transform.any_op

    transform.apply_patterns to %model {
      // Asking for a result's size would otherwise count as a use of the result.
      transform.apply_patterns.memref.resolve_ranked_shaped_type_result_dims
      func.call @fusion.narrow_products() {products = false} : () -> ()
      func.call @fusion.hoist_layouts() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op

    // Once the channels are last, and before fusion hides the quantized tensors.
    transform.apply_patterns to %model {
      func.call @fusion.narrow_products() : () -> ()
    } : !transform.any_op
    transform.apply_cse to %model : !transform.any_op
    transform.yield
  }

  transform.named_sequence @fuse(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model {
      func.call @fusion.fuse_elementwise() : () -> ()
    } : !transform.any_op

    transform.apply_patterns to %model {
      func.call @fusion.conv_to_gemm() : () -> ()
      func.call @fusion.propagate_reshapes() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.apply_cse to %model : !transform.any_op

    transform.apply_patterns to %model {
      func.call @fusion.fuse_elementwise() : () -> ()
      func.call @fusion.fuse_reductions() {regions = false} : () -> ()
      func.call @fusion.fuse_horizontal() : () -> ()
      func.call @fusion.hoist_encodings() : () -> ()
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
