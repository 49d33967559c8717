"""Builders of linalg ops from nests."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from iree_fusion_ext.ir import build, constants, scalars
from iree_fusion_ext.ir.bindings import Attribute, Operation, Value, mlir
from iree_fusion_ext.ir.expr import Expr, Loop, Variable, linearize, loops_in, permuted, product
from iree_fusion_ext.ir.graph import producer
from iree_fusion_ext.ir.maps import write_map
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Structured, Transpose
from iree_fusion_ext.ir.tensors import shape_of


def generic(nest: Nest, operands: Sequence[Read] = ()) -> list[Value]:
    """`operands` are the nest's reads, where their order matters."""
    reads = operands or inputs_of(nest)
    kinds = ["reduction" if loop.reduction else "parallel" for loop in nest.loops]
    indices = [*(read.index for read in reads), *(output.index for output in nest.outputs)]
    return structured(
        "linalg.generic",
        nest,
        reads,
        indexing_maps=mlir.ArrayAttr.get([write_map(index, nest.loops) for index in indices]),
        iterator_types=mlir.ArrayAttr.get([mlir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds]),
    )


def mapped(source: Value, change: Callable[[Read], Scalar]) -> Value:
    return generic(Nest.elementwise(shape_of(source), lambda index: change(Read(source, index))))[0]


def stored(value: Scalar, index: tuple[Loop, ...]) -> Read:
    return Read(generic(Nest(index, (Output(value, index),)))[0], index)


def reduced(combiner: str, start: Scalar, term: Scalar, index: Sequence[Expr], loops: Sequence[Loop]) -> Read:
    output = Output(scalars.apply(combiner, Accumulator(0, start.type), term), tuple(index))
    output = replace(output, init=build.fill(output.shape, start))
    return Read(generic(Nest(tuple(loops), (output,)))[0], output.index)


def summed(term: Scalar, index: Sequence[Expr], loops: Sequence[Loop]) -> Read:
    return reduced(_addition_of(term), scalars.number(0, term.type), term, index, loops)


def added_to_init(output: Output, sums: Scalar) -> Value:
    """What `output` of a sum would hold, given the sums from zero. Those of halves are in f32."""
    assert output.init is not None
    if not scalars.is_zero(constants.splat_of(output.init)):
        sums = scalars.apply(_addition_of(sums), sums, scalars.widened(Read(output.init, output.index)))
    if sums.type != output.value.type:
        sums = Apply("arith.truncf", (sums,), output.value.type)
    return generic(Nest(tuple(loops_in(*output.index)), (Output(sums, output.index),)))[0]


def _addition_of(term: Scalar) -> str:
    return "arith.addf" if isinstance(term.type, mlir.FloatType) else "arith.addi"


def map_or_generic(nest: Nest) -> list[Value]:
    """A `linalg.map` if the nest can be one."""
    output = nest.outputs[0]
    shape = build.tensor_type(output.shape, output.value.type).shape
    if (
        len(nest.outputs) == 1
        and nest.is_elementwise
        and not scalars.find(Position, nest.values)
        and all(read.index == output.index and read.source.type.shape == shape for read in nest.reads)
    ):
        return structured("linalg.map", nest, nest.reads)
    return generic(nest)


def inputs_of(nest: Nest) -> list[Read]:
    """The reads of a nest, and an unread operand for the loops whose size no other operand tells, as in a pooling."""
    sized = {expr for access in (*nest.reads, *nest.outputs) for expr in access.index}  # type: ignore[attr-defined]
    unsized = tuple(loop for loop in nest.loops if loop not in sized)
    if not unsized:
        return nest.reads
    return [*nest.reads, Read(build.empty([loop.size for loop in unsized], nest.values[0].type), unsized)]


def structured(name: str, nest: Nest, reads: Sequence[Read], **attributes: Attribute) -> list[Value]:
    """The op `name` with the nest's body. The caller vouches that the op's indexing is the nest's."""
    inputs = [_fitted(read) for read in reads]
    inits = [build.empty(o.shape, o.value.type) if o.init is None else o.init for o in nest.outputs]
    if name != "linalg.map":
        attributes["operandSegmentSizes"] = build.segments(inputs, inits)
    op = build.create(name, [*inputs, *inits], [init.type for init in inits], 1, **attributes)
    _write_body(op, nest, reads)
    return list(op.results)


def _fitted(read: Read) -> Value:
    """Linalg wants an axis that a plain loop indexes to be exactly as long as the loop."""
    shape = shape_of(read.source)
    sizes = [
        loop.size if isinstance(loop, Loop) and isinstance(loop.size, int) and isinstance(size, int) else size
        for loop, size in zip(read.index, shape, strict=True)
    ]
    return build.extract_slice(read.source, [0] * len(shape), sizes)


def _write_body(op: Operation, nest: Nest, reads: Sequence[Read]) -> None:
    arguments: list[Scalar] = [*reads, *(Accumulator(n, value.type) for n, value in enumerate(nest.values))]
    block = op.regions[0].blocks.append(*(argument.type for argument in arguments))
    values: dict[Scalar, Value] = dict(zip(arguments, block.arguments, strict=True))
    positions: dict[Variable, Value] = {}
    computed: dict[Hashable, Value] = {}
    with mlir.InsertionPoint(block):
        for node in scalars.walk(nest.values):
            if isinstance(node, Apply):
                operands = [values[operand] for operand in node.arguments]
                key = (node.name, node.type, node.attributes, *operands)
                if key not in computed:
                    computed[key] = build.create(node.name, operands, [node.type], 0, **dict(node.attributes)).result
                values[node] = computed[key]
            elif isinstance(node, Position):
                for loop in loops_in(node.expr):
                    if loop not in positions:
                        dim = build.integer(nest.loops.index(loop))
                        positions[loop] = build.create("linalg.index", [], [node.type], dim=dim).result
                values[node] = build.index_value(node.expr, positions)
            elif node not in values:
                values[node] = build.scalar(node)
        build.create("linalg.yield", [values[value] for value in nest.values], [])


def _data_movement(name: str, source: Value, shape: Sequence[Expr], **attributes: Attribute) -> Value:
    init = build.empty(shape, source.type.element_type)
    op = build.create(name, [source, init], [init.type], 1, **attributes)
    build.yield_first_argument(op, source.type.element_type)
    return op.result


def _exactly_typed(value: Value) -> Value:
    return build.cast(value, build.tensor_type(shape_of(value), value.type.element_type))


def broadcast(value: Value, shape: Sequence[Expr], added: Sequence[int]) -> Value:
    if not added:
        return value
    kept = [size for axis, size in enumerate(shape) if axis not in added]
    value = build.cast(value, build.tensor_type(kept, value.type.element_type))
    return _data_movement("linalg.broadcast", value, shape, dimensions=mlir.DenseI64ArrayAttr.get(list(added)))


def transpose(value: Value, permutation: Sequence[int]) -> Value:
    """Axis `i` of the result is axis `permutation[i]` of `value`. Folds into constants, fills and broadcasts."""
    if list(permutation) == sorted(permutation):
        return value
    element = value.type.element_type
    shape = permuted(shape_of(value), permutation)
    if producer(value, "tensor.empty") is not None:
        return build.empty(shape, element)
    if (splat := constants.splat_of(value)) is not None:
        return build.fill(shape, splat)
    if (folded := build.folded(lambda array: array.transpose(permutation), element, value)) is not None:
        return folded
    if (inner := Transpose.of(value)) is not None:
        return transpose(inner.source, permuted(inner.permutation, permutation))
    if (widened := _broadcast_read(value)) is not None:
        index, read = permuted(widened.nest.outputs[0].index, permutation), widened.nest.reads[0]
        order = [read.index.index(loop) for loop in index if loop in read.index]
        added = [axis for axis, loop in enumerate(index) if loop not in read.index]
        return broadcast(transpose(read.source, order), shape, added)
    return transpose_op(value, permutation)


def transpose_op(value: Value, permutation: Sequence[int]) -> Value:
    """A transpose that stays where it is built."""
    if list(permutation) == sorted(permutation):
        return value
    shape, attribute = permuted(shape_of(value), permutation), mlir.DenseI64ArrayAttr.get(list(permutation))
    return _data_movement("linalg.transpose", _exactly_typed(value), shape, permutation=attribute)


def _broadcast_read(value: Value) -> Elementwise | None:
    op = Elementwise.of(value)
    if op is None or len(op.nest.outputs) != 1 or not isinstance(read := op.nest.values[0], Read):
        return None
    written = set(op.nest.outputs[0].index) - {0}
    return op if len(set(read.index)) == len(read.index) and set(read.index) < written else None


def like(op: Operation, nest: Nest) -> Value:
    """An op of the same name and attributes, for a nest that differs from the op's only in its sizes."""
    if op.name == "linalg.generic":
        return generic(nest)[0]
    attributes = {
        name: attribute for name, attribute in scalars.attributes_of(op) if name != "linalg.memoized_indexing_maps"
    }
    return structured(op.name, nest, nest.reads, **attributes)[0]


def rebuilt(op: Structured, nest: Nest) -> list[Value]:
    """Builds a changed nest of the op. It keeps the op's name where only the operands have changed."""

    def form(own: Nest) -> Hashable:
        places = [*own.reads, *own.outputs]
        return own.loops, tuple(place.index for place in places), scalars.shape_of_body(own.values)  # type: ignore[attr-defined]

    if op.op.name == "linalg.map":
        return map_or_generic(nest)
    has_every_input = [read.source for read in op.nest.reads] == list(op.op.operands)[:-1]
    is_same = has_every_input and form(nest) == form(op.nest) and len(nest.outputs) == 1
    return [like(op.op, nest)] if is_same and nest.outputs[0].init is not None else generic(nest)


def over(read: Read, loops: Sequence[Loop]) -> Value:
    """The elements that are read, as a tensor with one axis for each loop."""
    sizes, shape = [loop.size for loop in loops], shape_of(read.source)
    if linearize(read.index, shape) == linearize(loops, sizes) and product(sizes) == product(shape):
        return build.reshape(read.source, sizes)
    return generic(Nest.elementwise(sizes, lambda own: read.at(dict(zip(loops, own, strict=True)))))[0]


def contraction(nest: Nest) -> Value:
    """A nest over `[b,] m, n, k`, as a named matmul where its operands and its body are those of one."""
    *batch, m, n, k = nest.loops
    plain = [read.index for read in nest.reads] == [(*batch, m, k), (*batch, k, n)] and nest.outputs[0].index == (
        *batch,
        m,
        n,
    )
    names = {node.name for node in scalars.find(Apply, nest.values)}
    standard = names - {"arith.extf", "arith.extsi"} in (
        {"arith.mulf", "arith.addf"},
        {"arith.muli", "arith.addi"},
    ) and all(
        node.type == nest.values[0].type and (len(node.arguments) == 2 or isinstance(node.arguments[0], Read))
        for node in scalars.find(Apply, nest.values)
    )
    if not plain or len(batch) > 1 or not standard:
        return generic(nest)[0]
    maps = mlir.ArrayAttr.get([write_map(access.index, nest.loops) for access in (*nest.reads, *nest.outputs)])  # type: ignore[attr-defined]
    return structured("linalg.batch_matmul" if batch else "linalg.matmul", nest, nest.reads, indexing_maps=maps)[0]
