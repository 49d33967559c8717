"""What an exported program assumes of its inputs. PyTorch checks that in each call, and its ONNX exporter does not.

Outside those assumptions the traced graph may be the wrong one, so the module must fail the call as well.
"""

from __future__ import annotations

import ast
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch.export import _unlift
from torch.export.graph_signature import InputKind
from torch.onnx._internal.exporter._torchlib.ops.hop import call_op
from torch.utils import _pytree as pytree

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.frontends.onnx.registry import ASSERT

aten = torch.ops.aten
ASSERTIONS = (aten._assert_scalar.default, aten._assert_async.default, aten._assert_async.msg)
_WITHOUT_EFFECT = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)
_OPERATORS: dict[type | str, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.And: operator.and_, ast.Or: operator.or_, ast.Not: torch.sym_not},
    **{"min": torch.sym_min, "max": torch.sym_max, "abs": operator.abs, "torch.sym_float": torch.sym_float},
    **{"math.floor": math.floor, "math.ceil": math.ceil, "math.trunc": math.trunc},
}
# Our arguments are always contiguous, and a graph gives the same values for every layout.
_ABOUT_LAYOUT = (".stride()", ".storage_offset()")


@dataclass(frozen=True)
class Guard:
    condition: ast.expr
    """In terms of `args`, the flattened inputs."""
    text: str

    def value(self, arguments: Sequence[Any], apply: Callable[..., Any] = operator.call) -> Any:
        """`apply` takes a function and its operands."""

        def value(node: ast.expr) -> Any:
            match node:
                case ast.Constant(number):
                    return number
                case ast.Subscript(ast.Name("args"), ast.Constant(int(number))):
                    return arguments[number]
                case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(axis)):
                    return apply(torch.Tensor.size, value(tensor), axis)
                case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]) if type(kind) in _OPERATORS:
                    return apply(_OPERATORS[type(kind)], value(left), value(right))
                case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
                    return apply(_OPERATORS[type(kind)], value(operand))
                case ast.BoolOp(kind, operands):
                    return reduce(lambda a, b: apply(_OPERATORS[type(kind)], a, b), map(value, operands))
                case ast.Call(name, [first, *others]) if function := _OPERATORS.get(ast.unparse(name)):
                    head = value(first) if others else apply(function, value(first))
                    return reduce(lambda a, b: apply(function, a, b), map(value, others), head)
            raise FusionError(f"the program assumes that {self.text}, which cannot be checked")

        return value(self.condition)


def guards_of(program: torch.export.ExportedProgram) -> list[Guard]:
    """Those that `program.module()` checks, and that concern a dynamic size."""
    if not program.range_constraints:
        return []
    inputs, signature = _inputs(program), inspect.signature(program.module(check_guards=False).forward)
    paths = _unlift._get_input_paths(pytree.tree_unflatten(inputs, program.call_spec.in_spec), signature)
    varying = [(node, path) for node, path in zip(inputs, paths, strict=True) if not _is_compiled_in(node)]
    ranges = _unlift._get_input_guards_for_graph(
        [node for node, _ in varying], program.range_constraints, [path for _, path in varying]
    )
    traced = _unlift._force_gm_signature_match(
        _unlift._force_ep_signature_match(program._guards_code, paths), signature
    )

    def guard(code: str) -> Guard:
        text = code
        for number, path in enumerate(paths):
            spelled = f"L{pytree.keystr(path)}"
            code = code.replace(spelled, f"args[{number}]")
            text = text.replace(spelled, f"{path[0].key}{pytree.keystr(path[1:])}")
        return Guard(ast.parse(code, mode="eval").body, text)

    found = [guard(code) for code in dict.fromkeys([*ranges, *traced]) if not any(w in code for w in _ABOUT_LAYOUT)]
    return [guard for guard in found if not _is_static(guard, inputs)]


def _is_static(guard: Guard, inputs: Sequence[torch.fx.Node]) -> bool:
    """Whether it only repeats what the inputs' types say."""
    match guard.condition:
        case ast.Compare(ast.Subscript() as size, [ast.Eq()], [ast.Constant()]):
            return not isinstance(Guard(size, guard.text).value([node.meta["val"] for node in inputs]), torch.SymInt)
    return False


def _inputs(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def _is_compiled_in(placeholder: torch.fx.Node) -> bool:
    return not isinstance(placeholder.meta.get("val"), torch.Tensor | torch.SymInt)


def insert_assertions(program: torch.export.ExportedProgram, guards: Sequence[Guard]) -> None:
    """Afterwards all of the program's assertions are ready for `as_onnx`."""
    graph = program.graph

    def apply(function: Callable[..., Any], *operands: Any) -> Any:
        if not any(isinstance(operand, torch.fx.Node) for operand in operands):
            return function(*operands)
        node = graph.call_function(aten.sym_size.int if function is torch.Tensor.size else function, operands)
        traced = torch.fx.map_arg(operands, lambda operand: operand.meta["val"])
        node.meta["val"] = function(*traced)
        return node

    inputs = [node.meta.get("val") if _is_compiled_in(node) else node for node in _inputs(program)]
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for guard in guards:
            message = f"the program was exported for {guard.text}"
            graph.call_function(aten._assert_scalar.default, (guard.value(inputs, apply), message))
    for module in program.graph_module.modules():
        for node in list(module.graph.nodes):
            if node.target in _WITHOUT_EFFECT or (node.target in ASSERTIONS and node.args[0] is True):
                module.graph.erase_node(node)
            elif node.target in ASSERTIONS:
                node.meta["val"] = None


def as_onnx(condition: Any, message: str = "an assertion of the program fails") -> Any:
    """For each of `ASSERTIONS`."""
    return call_op(ASSERT[1], condition, _domain=ASSERT[0], message=message)[0]
