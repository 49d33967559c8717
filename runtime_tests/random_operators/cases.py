"""A case is a drawn node that ONNX Runtime accepts, together with its results there."""

import re
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from runtime_tests.random_operators import families  # noqa: F401  (it fills DRAWINGS)
from runtime_tests.random_operators.comparison import difference
from runtime_tests.random_operators.draw import DRAWINGS, Draw, code_of
from tests.onnx_models import MICROSOFT

_ATTEMPTS = 200


@dataclass(frozen=True)
class Case:
    operator: str
    seed: int
    prefix: str
    opset: int
    graph: onnx.GraphProto
    feed: dict
    expected: dict
    tolerance: float
    steps: int
    description: str

    @property
    def key(self):
        return f"{self.operator}:{self.seed}"

    def model_of(self, graphs):
        return side_by_side(graphs, self.opset)

    def difference(self, got, want):
        return difference(got, want, self.tolerance, self.steps)


def operators(pattern=""):
    return sorted(name for name in DRAWINGS if re.search(pattern, name))


def keys(names, count, seed):
    """The operators take turns, and runs with different seeds share no case."""
    return [(names[number % len(names)], seed * 100_000 + number // len(names)) for number in range(count)]


def side_by_side(graphs, opset):
    merged = onnx.GraphProto()
    for graph in graphs:
        merged.MergeFrom(graph)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(merged, opset_imports=imports, ir_version=10)


def draw_case(operator, seed):
    prefix = f"{operator.replace('.', '_')}_{seed}_"
    for attempt in range(_ATTEMPTS):
        draw = Draw(operator, prefix, f"{operator}:{seed}:{attempt}")
        graph = draw.graph(DRAWINGS[operator](draw))
        try:
            session = _quiet_session(side_by_side([graph], draw.opset))
            results = session.run(None, draw.feed)
        except Exception as error:  # ONNX Runtime's exceptions have no other common base.
            refusal = error
            continue
        if draw.chance(0.85):
            _declare_outputs(graph, session, results)
        expected = {output.name: result for output, result in zip(graph.output, results, strict=True)}
        text = _described(draw, graph.node[-1], expected)
        return Case(operator, seed, prefix, draw.opset, graph, draw.feed, expected, draw.tolerance, draw.steps, text)
    raise RuntimeError(f"ONNX Runtime refused {_ATTEMPTS} draws, the last with: {refusal}")


def _quiet_session(model):
    """Refusals are routine here, so they are not logged. A pool of threads would cost more than the operator."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0)


def _declare_outputs(graph, session, results):
    """Declares the type, the rank, and the sizes that can be inferred, as an exporter would."""
    for output, inferred, result in zip(graph.output, session.get_outputs(), results, strict=True):
        sizes = inferred.shape if len(inferred.shape) == result.ndim else [None] * result.ndim
        shape = [size if size == actual else None for size, actual in zip(sizes, result.shape, strict=True)]
        output.CopyFrom(helper.make_tensor_value_info(output.name, code_of(result.dtype), shape))


def _described(draw, node, expected):
    def typed(array, dims=None):
        pairs = zip(dims or array.shape, array.shape, strict=True)
        sizes = [str(size) if dim == size else f"{dim or '?'}={size}".removeprefix(draw.prefix) for dim, size in pairs]
        return f"{array.dtype}[{','.join(sizes)}]"

    def operand(name):
        if name in draw.feed:
            return typed(draw.feed[name], draw.declared[name])
        array = draw.constants[name]
        values = np.array2string(array.ravel(), 999, precision=3) if array.size <= 8 and array.ndim < 2 else ""
        return f"const {typed(array)}{values and '='}{values}"

    settings = [f"{name}={value}" for name, value in draw.attributes.items() if not hasattr(value, "DESCRIPTOR")]
    inputs = ", ".join(operand(name) if name else "-" for name in node.input)
    outputs = ", ".join(typed(expected[name]) if name else "-" for name in node.output)
    return " ".join([f"opset {draw.opset}", *settings, f"({inputs}) -> ({outputs})"])
