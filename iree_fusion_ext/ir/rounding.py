"""Keeps a value to one rounding, however often it is computed.

Every back end may fuse a product into the sum that uses it, which skips the product's rounding. Where one copy of a
value is fused and another is not, `x * c - max(x * c)` is no longer zero at the maximum, and its `exp` can overflow.
"""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.ir import build, graph, memo, scalars
from iree_fusion_ext.ir.bindings import Operation, mlir
from iree_fusion_ext.ir.scalars import Apply, Outer, Scalar

SUMS = ("arith.addf", "arith.subf")
# LLVM finds a product behind these.
_TRANSPARENT = ("arith.negf", "arith.extf", "arith.select")
_ONE = "__opaque_one"


def fusible_product(a: Scalar, b: Scalar) -> Scalar:
    """A product whose rounding nothing depends on."""
    return Apply("arith.mulf", (a, b), b.type, (("fastmath", mlir.Attribute.parse("#arith.fastmath<contract>")),))


def may_fuse(node: Apply) -> bool:
    """Whether the program allows it."""
    flags = memo.spelled(dict(node.attributes).get("fastmath", "")).partition("<")[2]
    return "contract" in flags or "fast" in flags


def exposed_products(roots: Sequence[Scalar]) -> set[Scalar]:
    """The products that a sum uses, or that a sum after `roots` could."""
    sums = [node for node in scalars.find(Apply, roots) if node.name in SUMS]
    return _products_ending([*roots, *(operand for node in sums for operand in node.operands)])


def _products_ending(terms: Sequence[Scalar]) -> set[Scalar]:
    pending, seen = list(terms), set[Apply]()
    while pending:
        if isinstance(node := pending.pop(), Apply) and node not in seen:
            seen.add(node)
            pending += node.operands if node.name in _TRANSPARENT else ()
    return {node for node in seen if node.name == "arith.mulf" and not may_fuse(node)}


def ends_in_a_product(term: Scalar) -> bool:
    """Whether a sum that uses the term could skip a rounding that the program asks for."""
    return bool(_products_ending([term]))


def with_rounded_products(roots: Sequence[Scalar], user: Operation) -> list[Scalar]:
    """For code that IREE generates. Each exposed product is multiplied by a one that no compiler can see."""
    exposed = exposed_products(roots)
    one = opaque_one(user) if exposed else None
    new: dict[Scalar, Scalar] = {}
    for node in scalars.walk(roots):
        new[node] = node.with_operands(tuple(new[operand] for operand in node.operands))
        if one is not None and node in exposed:
            new[node] = fusible_product(new[node], _converted(one, node.type))
    return [new[root] for root in roots]


def opaque_one(user: Operation) -> Outer:
    module = graph.module_of(user)
    if _ONE not in mlir.SymbolTable(module):
        variable = mlir.Operation.parse(f"util.global private @{_ONE} = 1.0 : f32")
        variable.attributes["inlining_policy"] = mlir.Attribute.parse("#util.inline.never")
        mlir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]).insert(variable)
    name = {"global": mlir.FlatSymbolRefAttr.get(_ONE)}
    return Outer(build.create("util.global.load", [], [mlir.F32Type.get()], 0, **name).result)


def _converted(one: Scalar, to: mlir.Type) -> Scalar:
    return one if one.type == to else Apply("arith.extf" if to.width > 32 else "arith.truncf", (one,), to)
