"""Sorts the operator tests of the onnx package by outcome: `python -m runtime_tests.onnx_operators [--every N]`."""

import argparse
import re
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx

import iree_fusion_ext as fusion
from runtime_tests.test_onnx_operators import cases, check

_RARE = re.compile(r"STRING|FLOAT8|FLOAT6|FLOAT4|INT4|INT2|COMPLEX")


def _excuse(graph):
    """What keeps a test from standing for a model that people deploy."""
    values = [*graph.input, *graph.output]
    if not all(each.type.HasField("tensor_type") for each in values):
        return "a sequence or an optional is passed"
    names = (onnx.TensorProto.DataType.Name(each.type.tensor_type.elem_type) for each in values)
    return "strings, or numbers of under a byte or of eight bits, are passed" if any(map(_RARE.search, names)) else None


def outcome(name):
    case = cases()[name]
    graph = case.model.graph
    if (excuse := _excuse(graph)) is not None and "sequence" in excuse:
        return excuse
    operator = graph.node[0].op_type if len(graph.node) == 1 else "an expanded function"
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, Path(folder) / "model.onnx")
        try:
            check(fusion.compile_file(Path(folder) / "model.onnx", fallback=False, cache=False), case)
        except AssertionError:
            return excuse or f"WRONG: {operator}"
        except fusion.FusionError:
            return excuse or f"refused: {operator}"
    return "passes"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one test in N")
    arguments = parser.parse_args()
    names, found = sorted(filter(re.compile(arguments.pattern).search, cases()))[:: arguments.every], defaultdict(list)
    with ProcessPoolExecutor() as pool:
        for name, each in zip(names, pool.map(outcome, names), strict=True):
            found[each].append(name.removeprefix("test_"))
    for each, own in sorted(found.items(), key=lambda pair: -len(pair[1])):
        print(f"{len(own):5} {each}:", ", ".join(own if each.startswith("WRONG") else own[:3]))
