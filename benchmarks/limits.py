"""What the machine can do at best, and how much of that a model needs."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import prod
from pathlib import Path

import numpy as np

import iree_fusion_ext as fusion

_WORKGROUPS, _CHAINS, _STEPS = 256, 12, 20_000
_STREAMED_FLOATS = 1 << 27
_PROBE = """
stream.executable private @probe {{
  stream.executable.export public @probe workgroups() -> (index, index, index) {{
    %count = arith.constant {workgroups} : index
    %one = arith.constant 1 : index
    stream.return %count, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @probe(%given: !stream.binding, %result: !stream.binding) attributes {{
      translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>
    }} {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %steps = arith.constant {steps} : index
      %id = stream.dispatch.workgroup.id[0] : index
      %in = stream.binding.subspan %given[%zero] : !stream.binding -> {data}
      %out = stream.binding.subspan %result[%zero] : !stream.binding -> {sums}
      {starts}
      %last:{chains} = scf.for %step = %zero to %steps step %one iter_args({carried}) -> ({kinds}) {{
        {updates}
        scf.yield {updated} : {kinds}
      }}
      {stores}
      return
    }}
  }}
}}
func.func @main(%x: {tensor}) -> {results} {{
  %y = flow.dispatch @probe::@probe(%x) : ({tensor}) -> {results}
  return %y : {results}
}}
"""


def _probe(lanes: int, steps: int, streams: bool) -> Callable[[], float]:
    """Independent chains of multiply-adds, each on a register or on a stream of its own."""
    vector, shape = f"vector<{lanes}xf32>", (_WORKGROUPS, _CHAINS, steps if streams else 1, lanes)
    given, results = "x".join(map(str, shape)) + "xf32", f"{_WORKGROUPS}x{_CHAINS}x{lanes}xf32"

    def each(line: str, separator: str = "\n") -> str:
        return separator.join(line.replace("#N", str(number)) for number in range(_CHAINS))

    load = f"vector.load %in[%id, %c#N, {{}}, %zero] : memref<{given}>, {vector}"
    term = "%x#N, %x#N" if streams else "%start0, %start0"
    text = _PROBE.format(
        workgroups=_WORKGROUPS,
        chains=_CHAINS,
        steps=steps,
        data=f"memref<{given}>",
        sums=f"memref<{results}>",
        tensor=f"tensor<{given}>",
        results=f"tensor<{results}>",
        kinds=each(vector, ", "),
        starts=each(f"%c#N = arith.constant #N : index\n%start#N = {load.format('%zero')}"),
        carried=each("%held#N = %start#N", ", "),
        updates=each(f"%x#N = {load.format('%step')}\n" * streams + f"%new#N = vector.fma {term}, %held#N : {vector}"),
        updated=each("%new#N", ", "),
        stores=each(f"vector.store %last##N, %out[%id, %c#N, %zero] : memref<{results}>, {vector}"),
    )
    function = fusion.load(fusion.compile_str(text, fallback=False, cache=False)).function()
    return partial(function.seconds, function.bind([np.ones(shape, np.float32)]))


@cache
def multiplying() -> tuple[Callable[[], float], int]:
    """A call that takes the least time for so many multiply-adds, with the best of the widths of a vector."""
    probes = [(_probe(lanes, _STEPS, False), _WORKGROUPS * _CHAINS * _STEPS * lanes) for lanes in (4, 8, 16)]
    return max(probes, key=lambda probe: probe[1] / min(probe[0]() for _ in range(10)))


@cache
def streaming() -> tuple[Callable[[], float], int]:
    """A call that reads so many bytes, which no cache holds."""
    steps = _STREAMED_FLOATS // (_WORKGROUPS * _CHAINS * 8)
    return _probe(8, steps, True), _WORKGROUPS * _CHAINS * steps * 8 * 4


def needs_of(path: Path) -> tuple[int, int]:
    """The multiply-adds of a static model's products and direct convolutions, and the bytes of their weights."""
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    typed = (*graph.input, *graph.value_info, *graph.output)
    shapes = {each.name: [axis.dim_value for axis in each.type.tensor_type.shape.dim] for each in typed}
    shapes |= {each.name: list(each.dims) for each in graph.initializer}
    varying, products, weights = {each.name for each in graph.input}, 0, 0
    for node in graph.node:
        if varying.isdisjoint(node.input):
            continue
        varying.update(node.output)
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            data, other, result = (shapes[name] for name in (*node.input[:2], node.output[0]))
            products += prod(result) * (prod(other[1:]) if node.op_type == "Conv" else data[-1])
            weights += 0 if node.input[1] in varying else 4 * prod(other)
    return products, weights
