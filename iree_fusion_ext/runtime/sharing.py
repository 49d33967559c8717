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

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)})

    @staticmethod
    def from_json(text: str) -> Sharing:
        """Nothing is shared if it is of a later version."""
        fields = json.loads(text)
        return Sharing(fields["read_only"], fields["fresh"]) if fields.get("version") == _VERSION else Sharing()
