"""Takes the weights of our kernels past MLIR: they go into a file, which `cpu_worker` maps as resources.

IREE writes a resource out as it is, where it would copy and hash an ordinary constant.
Only the worker can take them: a module that is written in the HAL dialect loses its resources.
"""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

import numpy as np

from iree_fusion_ext.analysis.updates import updated_in_place
from iree_fusion_ext.compiler.cpu_worker import ALIGNMENT, OFFSET
from iree_fusion_ext.ir import build, constants, graph, memo, withheld
from iree_fusion_ext.ir.bindings import Module, Operation, mlir
from iree_fusion_ext.ir.module import all_ops, ops_named
from iree_fusion_ext.ir.tensors import byte_count, is_tensor

_MIN_BYTES = 1 << 12
_SAMPLES = 64


def of_kernels(module: Module) -> list[Operation]:
    """The large constants that only kernels read, on each call. IREE may want to fold any other."""

    def only_reads(user: Operation, op: Operation) -> bool:
        is_kernel = user.name == "flow.dispatch" and not all(map(constants.is_constant, user.operands))
        return is_kernel and op.result not in updated_in_place(user)

    with module.context, memo.of_unchanged_ir.scope():
        ops = (op for op in all_ops(module) if op.name in ("arith.constant", withheld.OP) and is_tensor(op.result))
        large = (op for op in ops if constants.contents_of(op.result) and byte_count(op.result) >= _MIN_BYTES)
        varied = (op for op in large if constants.splat_of(op.result) is None and graph.is_used(op.result))
        return [op for op in varied if all(only_reads(user, op) for user in graph.users(op.result))]


def restore_all_but_those_of_kernels(module: Module) -> None:
    kept = set(of_kernels(module))
    withheld.restore([op for op in ops_named(module, withheld.OP) if op not in kept])


def move_out(module: Module, path: Path) -> None:
    """Leaves a stand-in for each, with its offset in the file."""
    with path.open("w+b") as file:
        stored = _Store(file)
        for op in of_kernels(module):
            with op.context, op.location, mlir.InsertionPoint(op):
                [array] = constants.contents_of(op.result)
                offset = build.integer(stored.offset_of(array()))
                place = build.create("builtin.unrealized_conversion_cast", [], [op.result.type], **{OFFSET: offset})
            graph.replace(op, place.result)


class _Store:
    """Equal weights are stored once, as where layers or functions share them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[tuple[int, bytes], list[int]] = defaultdict(list)

    def offset_of(self, array: np.ndarray) -> int:
        contents = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        alike = self._offsets[contents.size, contents[:: contents.size // _SAMPLES | 1].tobytes()]
        for offset in alike:
            self._file.seek(offset)
            if np.array_equal(np.fromfile(self._file, np.uint8, contents.size), contents):
                return offset
        end = self._file.seek(0, os.SEEK_END)
        alike.append(self._file.seek(end + -end % ALIGNMENT))
        self._file.write(contents.data)
        return alike[-1]
