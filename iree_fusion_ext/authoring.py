"""What a rule of your own is written with. These names stay; the modules behind them may move."""

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.frontends.tensors.in_rules import on_tensors
from iree_fusion_ext.frontends.tensors.reductions import accumulate, matmul, reduced
from iree_fusion_ext.frontends.tensors.tensor import Tensor, tabulate
from iree_fusion_ext.frontends.tensors.views import concat, reshape, transpose
from iree_fusion_ext.ir.build import from_array
from iree_fusion_ext.ir.build_linalg import generic, rebuilt
from iree_fusion_ext.ir.constants import array_of, is_constant
from iree_fusion_ext.ir.contraction import Contraction, Convolution, Reduction
from iree_fusion_ext.ir.graph import users
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Constant, Read, Scalar, apply, number
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import View
from iree_fusion_ext.patterns.rule import pattern
from iree_fusion_ext.patterns.softmax import Softmax
from iree_fusion_ext.patterns.terms import Weights, each, softmax, total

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
    "Softmax",
    "Structured",
    "Tensor",
    "View",
    "Weights",
    "accumulate",
    "apply",
    "array_of",
    "concat",
    "each",
    "from_array",
    "generic",
    "is_constant",
    "matmul",
    "number",
    "on_tensors",
    "pattern",
    "prefer",
    "rebuilt",
    "reduced",
    "require",
    "reshape",
    "rule",
    "softmax",
    "tabulate",
    "total",
    "transpose",
    "users",
]
