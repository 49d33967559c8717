"""A folder of finished work, under keys. Any process may use it at any time, and be killed at any time."""

from __future__ import annotations

import logging
import os
import pickle
import shutil
import tempfile
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iree_fusion_ext.errors import UsageError

logger = logging.getLogger("iree_fusion_ext")

_DEFAULT_MEGABYTES = 8000
_ENTRY, _DRAFT = ".fusion-entry", ".fusion-draft"
_SECONDS_UNTIL_ABANDONED = 3600


@dataclass(frozen=True)
class Store:
    folder: Path
    max_bytes: int

    @staticmethod
    def of_the_user() -> Store | None:
        """None if it is switched off."""
        megabytes = os.environ.get("IREE_FUSION_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise UsageError(f"IREE_FUSION_CACHE_MB must be a whole number, not '{megabytes}'")
        caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111  (it never raises)
        folder = Path(os.environ.get("IREE_FUSION_CACHE_DIR") or caches / "iree_fusion_ext" / "compiled")
        return Store(folder, int(megabytes) * 10**6) if int(megabytes) else None

    def get(self, key: str, output: Path | None) -> Any:
        """The value, with its file written to `output`. None if the entry is absent or damaged."""
        path = self.folder / f"{key}{_ENTRY}"
        try:
            with zipfile.ZipFile(path) as entry:  # It checks each member's checksum.
                value = pickle.loads(entry.read(key))
                if output is not None:
                    with entry.open("file") as stored, output.open("wb") as file:
                        shutil.copyfileobj(stored, file, 1 << 20)
        except Exception:  # Damage to an archive's headers shows as errors of many kinds.
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, key: str, value: object, file: Path | None) -> None:
        """The entry appears whole or not at all. Those that were used longest ago make room for it."""
        if file is not None and file.stat().st_size > self.max_bytes:
            return
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(_DRAFT, dir=self.folder) as drafts:
                with zipfile.ZipFile(draft := Path(drafts) / "entry", "w", strict_timestamps=False) as entry:
                    entry.writestr(key, pickle.dumps(value))
                    if file is not None:
                        entry.write(file, "file")
                draft.replace(self.folder / f"{key}{_ENTRY}")
            self._trim()
        except OSError as error:
            logger.warning(f"nothing is kept in the cache {self.folder}: {error.strerror}")

    def _trim(self) -> None:
        found = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # Another process has removed it.
                found.append((path.stat(), path))
        room = self.max_bytes
        for status, path in sorted(found, key=lambda each: -each[0].st_mtime_ns):
            if path.suffix == _DRAFT and time.time() - status.st_mtime > _SECONDS_UNTIL_ABANDONED:
                shutil.rmtree(path, ignore_errors=True)
            elif path.suffix == _ENTRY and (room := room - status.st_size) < 0:
                path.unlink(missing_ok=True)
