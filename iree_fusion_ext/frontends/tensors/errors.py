"""Why an operation cannot be built. A reason reads on from the operation's name, as in "its axes must be constant"."""

from typing import Any


class Unsupported(Exception):
    """The operation may be valid, but we cannot compile it."""

    place: Any = None
    """The innermost operation at fault, in the front end's own terms."""


class Invalid(Unsupported):
    """No input could make the operation succeed."""


def expect(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def ensure(condition: object, reason: str) -> None:
    if not condition:
        raise Invalid(reason)
