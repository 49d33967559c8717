"""Puts into the IR what is known of dynamic sizes: the user's hints, and a guess where there is none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iree_fusion_ext.analysis.usual_sizes import refined
from iree_fusion_ext.engine.legalization import Changes, Legalization, legalization
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.ir import build, graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import USUAL
from iree_fusion_ext.ir.module import functions_of
from iree_fusion_ext.ir.names import names_in
from iree_fusion_ext.ir.tensors import DYNAMIC, shape_of
from iree_fusion_ext.target.hints import SizeHint, usual_without_a_hint


@dataclass(frozen=True)
class _Axis:
    tensor: Operation
    """The import."""
    place: tuple[int, int]
    name: str
    size: Value


def apply_hints(hints: Sequence[SizeHint]) -> Legalization:
    def pin_sizes(module: Module) -> Changes:
        axes = list(_dynamic_axes(module))
        for given in hints:
            if not any(given.axis in (axis.name, axis.place) for axis in axes):
                known = dict.fromkeys(f"{a.place[0]}:{a.place[1]}{f' ({a.name})' * bool(a.name)}" for a in axes)
                raise UsageError(f"the model has no dynamic axis {given.spelled}; it has {', '.join(known) or 'none'}")
        # Axes of one name have one size, however the hint finds them.
        by_name = {
            axis.name: hint for hint in hints for axis in axes if axis.name and hint.axis in (axis.name, axis.place)
        }
        by_place = {hint.axis: hint for hint in hints}
        pinned: dict[Value, Operation] = {}  # By result, since an op's hash changes with its operands.
        guesses = refined(module, {axis.size: _first_guess(axis) for axis in axes})
        for axis in axes:
            hint = by_place.get(axis.place) or by_name.get(axis.name)
            axis.size.owner.attributes[USUAL] = build.integer(hint.usual if hint else guesses[axis.size])
            if hint and hint.is_pinned:
                pinned[axis.tensor.result] = axis.tensor
                with axis.tensor.location, mlir.InsertionPoint(axis.size.owner):
                    axis.size.replace_all_uses_with(build.index_value(hint.low))
        for tensor in pinned.values():
            yield tensor, "its shape is pinned"
            _forget_declaration(tensor.parent)
            with_static_shape(tensor, build.tensor_type(shape_of(tensor.result), tensor.result.type.element_type))

    return legalization(pin_sizes)


def _first_guess(axis: _Axis) -> int:
    kind = axis.tensor.result.type
    is_dynamic = [size == DYNAMIC for size in kind.shape]
    return usual_without_a_hint(is_dynamic, axis.place[1], isinstance(kind.element_type, mlir.IntegerType))


def _dynamic_axes(module: Module) -> Iterator[_Axis]:
    names = [dict(given.named_axes) for given in names_in(module.operation).inputs]
    for function in functions_of(module):
        for number, argument in enumerate(function.regions[0].blocks[0].arguments):
            imports = (user for user in graph.users(argument) if user.name == "hal.tensor.import")
            for op in (
                imported for imported in imports if imported.opview.source == argument
            ):  # Not the fence it waits for.
                dynamic = [axis for axis, size in enumerate(op.result.type.shape) if size == DYNAMIC]
                for axis, size in zip(dynamic, op.opview.target_dims, strict=True):
                    if graph.producer(size, "hal.buffer_view.dim") is not None:
                        yield _Axis(
                            op, (number, axis), names[number].get(axis, "") if number < len(names) else "", size
                        )


def _forget_declaration(function: Operation) -> None:
    """It is written anew from the imports."""
    if "iree.reflection" in function.attributes:
        entries = strings.as_utf8(function.attributes["iree.reflection"])
        kept = {entry.name: entry.attr for entry in entries if entry.name != "iree.abi.declaration"}
        function.attributes["iree.reflection"] = mlir.DictAttr.get(kept)


def with_static_shape(tensor: Operation, known: Type) -> None:
    """Gives an import a type that has its constant sizes. Canonicalization takes them on from there."""
    view, declared = tensor.opview, tensor.result.type
    still_dynamic = (new == DYNAMIC for old, new in zip(declared.shape, known.shape, strict=True) if old == DYNAMIC)
    sizes = [size for size, is_kept in zip(view.target_dims, still_dynamic, strict=True) if is_kept]
    groups = [
        [view.source],
        sizes,
        *([] if operand is None else [operand] for operand in (view.wait_fence, view.byte_offset)),
    ]
    attributes = {name: tensor.attributes[name] for name in strings.attribute_names(tensor)}
    element = attributes["target_encoding"].value.element_type
    attributes["target_encoding"] = mlir.TypeAttr.get(mlir.RankedTensorType.get(known.shape, element))
    attributes["operandSegmentSizes"] = build.segments(*groups)
    with tensor.location, mlir.InsertionPoint(tensor):
        static = build.create(tensor.name, [value for group in groups for value in group], [known], 0, **attributes)
        tensor.result.replace_all_uses_with(build.cast(static.result, declared))
    tensor.erase()
