"""Prints the statements that a CPU needs in a form of its own, such as AMX's intrinsics and vector reductions."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.backends.printer import Printer
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.lowering.program import TILE, Kind, Op, kind_of
from iree_fusion_ext.target import amx

# IREE widens these itself, with a pass that takes every operand for a scalar.
_WIDENED_FROM_F16 = ("arith.maximumf", "math.powf")
# For these LLVM calls the C library, which a module does not have.
_COMPARED_IN_F16 = {"arith.maxnumf": "ogt", "arith.minnumf": "olt"}
_TILE, _WORD_BYTES = "!llvm.x86_amx", 4


class CpuPrinter(Printer):
    def type_of(self, kind: Kind) -> str:
        return _TILE if kind == TILE else super().type_of(kind)

    def spelled(self, op: Op, type_: str, operands: Sequence[str]) -> str:
        joined, is_f16 = ", ".join(operands), kind_of(op.result or 0).element == "f16"
        match op.name:
            case "fma":
                return f"llvm.intr.fmuladd({joined}) : ({type_}, {type_}, {type_}) -> {type_}"
            case "fence":
                return f'llvm.call_intrinsic "llvm.arithmetic.fence"({joined}) : ({type_}) -> {type_}'
            case "reduce":
                return self._reduced(str(op.attribute), joined, kind_of(op.operands[0]).lanes, type_)
            case "ask_for_tiles":
                return self._system_call(amx.REQUEST)
            case "zero_tile":
                return self._on_tiles("llvm.x86.tilezero.internal", op.operands, [], _TILE)
            case "multiply_tiles":
                return self._on_tiles(
                    str(op.attribute), op.operands[:3], [(name, _TILE) for name in operands[3:]], _TILE
                )
            case name if is_f16 and name in _COMPARED_IN_F16:
                (a, b), truth = operands, type_.replace("f16", "i1")
                wins = self.let(f"arith.cmpf {_COMPARED_IN_F16[name]}, {joined} : {type_}")
                is_taken = self.let(f"arith.ori {wins}, {self.let(f'arith.cmpf uno, {b}, {b} : {type_}')} : {truth}")
                return f'"arith.select"({is_taken}, {a}, {b}) : ({truth}, {type_}, {type_}) -> {type_}'
            case name if is_f16 and name in _WIDENED_FROM_F16:
                wide = type_.replace("f16", "f32")
                joined = ", ".join(self.let(f"arith.extf {operand} : {type_} to {wide}") for operand in operands)
                return f"arith.truncf {self.let(f'{name} {joined} : {wide}')} : {wide} to {type_}"
        return super().spelled(op, type_, operands)

    def _reduced(self, combiner: str, vector: str, lanes: int, element: str) -> str:
        if element == "f16":
            wide = self.let(f"arith.extf {vector} : vector<{lanes}xf16> to vector<{lanes}xf32>")
            return f"arith.truncf {self.let(self._reduced(combiner, wide, lanes, 'f32'))} : f32 to f16"
        name = "add" if combiner.startswith("arith.add") else combiner.removeprefix("arith.")
        return f"vector.reduction <{name}>, {vector} : vector<{lanes}x{element}> into {element}"

    def accessed(self, op: Op, place: str, memref: str, operands: Sequence[str]) -> str:
        if op.name not in ("load_tile", "store_tile"):
            return super().accessed(op, place, memref, operands)
        start = self.let(f"memref.extract_aligned_pointer_as_index {place.partition('[')[0]} : {memref} -> index")
        address = self.let(f"arith.addi {start}, {self.name_of(_WORD_BYTES * op.operands[0])} : index")
        pointer = self.let(f"llvm.inttoptr {self.cast(address, 'index', 'i64')} : i64 to !llvm.ptr")
        where = [(pointer, "!llvm.ptr"), (self.cast(self.name_of(_WORD_BYTES * op.operands[1]), "index", "i64"), "i64")]
        if op.name == "load_tile":
            return self._on_tiles("llvm.x86.tileloadd64.internal", op.operands[2:4], where, _TILE)
        return self._on_tiles("llvm.x86.tilestored64.internal", op.operands[2:4], [*where, (operands[4], _TILE)], "()")

    def _on_tiles(self, intrinsic: str, shape: Sequence[Expr], others: Sequence[tuple[str, str]], result: str) -> str:
        """Each takes its rows, and then lengths in bytes. LLVM configures the registers from those."""
        sizes = [shape[0], *(_WORD_BYTES * words for words in shape[1:])]
        names, types = zip(*((self.let(f"arith.constant {size} : i16"), "i16") for size in sizes), *others, strict=True)
        return f'llvm.call_intrinsic "{intrinsic}"({", ".join(names)}) : ({", ".join(types)}) -> {result}'

    def _system_call(self, arguments: Sequence[int]) -> str:
        names = ", ".join(self.let(f"arith.constant {argument} : i64") for argument in arguments)
        registers = "={ax},0,{di},{si},~{rcx},~{r11},~{memory}"
        return f'llvm.inline_asm has_side_effects "syscall", "{registers}" {names} : (i64, i64, i64) -> i64'
