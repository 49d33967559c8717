"""Folds each run of repeated layers into one copy while the rules run, and then repeats what they made of it.

A rewrite of the copy holds for every layer, since rules see only stand-ins for what differs between the layers.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from iree_fusion_ext.analysis.layers import LEAVES, Layer, leaving, runs_in
from iree_fusion_ext.ir import build, graph, memo, stand_ins, withheld
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import describe, functions_of
from iree_fusion_ext.ir.tensors import byte_count, is_tensor, shape_of


@dataclass(frozen=True)
class _Fold:
    region: Operation
    results: Sequence[tuple[Value, int, int]]
    """Each stand-in of a result, with the numbers of its layer and its output."""
    locations: Sequence[Mapping[str, mlir.Location]]
    """For each layer, the location that it has for each place in the copy."""


@contextmanager
def folded(module: Module) -> Iterator[None]:
    with stand_ins.allowed(module.context):
        with module.context, memo.of_context.scope():
            with memo.of_unchanged_ir.scope():
                runs = [run for function in functions_of(module) for run in runs_in(function.regions[0].blocks[0])]
            # The last first, since its inputs may be results that folding an earlier one replaces.
            folds = [_fold(run) for run in reversed(runs)]
        yield
        with module.context:
            for fold in folds:
                _unfold(fold)


def _fold(run: Sequence[Layer]) -> _Fold:
    ops = [op for layer in run for op in layer.ops]
    inside = set(ops)
    used = [(number, place) for number, layer in enumerate(run) for place, _ in leaving(layer, inside)]
    outputs = sorted({*run[0].carried.values(), *(place for _, place in used)})
    places = [describe(op.location) for op in run[0].ops]
    locations = [{place: op.location for place, op in zip(places, layer.ops, strict=True)} for layer in run]

    with mlir.InsertionPoint.after(ops[-1]), ops[0].location:
        region = stand_ins.region([{place: describe(own) for place, own in layer.items()} for layer in locations])
        with mlir.InsertionPoint(region.regions[0].blocks.append()):
            _copy_of(run, outputs)
        originals = [run[number].results[place] for number, place in used]
        results = [_stand_in_for_result(original) for original in originals]
    for original, result in zip(originals, results, strict=True):
        original.replace_all_uses_with(result)
    for op in reversed(ops):
        op.erase()
    sources = [(result, number, outputs.index(place)) for result, (number, place) in zip(results, used, strict=True)]
    return _Fold(region, sources, locations)


def _copy_of(run: Sequence[Layer], outputs: Sequence[int]) -> None:
    first, copies = run[0], {}
    for number, (value, *others) in enumerate(zip(*(layer.inputs for layer in run), strict=True)):
        if number in first.carried:
            output = build.integer(outputs.index(first.carried[number]))
            copies[value] = build.create(stand_ins.CARRIED, [value], [value.type], output=output).result
        elif is_tensor(value) and any(other != value for other in others):
            copies[value] = build.create(stand_ins.OF_LAYER, [value, *others], [value.type]).result
    for op in first.ops:
        graph.clone(op, copies)
    build.create(stand_ins.OUTPUTS, [copies[first.results[place]] for place in outputs], [])
    build.create("scf.yield", [], [])


def _stand_in_for_result(original: Value) -> Value:
    sizes = build.dynamic_sizes(original.type, shape_of(original)) if is_tensor(original) else []
    return build.create(stand_ins.RESULT, sizes, [original.type]).result


def _unfold(fold: _Fold) -> None:
    needs = {value: None for op in graph.nested(fold.region) for value in op.operands}
    derived = [value for value in needs if (op := graph.producer(value)) and len(withheld.contents_of(op)) > 1]
    *body, last, _ = (op.operation for op in fold.region.regions[0].blocks[0].operations)
    places = [(op, describe(op.location)) for op in body if len(withheld.contents_of(op)) <= 1]
    outputs: list[list[Value]] = []
    for layer, locations in enumerate(fold.locations):
        with mlir.InsertionPoint(fold.region), fold.region.location:
            copies = {value: _in_layer(value, layer) for value in derived}
            for op, place in places:
                if op.name == stand_ins.CARRIED:
                    copies[op.result] = outputs[-1][op.attributes["output"].value] if layer else op.operands[0]
                elif op.name == stand_ins.OF_LAYER:
                    copies[op.result] = op.operands[layer]
                else:
                    graph.clone(op, copies).location = locations.get(place, op.location)
        outputs.append([copies.get(value, value) for value in last.operands])

    weights = [op for value in graph.needs(fold.region) if (op := graph.producer(value, *LEAVES))]
    fold.region.erase()
    for result, layer, output in fold.results:
        graph.replace(result.owner.operation, outputs[layer][output])
    for op in weights:
        if not graph.is_used(op.result) and graph.is_pure(op):
            op.erase()


def _in_layer(derived: Value, layer: int) -> Value:
    contents = withheld.contents_of(derived.owner.operation)[layer]
    if byte_count(derived) < withheld.MIN_BYTES:
        return withheld.constant(contents(), derived.type.element_type)
    return withheld.stand_in([contents], derived.type)
