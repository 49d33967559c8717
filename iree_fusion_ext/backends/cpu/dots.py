"""Adds the products of a word of narrow integers to each lane, with the best instructions that the CPU has for it."""

from __future__ import annotations

from dataclasses import dataclass

from iree_fusion_ext.backends.cpu.code import Code
from iree_fusion_ext.kernel import words
from iree_fusion_ext.target.machine import Machine

_SDOT = "llvm.aarch64.neon.sdot"
_VNNI = {8: "llvm.x86.avx512.vpdpbusd.256", 16: "llvm.x86.avx512.vpdpbusd.512"}
_BYTE_PAIRS = {
    4: "llvm.x86.ssse3.pmadd.ub.sw.128",
    8: "llvm.x86.avx2.pmadd.ub.sw",
    16: "llvm.x86.avx512.pmaddubs.w.512",
}
_HALF_PAIRS = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}


@dataclass(frozen=True)
class Dots:
    code: Code
    machine: Machine

    def added(self, name: str, held: str, data: str, weights: str, lanes: int) -> str:
        """The instructions take whole registers, so a shorter vector is repeated to fill one."""
        weights = self._widened(weights, lanes) if name == words.WIDE.name else weights
        if lanes == self.machine.lanes:
            return self._whole(name, held, data, weights)
        short, whole = f"vector<{lanes}xi32>", self._vector(32)
        repeated = [lane % lanes for lane in range(self.machine.lanes)]
        filled = (
            self.code.let(f"vector.shuffle {each}, {each} {repeated} : {short}, {short}")
            for each in (held, data, weights)
        )
        result = self._whole(name, *filled)
        return self.code.let(f"vector.shuffle {result}, {result} {repeated[:lanes]} : {whole}, {whole}")

    def from_one_lane(self, repeated: str) -> str:
        """The same vector. `sdot` can take a word from one lane, and loading it into all takes a vector port too."""
        code, kind, floats = self.code, "vector<4xi32>", "vector<4xf32>"
        word = code.let(f"vector.extract {repeated}[0] : i32 from {kind}")
        alone = code.let(f"vector.insert {word}, {code.broadcast(code.zero('i32'), 'i32', 4)}[0] : i32 into {kind}")
        fenced = code.fenced(code.let(f"arith.bitcast {alone} : {kind} to {floats}"), floats)
        hidden = code.let(f"arith.bitcast {fenced} : {floats} to {kind}")
        return code.let(f"vector.shuffle {hidden}, {hidden} [0, 0, 0, 0] : {kind}, {kind}")

    def _whole(self, name: str, held: str, data: str, weights: str) -> str:
        lanes = self.machine.lanes
        if name == words.SIGNED.name:
            return self._call(_SDOT, 32, (held, 32), (self._as(weights, 8), 8), (self._as(data, 8), 8))
        if name == words.UNSIGNED.name:
            return self._call(_VNNI[lanes], 32, (held, 32), (self._as(data, 8), 8), (self._as(weights, 8), 8))
        if name == words.SMALL.name:
            a = self._call(_BYTE_PAIRS[lanes], 16, (self._as(data, 8), 8), (self._as(weights, 8), 8))
            b = self.code.let(f"arith.constant dense<1> : {self._vector(16)}")
        else:
            a, b = self._as(data, 16), self._as(weights, 16)
        sums = self._call(_HALF_PAIRS[lanes], 32, (a, 16), (b, 16))
        return self.code.let(f"arith.addi {held}, {sums} : {self._vector(32)}")

    def _widened(self, pairs: str, lanes: int) -> str:
        """Each pair of bytes as a word of two halves."""
        narrow, wide = (f"vector<{2 * lanes}xi{bits}>" for bits in (8, 16))
        # MLIR's rewrite of an `extsi` of a `vector.bitcast` loses the sign.
        apart = self.code.let(f"llvm.bitcast {pairs} : vector<{lanes}xi16> to {narrow}")
        halves = self.code.let(f"arith.extsi {apart} : {narrow} to {wide}")
        return self.code.let(f"vector.bitcast {halves} : {wide} to vector<{lanes}xi32>")

    def _vector(self, bits: int) -> str:
        return f"vector<{self.machine.lanes * 32 // bits}xi{bits}>"

    def _as(self, value: str, bits: int) -> str:
        return self.code.let(f"vector.bitcast {value} : {self._vector(32)} to {self._vector(bits)}")

    def _call(self, intrinsic: str, bits: int, *operands: tuple[str, int]) -> str:
        names, kinds = (
            ", ".join(each) for each in zip(*((name, self._vector(n)) for name, n in operands), strict=True)
        )
        return self.code.let(f'llvm.call_intrinsic "{intrinsic}"({names}) : ({kinds}) -> {self._vector(bits)}')
