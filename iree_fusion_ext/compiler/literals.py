"""Brings a model's weights into the forms whose contents rules can read, however its exporter has stored them.

Otherwise IREE would have to compile and run a kernel for each weight that a rule transposes or packs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from iree_fusion_ext.ir import build, constants, graph, resources, strings, withheld
from iree_fusion_ext.ir.bindings import Attribute, Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import all_ops, ops_named


def inline_globals(module: Module) -> None:
    """Those that hold a tensor which never changes, and that are only ever loaded."""
    ops = all_ops(module)
    variables = {strings.name_of(op): op for op in ops if op.name == "util.global" and _is_a_weight(op)}
    users = [
        (op, strings.path_of(op.attributes["global"])[0])
        for op in ops
        if op.name.startswith("util.global.") and "global" in op.attributes
    ]
    for op, name in users:
        if op.name != "util.global.load":
            variables.pop(name, None)
    for op, name in users:
        if (variable := variables.get(name)) is not None:
            with op.context, op.location, mlir.InsertionPoint(op):
                graph.replace(op, build.constant(variable.attributes["initial_value"]))
    for variable in variables.values():
        variable.erase()


def _is_a_weight(variable: Operation) -> bool:
    value = variable.attributes.get("initial_value")
    is_tensor = isinstance(value, mlir.DenseElementsAttr) or resources.byte_count(value)
    is_plain = not any(name in variable.attributes for name in ("is_mutable", "inlining_policy", "stream.affinity"))
    return bool(is_tensor) and is_plain and str(variable.attributes.get("sym_visibility")) == '"private"'


def make_readable(module: Module) -> None:
    """Rules cannot read resources, nor booleans and four-bit integers that are withheld."""
    read: dict[Attribute, Value | None] = {}
    for op in ops_named(module, "arith.constant"):
        if resources.byte_count(resource := op.attributes["value"]):
            with op.context, op.location, mlir.InsertionPoint(op):
                if resource not in read:
                    value = read[resource] = resources.constant(resource)
                else:
                    value = (first := read[resource]) and first.owner.clone().result
            if value is not None:
                graph.replace(op, value)
    withheld.restore([op for op in ops_named(module, withheld.OP) if not constants.contents_of(op.result)])


@contextmanager
def all_in_place(module: Module) -> Iterator[None]:
    """For users' scripts and rules, to which a constant is an `arith.constant`."""
    withheld.restore(ops_named(module, withheld.OP))
    with withheld.suspended():
        yield
