"""Skips a compilation whose result is stored, under a key of everything that decides it."""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Any, TypeVar, get_args, get_origin

import cattrs

from iree_fusion_ext.compiler import flags, plugins, targets
from iree_fusion_ext.compiler.iree import iree_compile
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.compiler.store import Store
from iree_fusion_ext.compiler.versions import digests, versions
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.ir.bindings import find_tool

T = TypeVar("T")

_SIDE_EFFECT = re.compile(r"dump|print|statistics|timing|export|splat|reproducer|remarks|debug-only|pass-pipeline|help")
_PATH = re.compile(r"^@|/|\.[a-z]")


def cached(
    step: str,
    source: Source,
    options: Options,
    make: Callable[[], T],
    kind: type[T],
    output: Path | None = None,
    *,
    keeps: Callable[[T], bool] = lambda value: True,
) -> T:
    """What `make` gives, and the file `output` that it writes."""
    store = Store.of_the_user() if options.cache else None
    if store is None or not all(map(_is_pure, options.flags)) or (key := _key(step, source, options)) is None:
        return make()
    if (found := store.get(key, output)) is not None:
        return _converter().structure(json.loads(found), kind)
    value = make()
    # A file that was edited meanwhile may have been read in either state.
    if keeps(value) and _key(step, source, options) == key:
        store.put(key, json.dumps(_converter().unstructure(value, kind)), output)
    return value


@cache
def _converter() -> cattrs.Converter:
    """Between our dataclasses and JSON's values. A dict is a list of pairs, since its keys may be of any type."""
    converter = cattrs.Converter()

    def is_dict(kind: Any) -> bool:
        return get_origin(kind) in (dict, Counter)

    def pairs_of(kind: Any) -> Any:
        key, value, *_ = *get_args(kind), int
        return GenericAlias(list, GenericAlias(tuple, (key, value)))

    def table_of(pairs: Any, kind: Any) -> Any:
        return (Counter if get_origin(kind) is Counter else dict)(dict(converter.structure(pairs, pairs_of(kind))))

    converter.register_unstructure_hook_factory(
        is_dict, lambda kind: lambda table: converter.unstructure(list(table.items()), pairs_of(kind))
    )
    converter.register_structure_hook_func(is_dict, table_of)
    return converter


def _is_pure(flag: str) -> bool:
    """Whether it makes IREE neither read nor write anything else."""
    values = re.split("[=,]", flag)[flag.startswith("-") :]
    names_a_file = any(_PATH.search(value) or Path(value[:255]).is_file() for value in values)
    return not (names_a_file or _SIDE_EFFECT.search(flags.name_of(flag)))


def _key(step: str, source: Source, options: Options) -> str | None:
    """None if something that it depends on cannot be read."""
    if (rules := plugins.sources()) is None:
        return None
    try:
        files = [*source.files(), *([options.script] if options.script else [])]
        contents, device = digests(files), _device(options.resolved_target.flags, tuple(options.flags))
    except (OSError, FusionError):
        return None  # The compilation will say why.
    settings = replace(options, script=None, timeout=None, fallback=True)
    facts = (step, source.name, source.cache_in_place, contents, settings, options.resolved_target, device, rules)
    built = Path(find_tool("iree-compile")).stat().st_mtime_ns
    return hashlib.sha256(ascii((facts, versions(), built)).encode()).hexdigest()


@cache
def _device(ours: tuple[str, ...], given: tuple[str, ...]) -> bytes:
    """As IREE resolves it, since `host` is another processor on each machine that shares the folder."""
    with tempfile.TemporaryDirectory(prefix="iree-fusion-") as folder:
        (empty := Path(folder) / "empty.mlir").write_text("module {}")
        chosen = flags.merged(ours, list(filter(targets.is_target_flag, given)))
        iree_compile(Source(empty, piped=True), empty.with_name("resolved"), [*chosen, "--compile-to=preprocessing"])
        return empty.with_name("resolved").read_bytes()
