"""Which of a function's arrays may be the caller's own memory, as the compiler found."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

SHARING = "iree_fusion.sharing"
_VERSION = 1


@dataclass(frozen=True)
class Sharing:
    read_only: Sequence[int] = ()
    """Inputs that the call neither changes, keeps nor returns."""
    fresh: Sequence[int] = ()
    """Results whose memory nothing else has."""
    unaligned: Sequence[int] = ()
    """Of `read_only`, those that may start at any element. Only our kernels read them, which assume no more."""

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)})

    @staticmethod
    def from_json(text: str) -> Sharing:
        """Nothing is shared if it is of a later version."""
        fields = json.loads(text)
        if fields.get("version") != _VERSION:
            return Sharing()
        return Sharing(fields["read_only"], fields["fresh"], fields.get("unaligned", ()))
