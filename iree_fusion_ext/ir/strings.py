"""The strings in IR. MLIR allows any bytes, but the bindings' accessors raise or abort on those that are not UTF-8.

The printer escapes them, so these read the printed form, and spell a stray byte as in `caf\\xe9`.
"""

from __future__ import annotations

import re

from iree_fusion_ext.ir.bindings import Attribute, Operation, mlir

_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*"')


def _unquoted(literal: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 16)])

    return re.sub(rb"\\(\\|[0-9A-F]{2})", byte, literal.strip('"').encode()).decode(errors="backslashreplace")


def quoted(text: str, context: mlir.Context) -> str:
    return str(mlir.StringAttr.get(text, context))


def first_in(printable: Attribute | mlir.Location) -> str:
    """A string attribute's value, or the name or file of a location."""
    return _unquoted(next(_LITERAL.finditer(str(printable)))[0])


def name_of(symbol: Operation) -> str:
    return first_in(symbol.attributes["sym_name"])


def path_of(reference: Attribute) -> list[str]:
    """The names in `@outer::@inner`."""
    return [_unquoted(literal) for literal in re.findall(rf"@({_LITERAL.pattern}|[^:]+)", str(reference))]


def look_up(module: Operation, reference: Attribute) -> Operation:
    """The symbol that a reference starts with."""
    name = path_of(reference)[0]
    if "\\" not in name:
        return mlir.SymbolTable(module)[name].operation
    ops = (op.operation for op in module.regions[0].blocks[0].operations)
    return next(op for op in ops if "sym_name" in op.attributes and name_of(op) == name)


def as_utf8(attribute: Attribute) -> Attribute:
    """A copy on which the bindings' accessors are safe."""
    text = _LITERAL.sub(lambda found: quoted(_unquoted(found[0]), attribute.context), str(attribute))
    return mlir.Attribute.parse(text, attribute.context)


def attribute_names(op: Operation) -> list[str]:
    """Less those that are not UTF-8, to which no dialect gives a meaning."""
    try:
        return list(op.attributes)
    except RuntimeError:
        text = op.get_asm(print_generic_op_form=True, use_local_scope=True, skip_regions=True, large_elements_limit=0)
        return [word for word in dict.fromkeys(re.findall(r"[\w.$]+", text)) if word in op.attributes]
