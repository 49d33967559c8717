"""Moves work into a `util.initializer`, which runs once when the module is loaded."""

from __future__ import annotations

from collections.abc import Callable

from iree_fusion_ext.ir import build, graph
from iree_fusion_ext.ir.bindings import Operation, Value, mlir


def at_load(constant: Value, derive: Callable[[Value], Value], *, may_store: bool = True) -> Value:
    """`derive(constant)`, kept in a global. IREE hoists such work itself, but not if the result is much larger.

    If it `may_store` the result in the module, it does the work while it compiles.
    """
    user = constant.owner.operation
    module = graph.module_of(user)
    function = graph.ancestor_in(module.regions[0].blocks[0], user)
    with mlir.InsertionPoint(function):
        initializer = build.create(
            "util.initializer", [], [], 1, function_type=mlir.TypeAttr.get(mlir.FunctionType.get([], []))
        )
    with mlir.InsertionPoint(initializer.regions[0].blocks.append()):
        source = _copy(constant, {})
        derived = derive(source if may_store else _through_a_call(source, initializer))
        variable = mlir.Operation.parse(f"util.global private @derived : {derived.type}")
        symbols = mlir.SymbolTable(module)
        mlir.InsertionPoint(initializer).insert(variable)
        name = {"global": mlir.FlatSymbolRefAttr.get(symbols.insert(variable).value)}
        build.create("util.global.store", [derived], [], 0, **name)
        build.create("util.return", [], [])
    return build.create("util.global.load", [], [derived.type], 0, **name).result


def _through_a_call(value: Value, initializer: Operation) -> Value:
    """IREE runs no initializer that has a call while it compiles."""
    kind = value.type
    identity = mlir.Operation.parse(
        f"util.func private @at_load(%x: {kind}) -> {kind} attributes {{inlining_policy = #util.inline.never}} {{"
        f" %y = util.optimization_barrier %x : {kind} util.return %y : {kind} }}"
    )
    symbols = mlir.SymbolTable(graph.module_of(initializer))
    mlir.InsertionPoint(initializer).insert(identity)
    return build.create(
        "util.call", [value], [kind], callee=mlir.FlatSymbolRefAttr.get(symbols.insert(identity).value)
    ).result


def _copy(value: Value, copies: dict[Value, Value]) -> Value:
    if value not in copies:
        op = value.owner.operation
        for needed in graph.needs(op):
            _copy(needed, copies)
        graph.clone(op, copies)
    return copies[value]
