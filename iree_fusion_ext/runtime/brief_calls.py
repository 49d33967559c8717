"""Finds the calls that end sooner on the calling thread than on the runtime's workers.

Waking the workers, and being woken by them, takes from ten microseconds on some machines to a hundred on others.
So this is measured and not estimated. The results are the same either way.
"""

from __future__ import annotations

from math import inf

_MAX_BRIEF_SECONDS = 5e-4
_TRIALS, _CALLS_BETWEEN_TRIALS = 3, 1000


class Pace:
    """For calls whose inputs are of about one size. A few are timed each way, and the following take the faster."""

    def __init__(self) -> None:
        self._start_again()

    def _start_again(self) -> None:
        self.is_inline, self._calls, self._long_calls = False, 0, 0
        self._shared = self._inline = inf

    def record(self, seconds: float) -> None:
        """The time of a call that went the way of `is_inline`."""
        self._calls += 1
        if self._calls <= _TRIALS:
            self._shared = min(self._shared, seconds)
            self.is_inline = self._calls == _TRIALS and self._shared < _MAX_BRIEF_SECONDS
        elif self._calls <= 2 * _TRIALS and self.is_inline:  # The first of these also starts the module again.
            self._inline = min(self._inline, seconds)
            self.is_inline = self._calls < 2 * _TRIALS or self._inline < self._shared
        else:
            # The work may also depend on the values of the inputs, as that of a loop does.
            self._long_calls += self.is_inline and seconds > 2 * _MAX_BRIEF_SECONDS
            if self._calls > _CALLS_BETWEEN_TRIALS or self._long_calls == _TRIALS:
                self._start_again()


def size_class(size: int) -> int:
    """Its three leading bits, so that sizes within a quarter of each other share their trials."""
    dropped = max(size.bit_length() - 3, 0)
    return size >> dropped << dropped
