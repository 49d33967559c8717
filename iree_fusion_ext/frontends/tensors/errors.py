"""Why an operation cannot be built. A reason reads on from the operation's name, as in "its axes must be constant"."""


class Unsupported(Exception):
    """The operation may be valid, but we cannot compile it."""


class Invalid(Unsupported):
    """No input could make the operation succeed."""


def expect(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def ensure(condition: object, reason: str) -> None:
    if not condition:
        raise Invalid(reason)
