"""Small programs for the tests of f64."""

import numpy as np

from iree_fusion_ext.runtime.signature import DTYPES

# IREE's portable description of a Vulkan device has only 32-bit types, and any device runs its modules.
WITHOUT_DOUBLES = ["--iree-hal-target-device=vulkan"]


def _element(dtype):
    return next(name for name, known in DTYPES.items() if np.dtype(known) == dtype and name[0] in "fbi")


def elementwise(body, inputs, result=np.float64):
    """A function of vectors like `inputs`, whose `body` computes `%r` from the elements `%a` and `%b`."""
    size, output = len(inputs[0]), _element(result)
    elements = {name: _element(array.dtype) for name, array in zip("ab", inputs, strict=False)}
    types = {f"%{name}s": f"tensor<{size}x{element}>" for name, element in elements.items()}
    returned = f"tensor<{size}x{output}>"
    return f"""
    func.func @main({", ".join(f"{name}: {kind}" for name, kind in types.items())}) -> {returned} {{
      %empty = tensor.empty() : {returned}
      %result = linalg.generic {{
          indexing_maps = [{", ".join(["affine_map<(i) -> (i)>"] * (len(inputs) + 1))}], iterator_types = ["parallel"]
        }} ins({", ".join(types)} : {", ".join(types.values())}) outs(%empty : {returned}) {{
        ^bb0({", ".join(f"%{name}: {element}" for name, element in elements.items())}, %unused: {output}):
          {body}
          linalg.yield %r : {output}
      }} -> {returned}
      return %result : {returned}
    }}"""


def on_the_host(body, dtype, result):
    """A function whose `body` computes the scalar `%r` from `%a`, the one element of its input.

    Without the barriers, IREE would move the body to the device.
    """
    taken, given = (f"tensor<1x{_element(element)}>" for element in (dtype, result))
    return f"""
    func.func @main(%x: {taken}) -> {given} {{
      %first = arith.constant 0 : index
      %element = tensor.extract %x[%first] : {taken}
      %a = util.optimization_barrier %element : {_element(dtype)}
      {body}
      %hidden = util.optimization_barrier %r : {_element(result)}
      %result = tensor.from_elements %hidden : {given}
      return %result : {given}
    }}"""


# Its f64 is a constant, a function of a size, a tensor that is made of one, and a constant tensor.
SCALED = """
#all = affine_map<(i, j) -> (i, j)>
func.func @main(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %axis = arith.constant 0 : index
  %scale = arith.constant 0.3 : f64
  %tenth = arith.constant dense<0.1> : tensor<f64>
  %biases = arith.constant dense<[0.1, 0.2, 0.3]> : tensor<3xf64>
  %size = tensor.dim %x, %axis : tensor<?x3xf32>
  %whole = arith.index_cast %size : index to i64
  %rows = arith.sitofp %whole : i64 to f64
  %held = tensor.from_elements %rows : tensor<f64>
  %factor = linalg.map {arith.mulf} ins(%held, %tenth : tensor<f64>, tensor<f64>) outs(%held : tensor<f64>)
  %result = linalg.generic {
      indexing_maps = [#all, affine_map<(i, j) -> ()>, affine_map<(i, j) -> (j)>, #all],
      iterator_types = ["parallel", "parallel"]
    } ins(%x, %factor, %biases : tensor<?x3xf32>, tensor<f64>, tensor<3xf64>) outs(%x : tensor<?x3xf32>) {
    ^bb0(%a: f32, %wide_factor: f64, %wide_bias: f64, %unused: f32):
      %narrow_scale = arith.truncf %scale : f64 to f32
      %wide_shift = math.rsqrt %rows : f64
      %shift = arith.truncf %wide_shift : f64 to f32
      %narrow_factor = arith.truncf %wide_factor : f64 to f32
      %bias = arith.truncf %wide_bias : f64 to f32
      %scaled = arith.mulf %a, %narrow_scale : f32
      %shifted = arith.addf %scaled, %shift : f32
      %product = arith.mulf %shifted, %narrow_factor : f32
      %r = arith.addf %product, %bias : f32
      linalg.yield %r : f32
  } -> tensor<?x3xf32>
  return %result : tensor<?x3xf32>
}"""

# IREE's importer sums it in f64, whatever the type of the tensor.
TORCH_VARIANCE = """
func.func @main(%x: !torch.vtensor<[4,8],REAL>) -> !torch.vtensor<[4],REAL> {
  %axis = torch.constant.int 1
  %correction = torch.constant.float 1.0
  %keeps = torch.constant.bool false
  %axes = torch.prim.ListConstruct %axis : (!torch.int) -> !torch.list<int>
  %r = torch.aten.var.correction %x, %axes, %correction, %keeps
    : !torch.vtensor<[4,8],REAL>, !torch.list<int>, !torch.float, !torch.bool -> !torch.vtensor<[4],REAL>
  return %r : !torch.vtensor<[4],REAL>
}"""
