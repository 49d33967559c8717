"""The few imported operators that we lower ourselves: our own, and the loops that may hold them."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.importers.own_operators import RETYPED, UPDATED, WINDOW
from iree_fusion_ext.ir import build, graph
from iree_fusion_ext.ir.bindings import Module, Operation, Type, Value, mlir
from iree_fusion_ext.ir.build_linalg import mapped
from iree_fusion_ext.ir.expr import Dynamic, Expr
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.ir.scalars import resized
from iree_fusion_ext.ir.tensors import shape_of


def lower(module: Module) -> None:
    for op in ops_named(module, "torch.operator"):
        if (
            lowering := {WINDOW: _window, UPDATED: _updated, RETYPED: _retyped, "Loop": _loop}.get(_name(op))
        ) is not None:
            with op.context, op.location, mlir.InsertionPoint(op):
                for old, new in zip(op.results, lowering(op), strict=True):
                    old.replace_all_uses_with(new)
            op.erase()


def _name(op: Operation) -> str:
    return op.attributes["name"].value.removeprefix("onnx.")


def _torch(name: str, operands: Sequence[Value], kind: str | Type, **attributes: mlir.Attribute) -> Value:
    return build.create(name, operands, [mlir.Type.parse(str(kind))], **attributes).result


def _item(value: Value) -> Value:
    return _torch("torch.aten.item", [value], "!torch.int")


def _loop(op: Operation) -> Sequence[Value]:
    """IREE's own conversion fails on a body that holds builtin tensors. Each loop here is one of `repeat`."""
    (count, starts, *inits), body = op.operands, op.regions[0].blocks[0]
    end = body.operations[len(body.operations) - 1].operation
    (number, is_running, *carried), (goes_on, *yielded) = body.arguments, end.operands
    copy = graph.producer(goes_on, "torch.operator")
    true = _torch("torch.constant.bool", [], "!torch.bool", value=mlir.BoolAttr.get(True))
    is_counted = copy is not None and _name(copy) == "Identity" and copy.operands[0] == is_running

    def truth(value: Value) -> Value:
        return true if is_counted else _torch("torch.aten.Bool.int", [_item(value)], "!torch.bool")

    def typed(values: Sequence[Value]) -> list[Value]:
        pairs = zip(values, carried, strict=True)
        return [a if a.type == b.type else _torch("torch.tensor_static_info_cast", [a], b.type) for a, b in pairs]

    steps = _item(count)
    first = truth(starts)
    if not is_counted:  # IREE drops the condition of a loop that is known to start.
        first = _torch("torch_c.from_i1", [build.barrier(_torch("torch_c.to_i1", [first], "i1"))], first.type)
    loop = build.create("torch.prim.Loop", [steps, first, *typed(inits)], [each.type for each in carried], 1)
    with mlir.InsertionPoint(end):
        build.create("torch.prim.Loop.condition", [truth(goes_on), *typed(yielded)], [])
    end.erase()
    is_running.replace_all_uses_with(starts)
    body.erase_argument(1)
    if is_counted:
        with mlir.InsertionPoint.at_block_begin(body):
            counter = _torch("torch.prim.NumToTensor.Scalar", [number], number.type)
        number.replace_all_uses_except(counter, counter.owner.operation)
    number.set_type(steps.type)
    body.append_to(loop.regions[0])
    return [_torch("torch.tensor_static_info_cast", [a], b.type) for a, b in zip(loop.results, op.results, strict=True)]


def _window(op: Operation) -> Sequence[Value]:
    whole, axis, starts = _corner(op)
    sizes, wanted = list(shape_of(whole)), _builtin_type(op.result.type)
    sizes[axis] = _size(op.operands[2]) if wanted.is_dynamic_dim(axis) else wanted.shape[axis]
    return _as_result(build.extract_slice(whole, starts, sizes), op)


def _updated(op: Operation) -> Sequence[Value]:
    (whole, axis, starts), part = _corner(op), _as_builtin(op.operands[2])
    if "torch.onnx.overflow" in op.attributes:
        start, room = build.index_value(starts[axis]), build.index_value(shape_of(whole)[axis] - shape_of(part)[axis])
        for fits in (build.compare("sle", build.index_value(0), start), build.compare("sle", start, room)):
            build.create("cf.assert", [fits], [], msg=op.attributes["torch.onnx.overflow"])
    return _as_result(build.insert_slice(part, whole, starts, [1] * len(starts)), op)


def _retyped(op: Operation) -> Sequence[Value]:
    element = _builtin_type(op.result.type).element_type
    return _as_result(mapped(_as_builtin(op.operands[0]), lambda read: resized(read, element, is_signed=True)), op)


def _corner(op: Operation) -> tuple[Value, int, list[Expr]]:
    whole, axis = _as_builtin(op.operands[0]), op.attributes["torch.onnx.axis"].value
    return whole, axis, [_size(op.operands[1]) if each == axis else 0 for each in range(whole.type.rank)]


def _size(value: Value) -> Expr:
    return Dynamic(_torch("torch_c.to_i64", [_item(value)], "i64"))


def _builtin_type(kind: Type) -> Type:
    sizes, _, element = str(kind).removeprefix("!torch.vtensor<[").removesuffix(">").partition("],")
    return mlir.Type.parse(f"tensor<{''.join(f'{each}x' for each in sizes.split(',') if each)}{element.lstrip('su')}>")


def _as_builtin(value: Value) -> Value:
    return _torch("torch_c.to_builtin_tensor", [value], _builtin_type(value.type))


def _as_result(value: Value, op: Operation) -> list[Value]:
    return [_torch("torch_c.from_builtin_tensor", [build.cast(value, _builtin_type(op.result.type))], op.result.type)]
