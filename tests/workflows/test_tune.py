import json

import pytest

from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.compiler.versions import TRANSFORMS
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.workflows import tune, tune_kernels
from tests.programs import Program
from tests.samples import text_of
from tests.support import Compiled

MODEL = text_of("unequal_projections_one_row")


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """Tunes with the races decided in advance, and an interrupt after the last."""
    (tmp_path / "model.mlir").write_text(MODEL)

    def run(*races, search=lambda *arguments: {}):
        outcomes, scripts = list(races), []

        def race(best, candidate):
            if not outcomes:
                raise KeyboardInterrupt
            return outcomes.pop(0)

        monkeypatch.setattr(tune, "_race", race)
        monkeypatch.setattr(tune_kernels, "search", search)
        with pytest.raises(KeyboardInterrupt):
            tune.tune(
                Source(tmp_path / "model.mlir"),
                Options(),
                Invocation(),
                600,
                tmp_path,
                lambda best: scripts.append(best.script),
            )
        (tmp_path / "tuned.mlir").write_text(scripts[-1])
        assert "fusion.version = 1" in scripts[-1]
        return Compiled(MODEL, script=tmp_path / "tuned.mlir")

    return run


def test_the_default_stays_unless_a_candidate_wins(tuned):
    assert tuned((1.01, False)).report.rewrites_by_kind == Compiled(MODEL).report.rewrites_by_kind


def test_an_interrupted_search_keeps_its_winner(tuned):
    assert tuned((1.5, True)).report.rewrites_by_kind != Compiled(MODEL).report.rewrites_by_kind


def test_a_kernel_keeps_the_schedule_that_won(tuned, tmp_path):
    def search(default, module_with, profile, trials):
        found = {name: {"pack": False, "vectors": 1} for name in profile(default)}
        assert module_with(found) not in (None, default)
        return found

    tuned((1.5, True), search=search)
    assert "kernels = {matmul_" in (tmp_path / "tuned.mlir").read_text()
    again = tune._script((tmp_path / "tuned.mlir").read_text(), [tune.Change("form-kernels", {"rows": 2})], "cpu")
    assert "= {pack = false, vectors = 1}}, rows = 2}" in again


def test_each_kernel_gets_its_own_best_settings():
    def profile(module):
        own = json.loads(module)
        a, b = (own.get(name, {}) for name in "ab")
        return {"a": 9 - 3 * (a.get("vectors") == 2) - 3 * (a.get("unroll") == 1), "b": 9 - 3 * (b.get("vectors") == 4)}

    found = tune_kernels.search(b"{}", lambda kernels: json.dumps(kernels).encode(), profile, 99)
    assert found == {"a": {"vectors": 2, "unroll": 1}, "b": {"vectors": 4}}


def test_on_a_gpu_it_tries_tiles(tmp_path):
    p = Program()
    p.returning(p.matmul(p.input(64, 32), p.input(32, 48)))
    base = (TRANSFORMS / "gpu.mlir").read_text()
    changes = list(tune._changes(Compiled(p.text, target="rocm:gfx942").report, base))
    chosen = [each for each in changes if "tile" in each.options]
    (tmp_path / "tuned.mlir").write_text(tune._script(base, chosen, "rocm:gfx942"))
    assert len(chosen) == 2
    assert "form-kernel" in Compiled(p.text, target="rocm:gfx942", script=tmp_path / "tuned.mlir").applied


def test_a_win_must_exceed_the_noise():
    assert tune._race(lambda: 1.0, lambda: 0.5) == (2, True)
    assert not tune._race(lambda: 1.0, lambda: 0.99)[1]
