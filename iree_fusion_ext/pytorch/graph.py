"""A graph that Dynamo has traced: what its inputs are, and where its results lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from iree_fusion_ext.errors import FusionError

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Alias:
    """A result that is a view of an input or of another result. A later write to one must show in the other."""

    of_an_input: bool
    base: int


class Graph:
    def __init__(self, module: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        self.module = module
        placeholders = list(module.graph.find_nodes(op="placeholder"))
        self.inputs = list(map(_traced, placeholders))
        self.results = list(map(_traced, module.graph.output_node().args[0]))
        self.tensors = [number for number, value in enumerate(self.inputs) if isinstance(value, torch.Tensor)]
        self.weights = [number for number in self.tensors if _is_a_weight(placeholders[number], examples[number])]
        axes = {str(size): (number, axis) for number in self.tensors for axis, size in self.dynamic_axes(number)}
        others = [number for number in range(len(self.inputs)) if number not in self.tensors]
        self.sizes = {number: axes[str(self.inputs[number])] for number in others if str(self.inputs[number]) in axes}
        """For an input that is the size of a tensor, that tensor and its axis."""
        self.numbers = [number for number in others if number not in self.sizes]
        self._symbols = {
            number: self.inputs[number].node.expr for number in others if _is_symbolic(self.inputs[number])
        }
        self.floats = [number for number in self.tensors if _is_a_float(placeholders[number])]
        """Dynamo passes a Python float as a tensor."""
        self.aliases = {number: alias for number in range(len(self.results)) if (alias := self._alias(number))}
        self.computed = [n for n, value in enumerate(self.results) if torch.is_tensor(value) and n not in self.aliases]
        self.needs_gradients = torch.is_grad_enabled() and any(
            getattr(value, "requires_grad", False) for value in self.results
        )
        for value in [*self.inputs, *self.results]:
            _require_plain(value)
        if any(
            _is_symbolic(value) and value.node.expr.free_symbols - {*self._symbols.values()} for value in self.results
        ):
            raise FusionError("the graph gives a Python number that depends on the contents of a tensor")

    def dynamic_axes(self, number: int) -> list[tuple[int, torch.SymInt]]:
        return [(axis, size) for axis, size in enumerate(self.inputs[number].shape) if _is_symbolic(size)]

    def _alias(self, number: int) -> Alias | None:
        if not torch.is_tensor(result := self.results[number]):
            return None
        of_inputs = (Alias(True, base) for base in self.tensors if _share_memory(result, self.inputs[base]))
        whole = (base for base, other in enumerate(self.results) if _share_memory(result, other) and _is_whole(other))
        return next(of_inputs, None) or (None if (base := next(whole, number)) == number else Alias(False, base))

    def completed(self, computed: list[torch.Tensor], arguments: Sequence[Any]) -> list[Any]:
        """All of a call's results, from those that are computed."""
        if len(computed) == len(self.results):
            return computed
        results: dict[int, Any] = dict(zip(self.computed, computed, strict=True))
        symbols = {symbol: arguments[number] for number, symbol in self._symbols.items()}

        def value_of(number: Any) -> Any:
            kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(number))
            return number if kind is None else kind(number.node.expr.xreplace(symbols))

        for number, alias in self.aliases.items():
            view, base = self.results[number], (arguments if alias.of_an_input else results)[alias.base]
            start = value_of(self.inputs[alias.base].storage_offset()) if alias.of_an_input else 0
            layout = [list(map(value_of, numbers)) for numbers in (view.shape, view.stride())]
            results[number] = base.as_strided(*layout, base.storage_offset() + value_of(view.storage_offset()) - start)
        return [results[number] if number in results else value_of(value) for number, value in enumerate(self.results)]


def _traced(node: Any) -> Any:
    """With symbols for its sizes, and no contents."""
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _is_symbolic(value: object) -> bool:
    return isinstance(value, _NUMBERS) and not value.node.expr.is_number


def _is_a_float(placeholder: torch.fx.Node) -> bool:
    is_unwrapped = all((user.op, user.target) == ("call_method", "item") for user in placeholder.users)
    return is_unwrapped and bool(placeholder.users) and _traced(placeholder).is_floating_point()


def _is_a_weight(placeholder: torch.fx.Node, example: torch.Tensor) -> bool:
    """Dynamo marks a module's buffers as it does its parameters."""
    is_marked = bool(placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))
    return (is_marked or isinstance(example, torch.nn.Parameter)) and not any(
        map(_is_symbolic, _traced(placeholder).shape)
    )


def _share_memory(a: torch.Tensor, b: object) -> bool:
    if not isinstance(b, torch.Tensor) or a.dtype != b.dtype:
        return False
    return StorageWeakRef(a.untyped_storage()) == StorageWeakRef(b.untyped_storage())


def _is_whole(tensor: torch.Tensor) -> bool:
    """Whether it is all of its memory, in order. Comparing the symbols as text adds no condition to the graph."""
    dense = torch._prims_common.make_contiguous_strides_for(tensor.shape)
    in_order = all(
        str(size) == "1" or str(a) == str(b) for size, a, b in zip(tensor.shape, tensor.stride(), dense, strict=True)
    )
    return in_order and str(tensor.numel() * tensor.itemsize) == str(tensor.untyped_storage().nbytes())


def _require_plain(value: object) -> None:
    if isinstance(value, torch.Tensor) and (
        value.device.type != "cpu" or value.layout != torch.strided or value.is_complex()
    ):
        kind = f"{value.dtype} on {value.device}, {value.layout}"
        raise FusionError(f"the back end takes and gives dense, real tensors on the CPU, and not one of {kind}")
