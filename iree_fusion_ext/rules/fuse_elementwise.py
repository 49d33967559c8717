"""`fuse-elementwise`: producers are computed inside their consumer."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir.contraction import Contraction, Convolution
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.rules.producers import inline_producers


@rule("fuse-elementwise", on=Structured)
def fuse_producers(consumer: Structured) -> Plan | None:
    """g(f(x), y)  ->  one op that computes both, each value once."""
    # IREE recognizes these by their bodies, and one with more in it loses its fast code.
    if Contraction.accepts(consumer.nest) or Convolution.accepts(consumer.nest):
        return None
    return inline_producers(consumer)
