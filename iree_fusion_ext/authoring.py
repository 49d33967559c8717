"""What a rule of your own is written with. These names stay; the modules behind them may move."""

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.ir.build_linalg import generic
from iree_fusion_ext.ir.contraction import Contraction, Convolution, Reduction
from iree_fusion_ext.ir.graph import users
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Constant, Read, Scalar, apply, number
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import View

__all__ = [
    "Apply",
    "Constant",
    "Contraction",
    "Convolution",
    "Elementwise",
    "Gain",
    "Nest",
    "Output",
    "Plan",
    "Read",
    "Reduction",
    "Scalar",
    "Structured",
    "View",
    "apply",
    "generic",
    "number",
    "prefer",
    "require",
    "rule",
    "users",
]
