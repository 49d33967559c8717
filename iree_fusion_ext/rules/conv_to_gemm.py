"""`conv-to-gemm`: a convolution becomes a matrix product of its patches and its filter."""

from __future__ import annotations

from iree_fusion_ext.engine.driver import is_forced
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.ir import build_linalg, scalars
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import iterations
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Outer, Position, Read, Scalar
from iree_fusion_ext.ir.tensors import bit_width
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.gemm import Gemm


@rule("conv-to-gemm", on=Convolution)
def convolution_to_gemm(conv: Convolution, *, form: str | None = None) -> Plan | None:
    """conv(x, w)  ->  reshape(patches(x) @ reshape(w))

    With `form = "explicit"` the patch matrix is a tensor. With `"implicit"` the product gathers it as it goes.
    """
    if conv.filter is None or not conv.is_sum_of_products:
        return None
    if form not in (None, "explicit", "implicit"):
        raise ValueError(f'form must be "explicit" or "implicit", not "{form}"')
    require(
        conv.features,
        "no-features",
        "a depthwise convolution has one output for each channel, so there is no matrix to multiply by",
    )
    gemm = Gemm.of(conv)
    covered = {loop for loops in gemm.parts.values() for loop in loops}
    require(
        all(loop in covered or loop.size == 1 for loop in conv.nest.loops),
        "no-features",
        "a loop is neither a row, a column nor a tap",
    )

    gains = _gains(gemm)
    chosen = form or (
        "explicit" if is_forced() else max(gains, key=lambda form: cost.current().nanoseconds(gains[form]))
    )
    patch = _stored_patch if chosen == "explicit" else _gathered_patch
    return Plan(
        [conv.op], lambda: [gemm.multiply(patch(gemm))], f"{chosen} GEMM for {conv.op.name}", gain=gains[chosen]
    )


def _gains(gemm: Gemm) -> dict[str, Gain]:
    costs, nest = cost.current(), gemm.conv.nest
    direct = 1 if cost.will_be_in_a_kernel(nest) else costs.direct_convolution_slowdown
    patch_bytes = iterations(gemm.patch_loops) * bit_width(gemm.conv.image.type) // 8
    return {
        "explicit": Gain(dispatches=-3, bytes=-4 * patch_bytes, operations=nest.iterations * (direct - 1)),
        "implicit": Gain(dispatches=-0.1, operations=nest.iterations * (direct - costs.implicit_gemm_slowdown)),
    }


def _stored_patch(gemm: Gemm) -> Scalar:
    loops = [loop for merged in gemm.patch_loops for loop in gemm.parts[merged]]
    copy = Nest.elementwise(
        [loop.size for loop in loops], lambda index: gemm.conv.image.at(dict(zip(loops, index, strict=True)))
    )
    return gemm.matrix(Read(build_linalg.generic(copy)[0], tuple(loops)), gemm.patch_loops)


def _gathered_patch(gemm: Gemm) -> Scalar:
    image = gemm.conv.image
    coordinates = {
        loop: at
        for merged in gemm.patch_loops
        for loop, at in scalars.delinearized(Position(merged), gemm.parts[merged]).items()
    }
    index = [scalars.computed_position(expr, coordinates) for expr in image.index]
    return Apply("tensor.extract", (Outer(image.source), *index), image.type)
