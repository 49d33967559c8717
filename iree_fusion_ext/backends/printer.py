"""Prints typed loops as MLIR. A device's printer adds the few ops that it spells in its own way."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import count

from iree_fusion_ext.ir import memo
from iree_fusion_ext.ir.bindings import Attribute
from iree_fusion_ext.ir.expr import Expr, offset, terms
from iree_fusion_ext.kernel.nodes import Buffer, Size
from iree_fusion_ext.lowering.memory import stored_element
from iree_fusion_ext.lowering.program import WORD, Block, For, If, Kind, Op, Register, kind_of

_FORMS = {
    "min": "arith.minsi {all} : {type}",
    "max": "arith.maxsi {all} : {type}",
    "div": "arith.divui {all} : {type}",
    "mod": "arith.remui {all} : {type}",
    "below": "arith.cmpi ult, {all} : {source}",
    "broadcast": "vector.broadcast {all} : {source} to {type}",
    "extract": "vector.extract {all}[{attribute}] : {type} from {source}",
    "from_elements": "vector.from_elements {all} : {type}",
    "call": 'llvm.call_intrinsic "{attribute}"({all}) : ({types}) -> {type}',
    # MLIR's rewrite of an `extsi` of a `vector.bitcast` loses the sign.
    "split": "llvm.bitcast {all} : {source} to {type}",
}


@memo.of_context
def _dictionary(attributes: tuple[tuple[str, Attribute | int], ...] | None) -> str:
    return "{" + ", ".join(f'"{name}" = {value}' for name, value in attributes) + "}" if attributes else ""


class Printer:
    """By itself it prints arithmetic on positions, which is all that the host runs."""

    translation = ""
    """What IREE needs to know of a workgroup."""

    def __init__(self, word: str = "index") -> None:
        self.word = word
        self.lines: list[str] = []
        self.buffers: dict[Buffer, str] = {}
        self.parameters: dict[str, str] = {}
        self.sizes: dict[str, None] = {}
        """These three become the function's arguments as they are first needed."""
        self._names: dict[Hashable, str] = {}
        self._numbers = count()

    def type_of(self, kind: Kind) -> str:
        element = self.word if kind == WORD else kind.element
        return element if kind.lanes == 1 else f"vector<{kind.lanes}x{element}>"

    def memref_of(self, buffer: Buffer) -> str:
        return f"memref<{buffer.size if isinstance(buffer.size, int) else '?'}x{stored_element(buffer)}>"

    def allocation(self, buffer: Buffer) -> str:
        return f"memref.alloca() alignment = 64 : {self.memref_of(buffer)}"

    def binding_offset(self) -> str:
        return self.let("arith.constant 0 : index")

    def fresh(self) -> str:
        return f"%{next(self._numbers)}"

    def let(self, op: str) -> str:
        """For ops without effects, which are printed once."""
        if op not in self._names:
            self._names[op] = self.fresh()
            self.lines.append(f"{self._names[op]} = {op}")
        return self._names[op]

    def define(self, variable: Expr, name: str) -> None:
        self._names[variable] = name

    def name_of(self, operand: Expr) -> str:
        if (name := self._names.get(operand)) is not None:
            return name
        if isinstance(operand, int):
            return self.let(f"arith.constant {operand} : {self.word}")
        if isinstance(operand, Size):
            self.sizes[operand.name] = None
            return f"%{operand.name}"
        # The constant comes last, so that it folds into the address of a load.
        if constant := offset(operand):
            name = self._combined("addi", [self.name_of(operand - constant), self.name_of(constant)])
        else:
            factors: list[Sequence[Expr]] = [own if scale == 1 else (*own, scale) for own, scale in terms(operand)]
            name = self._combined("addi", [self._combined("muli", list(map(self.name_of, own))) for own in factors])
        self.define(operand, name)
        return name

    def _combined(self, op: str, names: Sequence[str]) -> str:
        # The flag lets LLVM move a constant out of a narrow sum, and into the address of a load.
        flags = " overflow<nsw>" * (self.word != "index")
        return reduce(lambda a, b: self.let(f"arith.{op} {a}, {b}{flags} : {self.word}"), names)

    def cast(self, name: str, source: str, to: str) -> str:
        """Between integers, of which one is an index or both are the same."""
        return name if source == to else self.let(f"arith.index_cast {name} : {source} to {to}")

    @contextmanager
    def scope(self) -> Iterator[None]:
        known = len(self._names)
        yield
        while len(self._names) > known:
            self._names.popitem()

    def block(self, block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, Op):
                self._op(statement)
            else:
                self._control(statement)

    def _control(self, statement: For | If) -> None:
        name, types = self.fresh(), ", ".join(self.type_of(value.kind) for value in statement.results)
        results = f"{name}:{len(statement.results)} = " * bool(types)
        if isinstance(statement, If):
            self._region(f"{results}scf.if {self.name_of(statement.condition)} -> ({types})", statement.then, types)
            self._region("else", statement.otherwise, types)
        else:
            start, stop, step, *inits = map(
                self.name_of, (statement.start, statement.stop, statement.step, *statement.inits)
            )
            counter, *carried = (self._argument(value) for value in (statement.counter, *statement.carried))
            pairs = ", ".join(f"{inner} = {init}" for inner, init in zip(carried, inits, strict=True))
            suffix = f" iter_args({pairs}) -> ({types})" * bool(types) + f" : {self.word}" * (self.word != "index")
            self._region(f"{results}scf.for {counter} = {start} to {stop} step {step}{suffix}", statement.body, types)
        for number, result in enumerate(statement.results):
            self.define(result, f"{name}#{number}")

    def _argument(self, value: Register) -> str:
        self.define(value, name := self.fresh())
        return name

    def _region(self, header: str, block: Block, types: str) -> None:
        self.lines.append(f"{header} {{")
        with self.scope():
            self.block(block)
            if types:
                self.lines.append(f"scf.yield {', '.join(map(self.name_of, block.yielded))} : {types}")
        self.lines.append("}")

    def _op(self, op: Op) -> None:
        operands = list(map(self.name_of, op.operands))
        if isinstance(op.attribute, Buffer):
            name = self.buffers.setdefault(op.attribute, f"%buffer{len(self.buffers)}")
            place = f"{name}[{self.cast(operands[0], self.word, 'index')}]"
            text = self.accessed(op, place, self.memref_of(op.attribute), operands)
        else:
            text = self.spelled(op, self.type_of(kind_of(op.result or 0)), operands)
        if op.result is None:
            self.lines.append(text)
        elif text.startswith("%"):
            self.define(op.result, text)
        else:
            self.define(op.result, name := self.fresh())
            self.lines.append(f"{name} = {text}")

    def spelled(self, op: Op, type_: str, operands: Sequence[str]) -> str:
        """The op's text, or the name of a value that it is equal to."""
        types, joined = [self.type_of(kind_of(operand)) for operand in op.operands], ", ".join(operands)
        if form := _FORMS.get(op.name):
            return form.format(all=joined, type=type_, source=types[0], types=", ".join(types), attribute=op.attribute)
        match op.name:
            case "constant":
                return f"arith.constant {_literal(op.attribute, type_)}"
            case "parameter":
                self.parameters[str(op.attribute)] = type_
                return f"%{op.attribute}"
            case "cast":
                return self.cast(operands[0], types[0], type_)
            case "shuffle":
                return f"vector.shuffle {joined} {list(op.attribute)} : {', '.join(types)}"  # type: ignore[call-overload]
            case "bitcast" if not type_.startswith("vector"):
                vector = self.let(f"vector.bitcast {joined} : {types[0]} to vector<1x{type_}>")
                return f"vector.extract {vector}[0] : {type_} from vector<1x{type_}>"
            case "bitcast":
                return f"vector.bitcast {joined} : {types[0]} to {type_}"
        return f'"{op.name}"({joined}) {_dictionary(op.attribute)} : ({", ".join(types)}) -> {type_}'  # type: ignore[arg-type]

    def accessed(self, op: Op, place: str, memref: str, operands: Sequence[str]) -> str:
        if op.name == "prefetch":
            return f"memref.prefetch {place}, read, locality<2>, data : {memref}"
        if op.name in ("add", "raise", "await"):
            return self._atomic(op.name, place, memref, self.cast(operands[1], self.word, "i64"))
        kind = kind_of(op.result or op.operands[1])
        vector, mask = self.type_of(kind), self.type_of(kind.of("i1"))
        if len(operands) == 3 and op.name == "load":
            return f"vector.maskedload {place}, {operands[1]}, {operands[2]} : {memref}, {mask}, {vector} into {vector}"
        if len(operands) == 3:
            return f"vector.maskedstore {place}, {operands[2]}, {operands[1]} : {memref}, {mask}, {vector}"
        access = f"{op.name} {', '.join([*operands[1:], place])} : {memref}"
        return f"memref.{access}" if kind.lanes == 1 else f"vector.{access}, {vector}"

    def _atomic(self, name: str, place: str, memref: str, value: str) -> str:
        def update(kind: str, operand: str) -> str:
            return f"memref.atomic_rmw {kind} {operand}, {place} : (i64, {memref}) -> i64"

        found, seen, is_early = self.fresh(), self.fresh(), self.fresh()
        if name != "await":
            self.lines.append(f"{found} = {update('addi' if name == 'add' else 'maxs', value)}")
            return f"arith.index_cast {found} : i64 to {self.word}"
        # LLVM makes a plain load of an addition of zero.
        test = [
            f"{seen} = {update('addi', self.let('arith.constant 0 : i64'))}",
            f"{is_early} = arith.cmpi slt, {seen}, {value} : i64",
        ]
        self.lines += ["scf.while : () -> () {", *test, f"scf.condition({is_early})", "} do {", "scf.yield", "}"]
        return f"arith.index_cast {value} : i64 to {self.word}"


def _literal(value: Hashable, type_: str) -> str:
    if isinstance(value, tuple):
        return f"dense<{list(value)}> : {type_}"
    return (
        f"{value if type_.startswith('i') else float(value)} : {type_}"
        if isinstance(value, int)
        else memo.spelled(value)
    )
