"""The user's own rules, which register themselves when their file or package is imported."""

from __future__ import annotations

import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path

import iree_fusion_ext.rules  # noqa: F401  (the built-in rules come first)
from iree_fusion_ext.compiler.versions import installed_plugins
from iree_fusion_ext.engine.rule import REGISTRY
from iree_fusion_ext.errors import FusionError

_loaded: dict[str, bytes | None] = {}
"""A digest of each module that came in with a plugin, as it was then."""
_files: dict[str, list[Path]] = {}
"""The plugin files of each name. Each is a module of its own, so that each has its digest."""


def sources() -> list[tuple[str, bytes | None]] | None:
    """What the rules that are not ours are made of. None if one was registered some other way."""
    patterns = (pattern for rule in REGISTRY.values() for pattern in rule.patterns.values())
    foreign = {pattern.function.__module__ for pattern in patterns if not pattern.is_built_in}
    if not foreign:
        return []
    return sorted(_loaded.items()) if all(map(_loaded.get, foreign)) else None


def load(files: Iterable[Path] = ()) -> None:
    if not files and not installed_plugins():
        return
    before = dict(sys.modules)
    _import(files)
    for name, module in list(sys.modules.items()):
        if module is not before.get(name):
            path = Path(getattr(module, "__file__", None) or "")
            _loaded[name] = hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None


def _import(files: Iterable[Path]) -> None:
    for entry in installed_plugins():
        try:
            entry.load()
        except Exception as error:
            raise FusionError(f"the plugin {entry.value} cannot be loaded: {type(error).__name__}: {error}") from None
    for path in files:
        _load_file(path)


def _load_file(path: Path) -> None:
    namesakes = _files.setdefault(path.stem, [])
    if path.resolve() not in namesakes:
        namesakes.append(path.resolve())
    loader = SourceFileLoader(f"iree_fusion_plugin{namesakes.index(path.resolve())}_{path.stem}", str(path))
    specification = importlib.util.spec_from_loader(loader.name, loader)
    assert specification is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(specification)
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [
            f":{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        raise FusionError(
            f"{path}{''.join(lines[-1:])}: the plugin cannot be loaded: {type(error).__name__}: {error}"
        ) from None
