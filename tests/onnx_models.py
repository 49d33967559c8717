"""Small ONNX models, and their results in ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import iree_fusion_ext as fusion
from tests.guarded import GuardedProgram
from tests.support import assert_within, largest_finite

MICROSOFT = "com.microsoft"


def normal(*shape, scale=1):
    return (np.random.default_rng([len(shape), *shape]).standard_normal(shape) * scale).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


@dataclass(frozen=True)
class Input:
    """An operand that is given at run time. Its `axes` are dynamic, each with a name or None."""

    array: np.ndarray
    axes: tuple = ()

    def declared(self, name):
        shape = [
            (self.axes[axis] if axis < len(self.axes) else None) or size for axis, size in enumerate(self.array.shape)
        ]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.array.dtype), shape)


def given(array, *axes):
    return Input(np.asarray(array), axes)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, options
    )


def one_node(op_type, *operands, outputs=1, version=17, **attributes):
    """A model and its feed. Plain arrays are weights. `outputs` is a count, or the numbers of those that are used."""
    domain, _, op_type = op_type.rpartition(".")
    names = ["" if each is None else f"x{number}" for number, each in enumerate(operands)]
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{number}" * (number in wanted) for number in range(max(wanted) + 1)]
    pairs = [(name, each) for name, each in zip(names, operands, strict=True) if name]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, "node", domain=domain, **attributes)],
        "main",
        [each.declared(name) for name, each in pairs if isinstance(each, Input)],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(np.asarray(each), name) for name, each in pairs if not isinstance(each, Input)],
    )
    imports = [helper.make_opsetid("", version), helper.make_opsetid(MICROSOFT, 1)]
    feed = {name: each.array for name, each in pairs if isinstance(each, Input)}
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def parsed(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "{MICROSOFT}" : 1]> main {text}')


def compiled(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    return fusion.compile_file(folder / "model.onnx", fallback=False, **options)


def assert_as_onnx_runtime(model, feeds, folder, backend=None, *, tolerance=1e-5, steps=0):
    """Integers may be off by `steps`, where a float is rounded to them."""
    module = compiled(model, folder, target=backend and backend.target)
    program, session = GuardedProgram(module, backend and backend.devices[0]), session_of(model)
    for feed in feeds:
        results = program(feed)
        for each, want in zip(session.get_outputs(), session.run(None, feed), strict=True):
            error = tolerance * largest_finite(want) if want.dtype.kind == "f" else steps
            assert results[each.name].dtype == want.dtype, each.name
            assert_within(results[each.name], want, error, each.name)
    return module
