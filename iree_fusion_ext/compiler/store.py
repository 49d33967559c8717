"""A folder of finished work, under keys. Any process may use it at any time, and be killed at any time."""

from __future__ import annotations

import logging
import os
import shutil
import sqlite3
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import diskcache
from platformdirs import user_cache_path

from iree_fusion_ext.errors import UsageError

logger = logging.getLogger("iree_fusion_ext")

_DEFAULT_MEGABYTES = 8000


class _NoPickles(diskcache.Disk):
    """Loading a pickle would run the code of whoever can write to the folder."""

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> Any:
        return super().fetch(mode, filename, value, read) if mode == diskcache.core.MODE_BINARY else None


@lru_cache(maxsize=1)
def _cache_in(folder: Path, index_inode: int) -> diskcache.Cache:
    """Opening it takes longer than loading a small module. The inode changes if someone deletes the folder."""
    return diskcache.Cache(folder, disk=_NoPickles, eviction_policy="least-recently-used", cull_limit=0)


@dataclass(frozen=True)
class Store:
    """An entry is a zip archive, for the sake of its checksums."""

    folder: Path
    max_bytes: int

    @staticmethod
    def of_the_user() -> Store | None:
        """None if it is switched off."""
        megabytes = os.environ.get("IREE_FUSION_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise UsageError(f"IREE_FUSION_CACHE_MB must be a whole number, not '{megabytes}'")
        folder = os.environ.get("IREE_FUSION_CACHE_DIR") or user_cache_path("iree_fusion_ext") / "compiled"
        return Store(Path(folder), int(megabytes) * 10**6) if int(megabytes) else None

    def get(self, key: str, output: Path | None) -> str | None:
        """The text, with its file written to `output`. None if the entry is absent or damaged."""
        # Damage to an archive's headers shows as errors of many kinds.
        with suppress(Exception), self._entry(key) as entry:
            if output is not None:
                with entry.open("file") as stored, output.open("wb") as file:
                    shutil.copyfileobj(stored, file)
            return entry.read(key).decode()
        return None

    def read(self, key: str) -> tuple[str, bytes] | None:
        """As `get`, with the file's contents."""
        with suppress(Exception), self._entry(key) as entry:
            return entry.read(key).decode(), entry.read("file")
        return None

    def put(self, key: str, text: str, file: Path | None) -> None:
        """Those that were used longest ago make room for it."""
        try:
            with tempfile.TemporaryFile() as stream:
                with zipfile.ZipFile(stream, "w", strict_timestamps=False) as entry:
                    entry.writestr(key, text)
                    if file is not None:
                        entry.write(file, "file")
                if (room := self.max_bytes - stream.tell()) >= 0:
                    stream.seek(0)
                    with self._opened() as cache:
                        cache.size_limit = room
                        cache.cull()
                        cache.set(key, stream, read=True)
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
            logger.warning(f"nothing is kept in the cache {self.folder}: {getattr(error, 'strerror', error)}")

    @contextmanager
    def _entry(self, key: str) -> Iterator[zipfile.ZipFile]:
        with self._opened() as cache, cache.read(key) as stream, zipfile.ZipFile(stream) as entry:
            yield entry

    @contextmanager
    def _opened(self) -> Iterator[diskcache.Cache]:
        (entries := self.folder / "iree-fusion-entries").mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            if not (index := entries / diskcache.core.DBNAME).exists():
                index.touch()
            yield _cache_in(entries, index.stat().st_ino)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                shutil.rmtree(entries, ignore_errors=True)
            raise
