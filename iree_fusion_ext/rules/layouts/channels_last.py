"""Convolutions and poolings with the channels innermost, where CPUs and GPUs vectorize them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import build, build_linalg, graph
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import Index, Loop, inverse, loops_in, permuted
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Pad
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.gemm import Gemm

_EPILOGUE_DEPTH = 8

# Only for spelling the result, as IREE's backends know named ops best. Any other convolution becomes a generic.
_CHANNELS_LAST_NAMES = {
    "conv_1d_ncw_fcw": "conv_1d_nwc_wcf",
    "conv_2d_nchw_fchw": "conv_2d_nhwc_hwcf",
    "conv_3d_ncdhw_fcdhw": "conv_3d_ndhwc_dhwcf",
    "conv_2d_ngchw_fgchw": "conv_2d_nhwgc_gfhwc",
    "conv_2d_ngchw_gfchw": "conv_2d_nhwgc_gfhwc",
    "depthwise_conv_1d_ncw_cw": "depthwise_conv_1d_nwc_wc",
    "depthwise_conv_2d_nchw_chw": "depthwise_conv_2d_nhwc_hwc",
    "depthwise_conv_3d_ncdhw_cdhw": "depthwise_conv_3d_ndhwc_dhwc",
    "pooling_nchw_max": "pooling_nhwc_max",
    "pooling_nchw_sum": "pooling_nhwc_sum",
    "pooling_ncw_max": "pooling_nwc_max",
    "pooling_ncw_sum": "pooling_nwc_sum",
}


@rule("hoist-layouts", on=Convolution)
def make_channels_last(conv: Convolution) -> Plan | None:
    """conv_nchw(x, w)  ->  transpose(conv_nhwc(transpose(x), transpose(w)))"""
    name = _CHANNELS_LAST_NAMES.get(conv.op.name.removeprefix("linalg."))
    image_order, output_order = _channels_last_orders(conv)
    if image_order == sorted(image_order) and output_order == sorted(output_order):
        return None
    filter_loops = [*conv.taps, *conv.groups, *conv.channels, *conv.features]
    if name is not None and name.endswith("gfhwc"):
        filter_loops = [*conv.groups, *conv.features, *conv.taps, *conv.channels]

    def build_conv() -> list[Value]:
        assert conv.output.init is not None
        reads = {conv.image: _transposed(conv.image, image_order)}
        if conv.filter is not None:
            reads[conv.filter] = _transposed(conv.filter, _order(conv.filter.index, filter_loops))
        index = permuted(conv.output.index, output_order)
        output = replace(
            conv.nest.with_reads(reads).outputs[0],
            index=index,
            init=build_linalg.transpose(conv.output.init, output_order),
        )
        reductions = [*conv.taps, *conv.channels]
        rest = [loop for loop in conv.nest.loops if loop not in index and loop not in reductions]
        nest = Nest((*loops_in(*index), *reductions, *rest), (output,))
        if name is None:
            [result] = build_linalg.generic(nest)
        else:
            steps = {"strides": _steps(conv.strides), "dilations": _steps(conv.dilations)}
            [result] = build_linalg.structured(f"linalg.{name}", nest, build_linalg.inputs_of(nest), **steps)
        return [build_linalg.transpose(result, inverse(output_order))]

    return Plan([conv.op], build_conv, f"made {conv.op.name} channels-last")


@rule("hoist-layouts", on=Convolution)
def pointwise_to_matmul(conv: Convolution) -> Plan | None:
    """conv_nhwc(x, w[1, 1, C, F])  ->  reshape(reshape(x) @ w[C, F])"""
    pointwise = all(tap.size == 1 for tap in conv.taps) and len(conv.channels) == len(conv.features) == 1
    in_order = all(order == sorted(order) for order in _channels_last_orders(conv))
    if not (pointwise and in_order and conv.is_sum_of_products) or conv.groups:
        return None
    prefer(
        all(step == 1 for step in conv.strides),
        "strided-pointwise",
        "the pixels that the stride picks would have to be copied",
    )
    prefer(
        not (cost.current().is_gpu and _is_padded_next(conv.result)),
        "padded-next",
        "a reshape would keep the result from being stored straight into its padding",
    )

    def build_matmul() -> list[Value]:
        loops = (*conv.batch, *conv.positions, *conv.channels)
        steps = [*[1] * len(conv.batch), *conv.strides, 1]
        picked = build.extract_slice(conv.image.source, [0] * len(loops), [loop.size for loop in loops], steps)
        gemm = Gemm.of(conv)
        return [gemm.multiply(gemm.matrix(Read(picked, loops), gemm.patch_loops))]

    return Plan([conv.op], build_matmul, "turned a 1x1 convolution into a matmul")


def _is_padded_next(value: Value, depth: int = _EPILOGUE_DEPTH) -> bool:
    if len(users := graph.users(value)) != 1:
        return False
    if (epilogue := Elementwise.match(users[0])) is None:
        return Pad.match(users[0]) is not None
    return depth > 0 and _is_padded_next(epilogue.result, depth - 1)


def _channels_last_orders(conv: Convolution) -> tuple[list[int], list[int]]:
    outer = [*conv.batch, *conv.positions, *conv.groups]
    return _order(conv.image.index, [*outer, *conv.channels]), _order(conv.output.index, [*outer, *conv.features])


def _order(index: Index, loops: Sequence[Loop]) -> list[int]:
    """The axes of `index`, sorted as their loops are in `loops`."""
    rank = [min((loops.index(loop) for loop in loops_in(expr) if loop in loops), default=-1) for expr in index]
    return sorted(range(len(index)), key=rank.__getitem__)


def _transposed(read: Read, order: Sequence[int]) -> Read:
    return Read(build_linalg.transpose(read.source, order), permuted(read.index, order))


def _steps(values: Sequence[object]) -> mlir.Attribute:
    return mlir.Attribute.parse(f"dense<{list(values)}> : tensor<{len(values)}xi64>")
