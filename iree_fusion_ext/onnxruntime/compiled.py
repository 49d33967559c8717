"""A session's module. One that is in the cache is found without importing ONNX or the compiler, which is slow."""

from __future__ import annotations

import hashlib
import json
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from iree_fusion_ext.compiler.store import Store
from iree_fusion_ext.compiler.versions import digests, installed_plugins, versions
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.frontends.onnx.external import file_of
from iree_fusion_ext.runtime import devices, processor


def module_of(model: Path | bytes, device: str | None, pinned_sizes: Mapping[str, int]) -> bytes:
    """An entry of the cache holds the module, and the digest of each other file that has weights."""
    store, key = Store.of_the_user(), _key(model, device, pinned_sizes)
    if store is not None and key is not None and (found := store.read(key)) is not None:
        weights = json.loads(found[0])
        with suppress(FusionError):
            if _digests_beside(model, weights) == weights:
                return found[1]

    from iree_fusion_ext.onnxruntime.compilation import Compilation

    with tempfile.TemporaryDirectory(prefix="iree-fusion-") as folder:
        compilation = Compilation(model, Path(folder))
        weights = _digests_beside(model, compilation.weight_locations)
        report = compilation.run(device, pinned_sizes)
        # A file that was edited meanwhile may have been read in either state.
        is_unchanged = (key, weights) == (_key(model, device, pinned_sizes), _digests_beside(model, weights))
        if store is not None and key is not None and is_unchanged and not report.fallbacks:
            store.put(key, json.dumps(weights), compilation.output)
        return compilation.output.read_bytes()


def _digests_beside(model: Path | bytes, locations: Iterable[str]) -> dict[str, str]:
    return {} if isinstance(model, bytes) else {name: digests([file_of(name, model)])[0] for name in locations}


def _key(model: Path | bytes, device: str | None, pinned_sizes: Mapping[str, int]) -> str | None:
    """None if there are rules that cannot be told apart by their source."""
    rules: object = []
    if "iree_fusion_ext.engine.rule" in sys.modules or installed_plugins():
        from iree_fusion_ext.compiler import plugins

        plugins.load()
        if (rules := plugins.sources()) is None:
            return None
    contents = [hashlib.sha256(model).hexdigest()] if isinstance(model, bytes) else digests([model])
    machine = (processor.architecture(), processor.features()) if device is None else devices.find(device).name
    return hashlib.sha256(ascii(("session", contents, pinned_sizes, machine, rules, versions())).encode()).hexdigest()
