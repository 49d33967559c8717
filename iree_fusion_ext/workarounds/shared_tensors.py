"""Has IREE copy a tensor before it updates it, where it would not notice that the old contents are still needed."""

from __future__ import annotations

from iree_fusion_ext.analysis.updates import reads_of, updated_in_place
from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, build_linalg, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.encoding import DispatchRegion
from iree_fusion_ext.ir.expr import Index
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Position, Read, Scalar
from iree_fusion_ext.ir.tensors import Recast, Reshape, Slice, behind_reshapes, is_tensor, shape_of
from iree_fusion_ext.workarounds.replacing import hide
from iree_fusion_ext.workarounds.stored_inputs import UPDATED

_NUMBERS = (mlir.FloatType, mlir.IntegerType)


@legalization
def keep_shared_tensors_intact(module: Module) -> Changes:
    """IREE updates a tensor in place at its last use, even the caller's input, or one that a barrier has passed on.

    A later use makes it copy the tensor first.
    """
    pending = [tensor for op in all_ops(module) for tensor in updated_in_place(op)]
    candidates = dict.fromkeys(pending)
    while pending:
        sources = [alias for alias in _may_be_the_same_memory(pending.pop()) if alias not in candidates]
        candidates |= dict.fromkeys(sources)
        pending += sources
    for tensor in list(filter(_is_shared, candidates)):
        block = graph.defining_block(tensor)
        yield graph.producer(tensor) or block.owner.operation, "it is copied before it is updated"
        is_entry = block == block.region.blocks[0]
        for source in block.region.blocks if is_entry else [block]:
            last = source.operations[len(source.operations) - 1].operation
            with last.location, mlir.InsertionPoint(last):
                build.create("util.optimization_barrier", [tensor], [tensor.type])


@legalization
def compute_updated_tensors_once(module: Module) -> Changes:
    """To copy the result of a dispatch without inputs, IREE runs that again, and then merges the two runs as equal."""
    for tensor in dict.fromkeys(behind_reshapes(tensor) for op in all_ops(module) for tensor in updated_in_place(op)):
        maker = graph.producer(tensor)
        if maker is None or DispatchRegion.around(maker) is not None:
            continue
        if len(list(reads_of(tensor))) > 1 and _needs_no_stored_tensor(maker):
            yield maker, "its result is hidden, so that a copy of it is a copy"
            hide(tensor)


def _needs_no_stored_tensor(op: Operation) -> bool:
    """Whether IREE may fuse all that it is made of into one dispatch, constants included."""
    makers = [op]
    for maker in makers:
        if not maker.name.startswith(("linalg.", "tensor.", "arith.", "flow.dispatch.region")):
            return False
        sources = [graph.producer(value) for value in graph.needs(maker) if is_tensor(value)]
        if any(source is None for source in sources):
            return False
        makers += (source for source in dict.fromkeys(sources) if source is not None and source not in makers)
    return op.name != "tensor.empty"


@legalization
def copy_before_updates(module: Module) -> Changes:
    """For `opt`, whose output gets none of our flags and dispatches, and should stay in upstream's dialects."""
    for op in all_ops(module):
        if not op.name.startswith(("tensor.", "linalg.")):
            continue
        for tensor in updated_in_place(op):
            if tensor.type.rank and isinstance(tensor.type.element_type, _NUMBERS) and _has_other_readers(tensor):
                yield op, "it updates a copy, since something else reads the tensor"
                position = max(number for number, operand in enumerate(op.operands) if operand == tensor)
                with op.location, mlir.InsertionPoint(op):
                    op.operands[position] = _lasting_copy(tensor)


def _has_other_readers(tensor: Value) -> bool:
    if len(list(reads_of(tensor))) > 1 or graph.producer(tensor, "util.optimization_barrier") is not None:
        return True
    view = Reshape.of(tensor) or Recast.of(tensor) or Slice.of(tensor)
    return view is not None and _has_other_readers(view.source)


def _lasting_copy(tensor: Value) -> Value:
    """A plain copy would fold away. Its test always holds, which IREE sees only once it has planned the memory."""
    zero = scalars.number(0, tensor.type.element_type)

    def element(index: Index) -> Scalar:
        always = scalars.compare("ule", Position(index[-1]), Position(shape_of(tensor)[-1]))
        return scalars.apply("arith.select", always, Read(tensor, index), zero)

    return build.cast(build_linalg.generic(Nest.elementwise(shape_of(tensor), element))[0], tensor.type)


def _may_be_the_same_memory(tensor: Value) -> list[Value]:
    """Any op but a dispatch may fold away and pass an operand on."""
    op = graph.producer(tensor) or tensor.owner.owner.operation
    if op.name == "flow.dispatch" or op.name in ("util.func", "util.initializer"):
        return []
    ends = (inner for inner in graph.nested(op) if inner.name in ("scf.yield", "scf.condition"))
    return [held for held in (*op.operands, *(value for end in ends for value in end.operands)) if is_tensor(held)]


def _is_shared(tensor: Value) -> bool:
    if (source := graph.producer(tensor, "hal.tensor.import")) is not None:
        if UPDATED in source.attributes:
            return False
        aliases = [user for user in graph.users(source.opview.source) if user.name == "hal.tensor.alias"]
        # IREE copies a result that has other readers into its storage, and fails if it is there already.
        has_other_readers = [len(list(reads_of(alias.opview.source))) > 1 for alias in aliases]
        return any(has_other_readers) if aliases else "consume" not in source.attributes
    neighbours = [graph.producer(tensor), *(user for user, _ in reads_of(tensor))]
    return any(op is not None and op.name == "util.optimization_barrier" for op in neighbours)
