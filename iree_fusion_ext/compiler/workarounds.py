"""Changes that only suit the IR to IREE 3.14, before and after the rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from iree_fusion_ext.ir import build, build_flow, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Operation, Type, Value, mlir
from iree_fusion_ext.ir.build_linalg import generic
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.encoding import DispatchRegion, SetEncoding
from iree_fusion_ext.ir.expr import bounds, loops_in, total
from iree_fusion_ext.ir.module import all_ops, functions_of, ops_named
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Read
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import Pad, behind_reshapes, is_tensor, shape_of

_EPILOGUE_DEPTH = 4


def drop_assertions_in_bodies(module: Module) -> None:
    """IREE strips these from every dispatch, and until then they would only keep their op from fusing."""
    for op in ops_named(module, "cf.assert"):
        if op.parent.name.startswith("linalg."):
            op.erase()


def convert_doubles_at_the_boundary(module: Module) -> None:
    """IREE demotes an ONNX or Torch model to f32, but still asks its caller for f64, whose bytes it reads as f32."""
    for op in ops_named(module, "hal.tensor.import"):
        if _is_demoted(op.result, declared := op.attributes["target_encoding"].value):
            uses = [(use.owner, use.operand_number) for use in op.result.uses]
            with op.context, op.location, mlir.InsertionPoint.after(op):
                op.result.set_type(declared)
                narrow = _converted(op.result, "arith.truncf", mlir.F32Type.get())
            for user, position in uses:
                user.operands[position] = narrow
    for op in ops_named(module, "hal.tensor.export"):
        if _is_demoted(result := op.operands[0], op.attributes["source_encoding"].value):
            # The caller's fence is signalled at the barrier, so the conversion has to come first.
            barrier = graph.producer(result, "hal.tensor.barrier")
            user, position = (op, 0) if barrier is None else (barrier, graph.result_number(result))
            with op.context, op.location, mlir.InsertionPoint(user):
                user.operands[position] = wide = _converted(user.operands[position], "arith.extf", mlir.F64Type.get())
            op.operands[0].set_type(wide.type)


def _is_demoted(value: Value, declared: Type) -> bool:
    elements = str(value.type.element_type), str(declared.element_type)
    return elements == ("f32", "f64") and value.type.shape == declared.shape


def _converted(value: Value, name: str, element: Type) -> Value:
    return generic(Nest.elementwise(shape_of(value), lambda index: Apply(name, (Read(value, index),), element)))[0]


def pin_control_flow(module: Module) -> None:
    """IREE can put dispatches from before and after a loop or branch into one submission, and then fails on the cycle.

    It moves nothing across a side effect. A barrier on a scalar is one, and waits for no tensor. It also keeps a loop
    with our kernels out of an initializer, where IREE cannot schedule it.
    """
    for op in [op for op in all_ops(module) if op.name in graph.CONTROL_FLOW]:
        scalar = next((n for n, operand in enumerate(op.operands) if not is_tensor(operand)), None)
        if scalar is not None and not _in_dispatch(op) and any(map(is_tensor, op.results)):
            with op.context, op.location, mlir.InsertionPoint(op):
                if not _folds_away(op):
                    op.operands[scalar] = build.barrier(op.operands[scalar])


def _folds_away(op: Operation) -> bool:
    return constants.is_constant(op.operands[0]) if op.name in graph.BRANCHES else constants.is_constant_loop(op)


def store_convolutions_whole(module: Module) -> None:
    """IREE's CPU backend fails on a convolution of batch 1 that stores straight into a slice."""
    for op in [*ops_named(module, "tensor.concat"), *ops_named(module, "tensor.insert_slice")]:
        with op.context, op.location, mlir.InsertionPoint(op):
            for position, part in enumerate(op.operands if op.name == "tensor.concat" else op.operands[:1]):
                if part.type.has_static_shape and part.type.shape[:1] == [1] and _ends(Convolution, part):
                    op.operands[position] = build.barrier(part)


def _ends(kind: type[Structured], value: Value, depth: int = _EPILOGUE_DEPTH) -> bool:
    """Whether `value` comes from such an op that is not elementwise, through a few that are."""
    if (epilogue := Elementwise.of(value)) is None:
        return kind.of(value) is not None
    return depth > 0 and any(_ends(kind, read.source, depth - 1) for read in epilogue.nest.reads)


def dispatch_scrambled_broadcasts_alone(module: Module) -> None:
    """IREE's Vulkan backend gives wrong numbers if it fuses a reduction with a broadcast of it along leading loops."""
    for op in all_ops(module):
        view = Elementwise.match(op)
        if view is None or op.parent.name == "flow.dispatch.region" or constants.is_constant(view.result):
            continue
        loops = [loop for loop in loops_in(*view.nest.outputs[0].index) if loop.size != 1]
        for read in view.nest.reads:
            used = [loop for loop in loops_in(*read.index) if loop.size != 1]
            if len(used) < len(loops) and used != loops[: len(used)] and _ends(Structured, read.source):
                _dispatch_alone(op, op.results, partial(generic, view.nest))
                break


def _dispatch_alone(op: Operation, shaped_like: Sequence[Value], body: Callable[[], Sequence[Value]]) -> None:
    """Replaces `op` with a dispatch of what `body` builds."""
    with op.context, op.location, mlir.InsertionPoint(op):
        results = build_flow.dispatch_region(list(map(shape_of, shaped_like)), body)
        for old, new in zip(op.results, results, strict=True):
            old.replace_all_uses_with(build.cast(new, old.type))
    op.erase()


def trim_unread_pixels(module: Module) -> None:
    """Where a strided window stops short of the image's end, IREE fails on ROCm, and can pool too many pixels."""
    for op in all_ops(module):
        if (conv := Convolution.match(op)) is None:
            continue
        image = conv.image.source
        unread = [
            size - 1 - reach[1] if isinstance(size, int) and (reach := bounds(at)) else 0
            for size, at in zip(shape_of(image), conv.image.index, strict=True)
        ]
        if any(unread):
            with op.context, op.location, mlir.InsertionPoint(op):
                op.operands[list(op.operands).index(image)] = _shortened(image, unread)


def _shortened(image: Value, by: Sequence[int]) -> Value:
    """Takes what it can from the padding, which costs no copy."""
    pad = Pad.of(image)
    if pad is not None and all(isinstance(high, int) and high >= n for high, n in zip(pad.high, by, strict=True)):
        high = [total([size, -n]) for size, n in zip(pad.high, by, strict=True)]
        return build.pad(pad.source, pad.low, high, scalars.from_outside(pad.fill))
    sizes = [total([size, -n]) for size, n in zip(shape_of(image), by, strict=True)]
    return build.extract_slice(image, [0] * len(by), sizes)


def repack_in_a_dispatch_of_its_own(module: Module) -> None:
    """For unpack, epilogue and pack in one dispatch, IREE squares its tile sizes, and then fails on AVX-512."""
    for op in all_ops(module):
        encoding = SetEncoding.match(op)
        if encoding is None or DispatchRegion.around(op) is not None:
            continue
        region = graph.producer(behind_reshapes(encoding.source), *DispatchRegion.ROOTS)
        if region is not None and any(each.name == "iree_encoding.unset_encoding" for each in graph.nested(region)):
            _dispatch_alone(op, [encoding.source], partial(_copy_of, op))


def _copy_of(op: Operation) -> Sequence[Value]:
    return graph.clone(op, {}).results


def hide_carried_offsets(module: Module) -> None:
    """IREE packs the results of a submission into one buffer, and loses their offsets if those depend on sizes.

    Its range analysis gives `util.align` no range, so a loop or a branch that also carries an offset of 0 is taken to
    carry nothing else. Behind a barrier a tensor starts at 0.
    """
    for function in functions_of(module):
        ops = list(graph.nested(function))
        if all(result.type.has_static_shape for op in ops for result in op.results if is_tensor(result)):
            continue
        for op in (op for op in ops if op.name in graph.CONTROL_FLOW and not _in_dispatch(op)):
            carried = list(op.operands)
            for block in (block for region in op.regions for block in region.blocks):
                passed = list(filter(is_tensor, block.operations[len(block.operations) - 1].operands))
                carried += [each for each in passed if len(passed) > 1 or not graph.defined_inside(each, op)]
            for value in dict.fromkeys(behind_reshapes(each) for each in carried if is_tensor(each)):
                _hide(value)


def _in_dispatch(op: Operation) -> bool:
    return not all(each.name.startswith(("scf.", "util.", "builtin.")) for each in graph.ancestors(op))


def _hide(value: Value) -> None:
    """From all of its users, since IREE would update the barrier's result in place while they read the original."""
    op = graph.producer(value)
    if op is None or op.name in ("hal.tensor.import", "util.optimization_barrier") or constants.is_constant(value):
        return
    with op.context, op.location, mlir.InsertionPoint.after(op):
        hidden = build.barrier(value)
    value.replace_all_uses_except(hidden, hidden.owner.operation)
