"""Checks on the host that run-time sizes and offsets fit the ops that use them."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.analysis.hints import with_static_shape
from iree_fusion_ext.analysis.host_sizes import HostSizes, is_host_arithmetic
from iree_fusion_ext.analysis.origins import Origins
from iree_fusion_ext.analysis.size_constraints import Equal, NonNegative, constraints_of
from iree_fusion_ext.checks.assertions import OURS, fail_unless
from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, graph, strings
from iree_fusion_ext.ir.bindings import Block, Module, Operation, Value, mlir
from iree_fusion_ext.ir.expr import Dynamic, Expr, Index, variables
from iree_fusion_ext.ir.module import describe, functions_of, ops_named, run_passes
from iree_fusion_ext.ir.tensors import is_tensor, shape_of


@legalization
def check_sizes(module: Module) -> Changes:
    run_passes(module, "util.func(lower-affine)")
    for loop in ops_named(module, "scf.for"):
        _tie_carried_shapes(loop)
    for function in functions_of(module):
        origins = Origins(function)
        for block in function.regions[0].blocks:
            yield from _Checker(block, origins).run()
    for op in ops_named(module, "hal.tensor.import"):
        if op.result.type.encoding is None and op.result.type != (
            known := build.tensor_type(shape_of(op.result), op.result.type.element_type)
        ):
            yield op, "its shape is known"
            with_static_shape(op, known)
    run_passes(module, "util.func(canonicalize,cse)")


def _tie_carried_shapes(loop: Operation) -> None:
    """Says which tensors keep their shape from step to step. IREE needs to know, and cannot always tell."""
    body = loop.regions[0].blocks[0]
    yielded = body.operations[len(body.operations) - 1].operands
    for init, held, last, result in zip(
        loop.operands[3:], list(body.arguments)[1:], yielded, loop.results, strict=True
    ):
        if not is_tensor(init) or init.type.has_static_shape:
            continue
        if all(size in before for size, *before in zip(*map(shape_of, (last, held, init)), strict=True)):
            for value, place in (
                (held, mlir.InsertionPoint.at_block_begin(body)),
                (result, mlir.InsertionPoint.after(loop)),
            ):
                with loop.location, place:
                    tied = build.with_shape(value, shape_of(init))
                value.replace_all_uses_except(tied, tied.owner.operation)


class _Checker:
    def __init__(self, block: Block, origins: Origins, outer: HostSizes | None = None) -> None:
        self.sizes = HostSizes(block, outer)
        self.facts = self.sizes.facts
        self.origins = origins
        self._checked: dict[Operation, None] = {}
        self._made: set[Index] = set()

    def run(self) -> Changes:
        others = []
        for op in self.sizes.ops:
            with op.location:
                if op.name == "tensor.dim" or is_host_arithmetic(op):
                    self.sizes.simplify(op)
                elif op.name == "cf.assert" and OURS not in op.attributes:
                    self._keep(op)
                else:
                    others.append(op)
                    for constraint in constraints_of(op):
                        self._equal(constraint, op) if isinstance(constraint, Equal) else self._non_negative(
                            constraint, op
                        )
        yield from ((op, "its sizes are checked before the call does any work") for op in self._checked)
        for op in others:
            on_host = op.name in graph.CONTROL_FLOW
            with op.location:
                for user in [op] if on_host else [op, *graph.nested(op)]:
                    self.sizes.normalize_operands(user)
            for block in (block for region in op.regions for block in region.blocks if on_host):
                inner = _Checker(block, self.origins, self.sizes)
                if op.name == "scf.for":
                    inner.sizes.learn_counter(block.arguments[0], *op.operands[:2])
                yield from inner.run()

    def _keep(self, assertion: Operation) -> None:
        """The model's own check, which moves up with the others and gains the input's name."""
        [condition] = assertion.operands
        if self.sizes.of(condition) != 1:
            problem = strings.first_in(assertion.attributes["msg"])
            with self.sizes.earliest([Dynamic(condition)]):
                fail_unless(condition, self._message([Dynamic(condition)], problem, assertion))
            self.sizes.learn(condition)
        assertion.erase()

    def _equal(self, constraint: Equal, op: Operation) -> None:
        if constraint.a == constraint.b:
            return
        a, b = self.sizes.normal(constraint.a), self.sizes.normal(constraint.b)
        if self.facts.range_of(a - b) != (0, 0):
            with self.sizes.earliest([a - b]):
                fail_unless(self._test("eq", a - b), self._message([a - b], "two sizes differ", op))
            self.sizes.learn_equal(a, b)
            self._checked[op] = None

    def _non_negative(self, constraint: NonNegative, op: Operation) -> None:
        expr = self.sizes.normal(constraint.expr)
        if self.facts.is_natural(expr):
            return
        work = [
            size
            for size in dict.fromkeys(map(self.sizes.normal, constraint.work))
            if not self.facts.is_natural(size - 1)
        ]
        if 0 in work or expr + 1 in work or (expr, *work) in self._made:
            return
        self._made.add((expr, *work))
        self._checked[op] = None
        with self.sizes.earliest([expr, *work]):
            holds = self._test("sge", expr)
            for size in work:
                holds = build.create("arith.ori", [holds, self._test("eq", size)], [holds.type]).result
            fail_unless(holds, self._message([expr], constraint.problem, op))
        if not work:
            self.facts.learn_natural(expr)

    def _test(self, predicate: str, expr: Expr) -> Value:
        return build.compare(predicate, self.sizes.value(expr), build.index_value(0))

    def _message(self, exprs: Sequence[Expr], problem: str, op: Operation) -> str:
        origins = self.origins.of(variable.value for variable in variables(*exprs) if isinstance(variable, Dynamic))
        what = "shape" if all(origin.axis >= 0 for origin in origins) else "value"
        return f"the {what} of {self.origins.named(origins)} does not fit at {describe(op.location)}: {problem}"
