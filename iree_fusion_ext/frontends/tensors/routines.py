"""Sequential algorithms, such as sorts and scatters, which no linalg op can express.

A routine is one dispatch that every device can run. Its rows are independent, and each is given to one thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from iree_fusion_ext.frontends.tensors import sizes
from iree_fusion_ext.frontends.tensors.dtypes import BOOL, FLOAT32, HALVES, INT64, UINT8, type_of
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.scope import Scope, current
from iree_fusion_ext.frontends.tensors.tensor import Place, Stored, Tensor, full
from iree_fusion_ext.ir import build, build_flow, graph
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.expr import Expr, Index, product
from iree_fusion_ext.ir.scalars import Outer

_MAX_WORKGROUPS = 256
# IREE keeps a buffer's offset on CUDA only with this layout, and on Vulkan only if it cannot see that it is zero.
_BUFFER = "memref<?x{}, strided<[1], offset: ?>, #hal.descriptor_type<storage_buffer>>"
_EXECUTABLE = """
stream.executable private @{name} {{
  stream.executable.export public @{name} workgroups(%count: index) -> (index, index, index) {{
    %one = arith.constant 1 : index
    stream.return %count, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @{name}({arguments}) attributes {{
      translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline workgroup_size = [1, 1, 1]>
    }} {{
      %first = stream.dispatch.workgroup.id[0] : index
      %count = stream.dispatch.workgroup.count[0] : index
      %zero = stream.dispatch.workgroup.id[1] : index
      return
    }}
  }}
}}
"""


@dataclass(frozen=True)
class Blank:
    """A result of a routine. It starts with no contents."""

    shape: Sequence[Expr]
    dtype: np.dtype


@dataclass(frozen=True)
class Buffer:
    """A tensor's memory inside a routine. Loads and stores happen in the order in which they are written."""

    memory: Value
    shape: Index
    dtype: np.dtype

    def _address(self, index: Any) -> Value:
        flat = Element.of(0)
        for coordinate, size in zip(index if isinstance(index, tuple) else [index], self.shape, strict=True):
            flat = flat * size + Element.of(coordinate).cast(INT64)
        return current().scalar(flat.position)

    def __getitem__(self, index: Any) -> Element:
        loaded = build.create("memref.load", [self.memory, self._address(index)], [type_of(self.dtype)])
        return _element(loaded.result, self.dtype)

    def __setitem__(self, index: Any, element: Any) -> None:
        value = current().scalar(Element.of(element, self.dtype).cast(self.dtype).node)
        build.create("memref.store", [value, self.memory, self._address(index)], [])


def _element(value: Value, dtype: np.dtype) -> Element:
    return Element(dtype, Outer(value), is_on_host=False)


def _in_memory(dtype: np.dtype) -> np.dtype:
    return UINT8 if dtype == BOOL else FLOAT32 if dtype in HALVES else dtype


def run(
    routine: Callable[..., None], rows: Sequence[Expr], inputs: Sequence[Tensor], results: Sequence[Blank]
) -> list[Tensor]:
    """Calls `routine(place, *inputs, *results)` with buffers, for each place in `rows`.

    Booleans come as bytes, and halves as f32. No input is updated in place, since IREE would not copy one that the
    caller, or the same dispatch, still reads.
    """
    if 0 in rows:
        return [full(x.shape, 0, x.dtype) for x in results]
    given: list[Tensor | Blank] = [*inputs, *results]
    tensors = [Blank(x.shape, _in_memory(x.dtype)) for x in given]
    shapes = [size for shape in (rows, *(x.shape for x in tensors)) for size in shape]
    passed = list(dict.fromkeys(size for size in shapes if not isinstance(size, int)))
    scope, stored = current(), tensors[len(inputs) :]

    def allocated(x: Blank) -> Value:
        dynamic = [scope.index(size) for size in x.shape if not isinstance(size, int)]
        return build.create("flow.tensor.alloca", dynamic, [build.tensor_type(x.shape, type_of(x.dtype))]).result

    values = build_flow.dispatch(
        _define(routine, rows, passed, tensors),
        [scope.index(sizes.clamp(product(rows), 1, _MAX_WORKGROUPS))],
        [*map(scope.index, passed), *(x.cast(_in_memory(x.dtype)).value for x in inputs)],
        [(tuple(x.shape), type_of(x.dtype)) for x in stored],
        list(map(allocated, stored)),
    )
    return [Stored(value, x.shape, _in_memory(x.dtype)).cast(x.dtype) for value, x in zip(values, results, strict=True)]


def _define(
    routine: Callable[..., None], rows: Sequence[Expr], passed: Sequence[Expr], tensors: Sequence[Blank]
) -> mlir.Attribute:
    """Adds the executable to the module, and gives its entry point."""
    module = graph.module_of(current().root.block.owner.operation)
    name = f"{routine.__name__.strip('_')}_{len(module.regions[0].blocks[0].operations)}"
    types = [*["index"] * len(passed), *["!stream.binding"] * len(tensors)]
    arguments = ", ".join(f"%argument{number}: {kind}" for number, kind in enumerate(types))
    executable = mlir.Operation.parse(_EXECUTABLE.format(name=name, arguments=arguments)).operation
    mlir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]).insert(executable)
    block = next(op for op in graph.nested(executable) if op.name == "func.func").regions[0].blocks[0]
    first, count, zero, end = (op.operation for op in block.operations)
    end.erase()

    with Scope(block).as_function() as scope:
        known = dict(zip(passed, map(sizes.unknown, block.arguments), strict=False))
        offset, buffers = scope.index(sizes.unknown(zero.result) * 64), []
        for binding, x in zip(list(block.arguments)[len(passed) :], tensors, strict=True):
            shape, kind = tuple(known.get(size, size) for size in x.shape), _BUFFER.format(type_of(x.dtype))
            operands = [binding, offset, scope.index(product(shape))]
            memory = build.create("stream.binding.subspan", operands, [mlir.Type.parse(kind)]).result
            buffers.append(Buffer(memory, shape, x.dtype))
        own = [known.get(size, size) for size in rows]
        with counting(sizes.unknown(first.result), product(own), sizes.unknown(count.result)) as row:
            routine(unraveled(row, own), *buffers)
        build.create("func.return", [], [])
    return mlir.ArrayAttr.get([mlir.SymbolRefAttr.get([name, name])])


def unraveled(position: Element, shape: Sequence[Expr | Element]) -> Place:
    """The place of a row-major position."""
    place = []
    for size in reversed(shape[1:]):
        place.append(position.apply("rem", position, size))
        position = position / size
    return (position, *reversed(place))[: len(shape)]


def _index(number: Any) -> Value:
    return current().scalar(Element.of(number).position)


def _counter(value: Value) -> Element:
    return Element(INT64, sizes.unknown(value), is_on_host=False)


@contextmanager
def counting(start: Any, stop: Any, step: Any = 1) -> Iterator[Element]:
    """Runs the block of the `with` statement for each number from `start` up to `stop`."""
    with current().nested(mlir.IndexType.get()).entered() as body:
        yield _counter(body.block.arguments[0])
        build.create("scf.yield", [], [])
    body.block.append_to(build.create("scf.for", list(map(_index, (start, stop, step))), [], 1).regions[0])


@contextmanager
def when(condition: Element) -> Iterator[None]:
    with current().nested().entered() as body:
        yield
        build.create("scf.yield", [], [])
    body.block.append_to(build.create("scf.if", [current().scalar(condition.node)], [], 2).regions[0])


def fold(count: Any, step: Callable[..., Sequence[Element]], *inits: Element) -> list[Element]:
    """The states after `states = step(number, *states)` for each number below `count`."""
    types, dtypes = [type_of(init.dtype) for init in inits], [init.dtype for init in inits]
    with current().nested(mlir.IndexType.get(), *types).entered() as body:
        counter, *held = body.block.arguments
        following = step(_counter(counter), *map(_element, held, dtypes))
        build.create("scf.yield", [body.scalar(state.node) for state in following], [])
    op = build.create("scf.for", [*map(_index, (0, count, 1)), *(current().scalar(x.node) for x in inits)], types, 1)
    body.block.append_to(op.regions[0])
    return list(map(_element, op.results, dtypes))


def iterate(step: Callable[..., Sequence[Element]], *inits: Element) -> list[Element]:
    """Repeats `goes_on, *states = step(*states)`, at least once, and gives the last states."""
    types, dtypes = [type_of(init.dtype) for init in inits], [init.dtype for init in inits]
    # The step is the loop's body and not its condition, where a nested loop would be serialized as invalid SPIR-V.
    with current().nested(*types).entered() as body:
        following = step(*map(_element, body.block.arguments, dtypes))
        build.create("scf.yield", [body.scalar(state.node) for state in following], [])
    op = build.create("scf.while", [current().scalar(x.node) for x in (Element.of(True, BOOL), *inits)], types, 2)
    with mlir.InsertionPoint(test := op.regions[0].blocks.append(type_of(BOOL), *types)):
        build.create("scf.condition", list(test.arguments), [])
    body.block.append_to(op.regions[1])
    return list(map(_element, op.results, dtypes))
