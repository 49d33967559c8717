"""A writer of function bodies that work on vectors."""

from __future__ import annotations

from iree_fusion_ext.backends import code

# IREE widens these itself, with a pass that takes every operand for a scalar.
_WIDENED_FROM_F16 = ("arith.maximumf", "math.powf")
# For these LLVM calls the C library, which a module does not have.
_COMPARED_IN_F16 = {"arith.maxnumf": "ogt", "arith.minnumf": "olt"}
SPELLED_OUT_FOR_F16 = (*_WIDENED_FROM_F16, *_COMPARED_IN_F16)


class Code(code.Code):
    def broadcast(self, scalar: str, element: str, lanes: int) -> str:
        return self.let(f"vector.broadcast {scalar} : {element} to vector<{lanes}x{element}>")

    def fenced(self, value: str, kind: str) -> str:
        """The same floats, with their origin hidden from LLVM."""
        return self.let(f'llvm.call_intrinsic "llvm.arithmetic.fence"({value}) : ({kind}) -> {kind}')

    def on_vectors(self, name: str, a: str, b: str, kind: str) -> str:
        if name not in SPELLED_OUT_FOR_F16 or not kind.endswith("xf16>"):
            return self.let(f"{name} {a}, {b} : {kind}")
        if name in _COMPARED_IN_F16:
            truth = kind.replace("f16", "i1")
            wins = self.let(f"arith.cmpf {_COMPARED_IN_F16[name]}, {a}, {b} : {kind}")
            is_alone = self.let(f"arith.cmpf uno, {b}, {b} : {kind}")
            is_taken = self.let(f"arith.ori {wins}, {is_alone} : {truth}")
            return self.let(f"arith.select {is_taken}, {a}, {b} : {truth}, {kind}")
        wide = kind.replace("f16", "f32")
        a, b = (self.let(f"arith.extf {each} : {kind} to {wide}") for each in (a, b))
        return self.let(f"arith.truncf {self.on_vectors(name, a, b, wide)} : {wide} to {kind}")
