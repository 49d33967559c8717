"""Walks from an op back through its producers, and asks a group whether to take each. All fusion goes through it."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir import graph, rounding, stand_ins
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.tensors import Reshape

# Copies of producers that stay alive could otherwise grow with the square of the model.
_MAX_COPIES = 64


@dataclass(frozen=True)
class Producer:
    """An op whose result the group reads. Those of its users that could join have been decided."""

    op: Operation
    other_users: list[Operation]
    is_outside: bool
    """The group is inside control flow that this op is outside of."""
    is_shared_by_layers: bool
    """That is only a folded run of layers, each of which reads the result."""
    so_far: Partition

    @property
    def is_owned(self) -> bool:
        return not self.other_users and not self.is_outside


@dataclass(frozen=True)
class Fusion:
    """A way for a group to take a producer."""

    commit: Callable[[], Iterable[Value]]
    """Changes the group, and gives the tensors that it may have begun to read."""
    inputs: int = 0
    operations: int = 0
    """The size of the group afterwards."""
    repeats: Nest | None = None
    """Arithmetic that is then done twice, by code whose rounding the group does not control."""
    also: Sequence[Operation] = ()
    """Further ops that come with the producer."""
    is_stored: bool = False
    """The group also gives the producer's result to its other users."""


class Group(Protocol):
    """What the ops become: one op, one region for IREE to schedule, or one kernel of a back end."""

    max_inputs: float
    max_operations: float
    sees_through_views: bool
    """Whether it reads through reshapes and into the tables of look-ups, so that those are no other users."""

    def can_fuse(self, producer: Producer) -> Fusion | None:
        """Raises Refusal with the reason why not, or gives None for an op that is no candidate."""


@dataclass
class Partition:
    members: dict[Operation, None]
    """The ops that nothing needs once the group is built, last first."""
    copies: list[Operation] = field(default_factory=list)
    """Ops that the group computes, and that others still need."""
    stored: list[Operation] = field(default_factory=list)
    """Members whose results the group gives too."""

    def holds(self, user: Operation, through_views: bool) -> bool:
        if user in self.members or not through_views:
            return user in self.members
        if user.name in Reshape.ROOTS:
            return all(self.holds(later, through_views) for later in graph.users(user.result))
        return user.name == "tensor.extract" and user.parent in self.members


@dataclass(frozen=True)
class _Candidate:
    op: Operation

    def __lt__(self, other: _Candidate) -> bool:
        """The last op first, so that every user of an op is decided before it is."""
        if self.op.block == other.op.block:
            return other.op.is_before_in_block(self.op)
        return len(list(graph.ancestors(self.op))) > len(list(graph.ancestors(other.op)))


def partition(group: Group, members: Iterable[Operation], inputs: Iterable[Value]) -> Partition:
    """Offers `group`, which holds `members` and reads `inputs`, each producer in turn. Refusals go to the log."""
    result = Partition(dict.fromkeys(members))
    root = next(iter(result.members))
    block, around_the_run = root.block, root.parent.block if stand_ins.is_run(root.parent) else None
    queue: list[_Candidate] = []
    waiting_or_refused: set[Operation] = set()

    def notice(values: Iterable[Value]) -> None:
        for op in map(graph.producer, values):
            if op is not None and op not in waiting_or_refused:
                waiting_or_refused.add(op)
                heapq.heappush(queue, _Candidate(op))

    notice(inputs)
    while queue:
        op = heapq.heappop(queue).op
        others = [user for user in graph.users(*op.results) if not result.holds(user, group.sees_through_views)]
        is_shared_by_layers = around_the_run is not None and op.block == around_the_run
        # In the other layers, the root is another user.
        producer = Producer(op, others + [root] * is_shared_by_layers, op.block != block, is_shared_by_layers, result)
        with considering(op):
            if (fusion := group.can_fuse(producer)) is not None:
                _check(group, fusion, producer)
                if producer.is_owned or fusion.is_stored:
                    result.members |= dict.fromkeys([op, *fusion.also])
                    result.stored += [op] * fusion.is_stored
                else:
                    result.copies.append(op)
                waiting_or_refused.remove(op)
                notice(fusion.commit())
    return result


def check_rounding(repeated: Nest) -> None:
    require(
        not rounding.exposed_products(repeated.values),
        "rounds-twice",
        "a product would be computed twice, and could be rounded in one place and not in the other",
    )


def _check(group: Group, fusion: Fusion, producer: Producer) -> None:
    if fusion.repeats is not None:
        require(
            producer.is_owned or len(producer.so_far.copies) < _MAX_COPIES,
            "too-many-copies",
            "too many producers would be computed twice",
        )
        check_rounding(fusion.repeats)
    prefer(
        fusion.inputs <= group.max_inputs and fusion.operations <= group.max_operations,
        "too-large",
        "the result would have more inputs or a longer body than compiles well",
    )
