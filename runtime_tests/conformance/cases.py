"""ONNX's tests as cases that can share a compilation. Axes and shapes become constants, as exporters write them."""

import re
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case import node

from runtime_tests.random_operators.cases import Case

PASSING = Path(__file__).with_name("passing.txt")
_UNUSUAL = re.compile(r"STRING|FLOAT8|FLOAT6|FLOAT4|INT4|INT2|COMPLEX")
_SHAPE_LIKE = re.compile(
    r"axes|axis|\w*shape|sizes?|pads|starts|ends|steps|repeats|split|scales|count|frame_\w+|dft_length"
    r"|num_mel_bins|sample_rate|\w+_hertz"
)
# What ONNX's own runner allows for this type.
_BFLOAT16_TOLERANCE = 2**-6


@dataclass(frozen=True)
class Test(Case):
    absolute_tolerance: float = 0

    def model_of(self, graphs):
        merged = onnx.GraphProto()
        for graph in graphs:
            merged.MergeFrom(graph)
        return helper.make_model(merged, opset_imports=[helper.make_opsetid(*pair) for pair in self.opset])

    def difference(self, got, want):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        if want.dtype.kind in "iub":
            wrong = got != want
        else:
            relative = max(self.tolerance, _BFLOAT16_TOLERANCE * (want.dtype.name == "bfloat16"))
            wrong = ~np.isclose(
                got.astype(float), want.astype(float), relative, self.absolute_tolerance, equal_nan=True
            )
        return f"differs in {wrong.sum()} places, such as {got[wrong][0]} for {want[wrong][0]}" if wrong.any() else None


def passing():
    return PASSING.read_text().split()


@cache
def tests():
    with warnings.catch_warnings(action="ignore"):
        generated = {case.name: case for case in node.collect_testcases(None)}
    ordinary = (case for _, case in sorted(generated.items()) if _is_ordinary(case.model.graph))
    return {test.operator: test for test in (_prepared(case, generated) for case in ordinary)}


def _is_ordinary(graph):
    types = [value.type for value in (*graph.input, *graph.output)]
    names = (onnx.TensorProto.DataType.Name(kind.tensor_type.elem_type) for kind in types)
    return all(kind.HasField("tensor_type") for kind in types) and not any(map(_UNUSUAL.search, names))


def _shape_like_inputs(model):
    first, versions = model.graph.node[0], {entry.domain: entry.version for entry in model.opset_import}
    formals = onnx.defs.get_schema(first.op_type, versions[first.domain], first.domain).inputs
    return {name for name, formal in zip(first.input, formals, strict=False) if _SHAPE_LIKE.fullmatch(formal.name)}


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _prepared(case, generated):
    name, [(inputs, outputs)] = case.name.removeprefix("test_"), case.data_sets
    # The test of an operator's function has the inputs of the test of that operator.
    constants = _shape_like_inputs(generated.get(re.sub(r"_expanded.*", "", case.name), case).model)
    graph = onnx.GraphProto.FromString(case.model.graph.SerializeToString())
    feed = {value.name: _array(array) for value, array in zip(graph.input, inputs, strict=True)}
    graph.initializer.extend(
        numpy_helper.from_array(feed.pop(constant), constant) for constant in constants & feed.keys()
    )
    for number, step in enumerate(graph.node):
        step.name = f"{number}"
    prefix = f"{name}__"
    graph = onnx.compose.add_prefix_graph(graph, prefix)
    return Test(
        operator=name,
        seed=0,
        prefix=prefix,
        opset=tuple((entry.domain, entry.version) for entry in case.model.opset_import),
        graph=graph,
        feed={prefix + input_name: array for input_name, array in feed.items()},
        expected={value.name: _array(array) for value, array in zip(graph.output, outputs, strict=True)},
        tolerance=case.rtol,
        steps=0,
        description="",
        absolute_tolerance=case.atol,
    )
