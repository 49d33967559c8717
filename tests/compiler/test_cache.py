"""A stored compilation is used exactly when a new one would give the same."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import diskcache
import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.authoring import Elementwise, rule
from iree_fusion_ext.compiler import iree, pipeline
from iree_fusion_ext.compiler.store import Store
from tests.frontends.test_files import save_apart
from tests.support import ROOT

LAYER = ROOT / "examples" / "layer.mlir"


class Compiles(Exception):
    pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("IREE_FUSION_CACHE_MB", "50")
    monkeypatch.setenv("IREE_FUSION_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def is_stored(monkeypatch):
    def stop(*arguments, **keywords):
        raise Compiles

    def attempt(command, *arguments, **keywords):
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, iree.iree_compile.__name__, stop)
            try:
                command(*arguments, **keywords)
            except Compiles:
                return False
        return True

    return attempt


def test_a_second_command_compiles_nothing(is_stored):
    for command, keywords in [(fusion.verify, {}), (fusion.bench, {"seconds": 0}), (fusion.explain, {})]:
        command(LAYER, **keywords)
        assert is_stored(command, LAYER, **keywords)
    assert fusion.compile_file(LAYER) == fusion.compile_file(LAYER, cache=False)


def test_each_thing_that_decides_the_module_is_in_the_key(is_stored, monkeypatch):
    model, script = Path(shutil.copy(LAYER, "m.mlir")), Path(shutil.copy(ROOT / "transforms" / "cpu.mlir", "s.mlir"))
    (plugin := Path("p.py")).write_text((ROOT / "examples" / "plugin" / "multiply_by_reciprocal.py").read_text())
    given = {"script": script, "plugins": [plugin]}
    fusion.compile_file(model, **given)
    for other in [{"target": "cpu:haswell"}, {"disable": ["winograd"]}, {"sizes": {(0, 0): 3}}, {"cache": False}]:
        assert not is_stored(fusion.compile_file, model, **given, **other)
    assert not is_stored(fusion.compile_file, model, **given, extra_args=["--iree-opt-level=O2"])
    for path in (model, script, plugin):
        text = path.read_text()
        path.write_text(text + "\n")
        assert not is_stored(fusion.compile_file, model, **given)
        path.write_text(text)
        assert is_stored(fusion.compile_file, model, **given)
    monkeypatch.setenv("IREE_FUSION_CACHE_MB", "0")
    assert not is_stored(fusion.compile_file, model, **given)


def test_weights_in_another_file_are_in_the_key(is_stored, tmp_path):
    model, weights = save_apart(tmp_path / "model" / "m.onnx")
    fusion.compile_file(model)
    assert is_stored(fusion.compile_file, model)
    before = weights.stat()
    weights.write_bytes(bytes(before.st_size))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not fusion.load(fusion.compile_file(model))(np.ones((3, 20), np.float32))[0].any()


def test_what_the_key_cannot_see_is_not_stored(folder):
    fusion.compile_file(LAYER, extra_args=["--iree-hal-dump-executable-sources-to=sources"])
    rule("in-a-notebook", on=Elementwise)(lambda op: None)
    fusion.compile_file(LAYER)
    assert not folder.exists()


def test_a_damaged_entry_is_compiled_again(folder, is_stored):
    module = fusion.compile_file(LAYER)
    [entry] = folder.rglob("*.val")
    whole = entry.read_bytes()
    middle = whole.index(module) + len(module) // 2
    for damaged in (b"", whole[:-9], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        entry.write_bytes(damaged)
        assert not is_stored(fusion.compile_file, LAYER)
    assert fusion.compile_file(LAYER) == module
    assert is_stored(fusion.compile_file, LAYER)


def test_a_damaged_index_is_started_again(folder, is_stored):
    module = fusion.compile_file(LAYER)
    [index] = folder.rglob("cache.db")
    index.write_bytes(b"damaged" * 999)
    assert fusion.compile_file(LAYER) == module
    assert is_stored(fusion.compile_file, LAYER)


def test_no_entry_is_unpickled(folder, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    store = Store(folder, 10**6)
    store.put("key", "text", None)
    with diskcache.Cache(next(folder.iterdir())) as cache:
        cache["key"] = Touches()
    assert store.get("key", None) is None
    assert not (tmp_path / "touched").exists()


def test_a_stored_explanation_is_the_one_that_was_made():
    made, stored = (fusion.explain(ROOT / "examples" / "cnn.mlir") for _ in range(2))
    assert made.reasons and made.rewrites
    assert (stored.report, stored.kernels, stored.boundaries) == (made.report, made.kernels, made.boundaries)
    assert (stored.reasons, stored.rewrites, stored.before) == (made.reasons, made.rewrites, made.before)


def test_the_least_recently_used_go_and_other_files_stay(folder):
    store = Store(folder, 3_000_000)
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    for number in range(60):
        store.put(str(number), "x" * 100_000, None)
        assert store.get("0", None)
    assert [store.get(key, None) is not None for key in ("1", "59")] == [False, True]
    assert sum(each.stat().st_size for each in folder.rglob("*.val")) <= 3_000_000
    assert (folder / "notes.txt").read_text() == "mine"


def test_writers_and_readers_at_once_see_only_whole_entries(folder, tmp_path, caplog):
    def work(number):
        store, file, key = Store(folder, 250_000), tmp_path / str(number), str(number % 4)
        file.write_bytes(key.encode() * 100_000)
        store.put(key, key, file)
        file.unlink()
        return store.get(key, file) is not None and {file.read_bytes() == key.encode() * 100_000}

    with ThreadPoolExecutor(8) as pool:
        assert set().union(*filter(None, pool.map(work, range(200)))) == {True}
    assert not caplog.records


def test_a_folder_that_cannot_be_made_is_only_a_warning(folder, caplog):
    folder.touch()
    assert fusion.compile_file(LAYER)
    assert "nothing is kept in the cache" in caplog.text


def test_each_of_two_plugins_with_one_file_name_is_in_the_key(is_stored):
    text = (ROOT / "examples" / "plugin" / "multiply_by_reciprocal.py").read_text()
    plugins = [Path(name, "rules.py") for name in ("first", "second")]
    for path in plugins:
        path.parent.mkdir()
        path.write_text(text)
    fusion.compile_file(LAYER, plugins=plugins)
    assert is_stored(fusion.compile_file, LAYER, plugins=plugins)
    plugins[0].write_text(f"{text}\n# Edited.\n")
    assert not is_stored(fusion.compile_file, LAYER, plugins=plugins)
