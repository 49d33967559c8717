"""Builds the matrix product that stands for a convolution, given its matrix of patches."""

from __future__ import annotations

from dataclasses import dataclass

from iree_fusion_ext.ir import arrange, build_linalg
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import Loop, product
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Read, Scalar


@dataclass(frozen=True)
class Gemm:
    """Each loop of the product, with the loops of the convolution that it merges. Groups become a batch."""

    conv: Convolution
    parts: dict[Loop, list[Loop]]

    @staticmethod
    def of(conv: Convolution) -> Gemm:
        def merging(loops: list[Loop], reduction: bool = False) -> tuple[Loop, list[Loop]]:
            return Loop(product(loop.size for loop in loops), reduction), loops

        batch = [merging(conv.groups)] if conv.groups else []
        rows, depth = merging([*conv.batch, *conv.positions]), merging([*conv.taps, *conv.channels], reduction=True)
        return Gemm(conv, dict([*batch, rows, merging(conv.features), depth]))

    @property
    def patch_loops(self) -> tuple[Loop, ...]:
        *batch, m, _, k = self.parts
        return (*batch, m, k)

    def matrix(self, read: Read, loops: tuple[Loop, ...]) -> Read:
        return Read(arrange.merged(read, [self.parts[loop] for loop in loops]), loops)

    def multiply(self, patch: Scalar) -> Value:
        """The convolution's result, given the element of the patch matrix at `patch_loops`."""
        conv = self.conv
        assert conv.filter is not None and conv.output.init is not None
        *batch, m, n, k = self.parts
        [step] = conv.nest.with_reads({conv.image: patch, conv.filter: self.matrix(conv.filter, (*batch, k, n))}).values
        init = self.matrix(Read(conv.output.init, conv.output.index), (*batch, m, n))
        result = build_linalg.contraction(Nest(tuple(self.parts), (Output(step, init.index, init.source),)))
        return arrange.unmerged(result, [self.parts[loop] for loop in (*batch, m, n)], conv.output)
