"""Reads `dense_resource` constants, in which exporters store weights. The bindings can only write them out."""

from __future__ import annotations

import re
from functools import partial
from math import prod
from types import SimpleNamespace

import numpy as np

from iree_fusion_ext.ir import constants, withheld
from iree_fusion_ext.ir.bindings import Attribute, Operation, Value, mlir
from iree_fusion_ext.runtime.signature import DTYPES

# In text, the bytes follow four that give their alignment.
_BLOB = re.compile(r': "0x[0-9A-F]{8}([0-9A-F]*)"\s*}\s*}\s*#-}\s*\Z')


def byte_count(attribute: Attribute | None) -> int:
    """Of a resource of numbers that NumPy has. It is 0 for any other attribute."""
    try:
        kind = mlir.DenseResourceElementsAttr(attribute).type
    except (TypeError, ValueError):
        return 0
    return prod(kind.shape) * kind.element_type.width // 8 if constants.has_dtype(kind.element_type) else 0


def constant(resource: Attribute) -> Value | None:
    """One whose contents rules can read. None if the file has left the bytes out."""
    try:
        array = _array_of(resource)
    except LookupError:
        return None
    if array.nbytes < withheld.MIN_BYTES or withheld.is_splat(array):
        return withheld.constant(array, resource.type.element_type)
    return withheld.stand_in([partial(_array_of, resource)], resource.type)


def _array_of(resource: Attribute) -> np.ndarray:
    with resource.context, mlir.Location.unknown():
        holder = mlir.Operation.create("builtin.module", attributes={"held.value": resource}, regions=1, ip=False)
    holder.regions[0].blocks.append()
    size = byte_count(resource)
    blobs = _written(holder) if size >= withheld.MIN_BYTES else map(bytes.fromhex, _BLOB.findall(holder.get_asm()))
    blob = [blob for blob in blobs if len(blob) == size].pop()
    return np.frombuffer(blob, DTYPES[str(resource.type.element_type)]).reshape(resource.type.shape)


def _written(op: Operation) -> list[bytes]:
    """Its bytecode comes in pieces, of which a resource is one and all others are short."""
    pieces: list[bytes] = []
    op.write_bytecode(SimpleNamespace(write=pieces.append))
    return pieces
