"""Attention as IREE's own op, on GPUs where that streams the keys with matrix instructions."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.backends.gpu import GpuBackend
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.fusion import attention, edits
from iree_fusion_ext.ir import build, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import Contraction, without_casts
from iree_fusion_ext.ir.expr import Loop, iterations
from iree_fusion_ext.ir.maps import write_map
from iree_fusion_ext.ir.scalars import Apply, Constant, Read, Scalar
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel import access, online_softmax
from iree_fusion_ext.kernel.nodes import Load, Reduce
from iree_fusion_ext.rules import cost

# With other sizes, IREE's op does without matrix instructions.
_MULTIPLE = 32


@rule("form-kernels", on=Contraction, stage="schedule")
def raise_attention(product: Contraction) -> Plan | None:
    """softmax(q @ k * c) @ v  ->  attention(q, k, v, c)"""
    backend, nest = cost.backend(), product.nest
    if not (isinstance(backend, GpuBackend) and backend.device.has_matrix_attention and backend.leaves_to_iree(nest)):
        return None
    [kernel] = edits.kernels_of(product)
    if (found := attention.inlined_softmax(kernel, kernel.inputs, [product.op], backend.obstacle)) is None:
        return None
    softmax, _ = found
    [key], [target] = softmax.product.loops, softmax.kernel.computes[0].targets
    scores, scale = _scores_and_scale(softmax.weights, key)
    first = Contraction.of(scores.source)
    _expect(
        first and all(_starts_at_zero(contraction) for contraction in (first, product)),
        "the scores are no plain product",
    )
    assert first is not None
    # IREE rounds the scaled queries, which is as coarse as rounding the scores.
    is_rounded = any(str(node.type) == str(nest.reads[0].type) for node in _score_nodes(softmax.weights))
    _expect(is_rounded, "it would round the queries, and the model keeps its scores wide")
    [summed] = scalars.find(Reduce, [access.computed(first.nest, scores.source, scores.index)])
    q, k = sorted(_factors(summed), key=lambda load: key in load.loops)
    v = without_casts(softmax.values)
    assert isinstance(v, Load)
    out, depth = target.loops, summed.loops
    _check_axes([q, k, v], out, depth, key)

    def raised() -> list[Value]:
        whole = _attention([q, k, v], scale, out, [*depth, key], product.result.type.element_type)
        return [build.cast(build.reshape(whole, shape_of(product.result)), product.result.type)]

    return Plan([product.op], raised, "raised an attention to IREE's op")


def _expect(condition: object, reason: str) -> None:
    require(condition, "not-irees-attention", f"attention stays in parts: {reason}")


def _starts_at_zero(product: Contraction) -> bool:
    return scalars.is_zero(constants.splat_of(product.output.init))


def _factors(summed: Reduce) -> list[Load]:
    assert summed.term is not None
    factors = [factor for factor in map(without_casts, without_casts(summed.term).operands) if isinstance(factor, Load)]
    _expect(len(factors) == 2, "the scores are no plain product")
    return factors


def _score_nodes(weights: Scalar) -> list[Scalar]:
    return scalars.walk(node for node in scalars.find(Apply, [weights]) if node.name == "math.exp")


def _check_axes(operands: Sequence[Load], out: Sequence[Loop], depth: Sequence[Loop], key: Loop) -> None:
    q, k, v = operands
    rows, width = [loop for loop in out if loop not in v.loops], [loop for loop in out if loop not in q.loops]
    batch = {*out} - {*rows, *width}
    _expect(
        [{*load.loops} for load in (q, k, v)] == [{*batch, *rows, *depth}, {*batch, key, *depth}, {*batch, key, *width}]
        and q.type == k.type == v.type
        and not any(load.guard or load.gathered for load in (q, k, v)),
        "its operands do not have the usual axes",
    )
    _expect(
        all(isinstance(loop.size, int) for loop in (*out, key, *depth))
        and all(len(loops) == 1 and iterations(loops) % _MULTIPLE == 0 for loops in (rows, width, depth, [key])),
        f"a size is no multiple of {_MULTIPLE}",
    )


def _scores_and_scale(weights: Scalar, key: Loop) -> tuple[Load, float]:
    """A mask is refused: IREE scales it, so that a row masked with the lowest float gives NaN."""
    match online_softmax.plain_score(weights, key):
        case Load() as scores:
            return scores, 1
        case Apply("arith.mulf", (Load() as scores, Constant() as by) | (Constant() as by, Load() as scores)):
            return scores, by.attribute.value
        case Apply("arith.divf", (Load() as scores, Constant() as by)) if by.attribute.value:
            return scores, 1 / by.attribute.value
    _expect(False, "the weights are not the softmax of a scaled product")
    raise AssertionError


def _attention(
    operands: Sequence[Load], scale: float, out: Sequence[Loop], reduced: Sequence[Loop], element: mlir.Type
) -> Value:
    indices = [*(tuple(operand.loops) for operand in operands), (), tuple(out)]
    maps = mlir.ArrayAttr.get([write_map(index, [*out, *reduced]) for index in indices])
    init = build.empty([loop.size for loop in out], element)
    factor = build.scalar(scalars.number(scale, operands[0].type))
    inputs = [
        *(build_linalg.over(Read(operand.source, operand.index), operand.loops) for operand in operands),
        factor,
        init,
    ]
    op = build.create("iree_linalg_ext.attention", inputs, [init.type], 1, indexing_maps=maps)
    body = op.regions[0].blocks.append(mlir.F32Type.get())
    with mlir.InsertionPoint(body):
        build.create("iree_linalg_ext.yield", list(body.arguments), [])
    return op.result
