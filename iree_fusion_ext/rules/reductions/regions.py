"""Reductions and the ops around them in one dispatch, where no single op can hold them."""

from __future__ import annotations

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.fusion.rows import Rows
from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.contraction import is_fusible
from iree_fusion_ext.ir.expr import Expr, iterations, product
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.form_kernels import kernel_ending_in

_SUBGROUP = 64  # The widest of any GPU.
_MAX_SERIAL_ROW = 512
_MAX_ROW = 16384


@rule("fuse-reductions", on=Structured)
def share_a_dispatch(root: Structured, *, regions: bool = True) -> Plan | None:
    """f(x, broadcast(sum(x)))  ->  one dispatch that finishes each row before it starts the next

    With `regions = false` this is left out, and the result stays in upstream dialects.
    """
    if not regions or not is_fusible(root.nest) or constants.is_constant(root.result):
        return None
    rows = Rows(root, cost.current())
    if not rows.reductions or len(rows.members) == 1 or (not root.nest.is_elementwise and len(rows.reductions) == 1):
        return None
    if (backend := cost.backend()) is not None and backend.obstacle(root.nest) is None:
        return kernel_ending_in(root, backend)
    require(rows.line_up, "different-axes", "the ops do not run over the same rows and columns, in the same order")
    require(
        any(loop.size != 1 for loop in root.nest.loops) or not rows.look_up,
        "left-to-iree",
        "IREE cannot vectorize a look-up of one element that follows a reduction",
    )
    columns = rows.reductions[0].nest.reduction_loops
    prefer_regular_rows(product(loop.size for loop in columns))
    length = iterations(columns)
    prefer(
        root.nest.iterations // length >= cost.current().min_fused_rows or root.nest.iterations <= 4096,
        "too-few-rows",
        "there are too few rows to keep the device busy",
    )
    summary = f"put {len(rows.members)} ops with {len(rows.reductions)} reductions in one dispatch"
    return Plan([root.op], rows.build, summary, members=len(rows.members))


def prefer_regular_rows(length: Expr) -> None:
    """IREE's GPU backends unroll any other row on one thread, or fail on it."""
    regular = isinstance(length, int) and length <= (_MAX_SERIAL_ROW if length % _SUBGROUP else _MAX_ROW)
    prefer(
        regular or not cost.current().is_gpu,
        "irregular-rows",
        "the threads of a GPU cannot share rows of this length",
    )
