from iree_fusion_ext.ir import graph, module

CAPTURING = """
func.func private @effect(f32) -> f32
func.func @main(%x: tensor<3xf32>, %a: f32) -> tensor<3xf32> {
  %first = math.exp %a : f32
  %captured = math.tanh %first : f32
  %called = func.call @effect(%a) : (f32) -> f32
  %r = linalg.map ins(%x : tensor<3xf32>) outs(%x : tensor<3xf32>) (%v: f32, %o: f32) {
    %s = arith.addf %v, %captured : f32
    linalg.yield %s : f32
  }
  return %r : tensor<3xf32>
}
"""


def test_captured_values_count_as_dependences():
    parsed = module.parse(CAPTURING, module.new_context())
    exp, tanh, call, mapped = (
        module.ops_named(parsed, name)[0] for name in ("math.exp", "math.tanh", "func.call", "linalg.map")
    )
    assert graph.defined_after([mapped.result], exp) == [exp, tanh, mapped]
    assert graph.can_hoist([mapped.result], above=call)
    assert not graph.can_hoist([mapped.result], above=tanh)
    assert not graph.can_hoist([call.result], above=exp)
