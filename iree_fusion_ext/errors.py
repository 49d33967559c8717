"""The failures that are reported to users as a message, without a traceback."""


class FusionError(Exception):
    """A bad model, script or file, or a failed check."""


class UsageError(FusionError):
    """An option or argument that makes no sense."""


class RuleError(FusionError):
    """A mistake in a rule."""

    def __init__(self, rule: str, location: str, problem: str) -> None:
        super().__init__(f"rule '{rule}' failed at {location}: {problem}")
        self.rule = rule
        self.location = location
