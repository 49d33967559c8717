"""`fuse-elementwise`: producers are computed inside their consumer."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.fusion.elementwise import inline_producers
from iree_fusion_ext.ir.contraction import is_fusible
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.rules import cost


@rule("fuse-elementwise", on=Structured)
def fuse_producers(consumer: Structured) -> Plan | None:
    """g(f(x), y)  ->  one op that computes both, each value once."""
    return inline_producers(consumer, cost.current()) if is_fusible(consumer.nest) else None
