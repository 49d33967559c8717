"""Programs in a forked child, as in a pre-forking server. Each test has a new interpreter, which is what forks."""

import subprocess
import sys

import pytest

from tests.programs import Program
from tests.support import ROOT, Compiled

PARENT = """
import os, signal, sys
import numpy as np
import iree_fusion_ext as fusion

program, x = fusion.load(sys.argv[1]), np.ones((300, 300), np.float32)
kept = program.to_device(x)
for _ in range(int(sys.argv[2])):
    program(x)
for attempt in sys.argv[3:]:
    if (child := os.fork()) == 0:
        signal.alarm(30)
        try:
            print(np.unique(eval(attempt)).item(), flush=True)
        except fusion.FusionError as error:
            print(error, flush=True)
        sys.exit()  # With the interpreter's whole clean-up, as a server's worker does.
    assert os.waitpid(child, 0)[1] == 0
print(np.unique(program(x)).item())
"""
ATTEMPTS = ["program(x)", "program(kept)", "fusion.load(sys.argv[1])(x)", "2 * kept.to_host()"]


def forking(p, folder, calls, *attempts, target="cpu"):
    (module := folder / "module.vmfb").write_bytes(Compiled(p.text, target=target).module)
    command = [sys.executable, "-c", PARENT, module, str(calls), *attempts]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=True, timeout=200
    ).stdout.splitlines()


def doubling():
    p = Program()
    x = p.input(300, 300)
    return p.returning(p.map("arith.addf", x, x))


@pytest.mark.parametrize("calls", [0, 2])
def test_a_child_computes_on_the_cpu(tmp_path, calls):
    assert forking(doubling(), tmp_path, calls, *ATTEMPTS) == ["2.0"] * 5


def test_a_child_never_starts_again_from_a_state_that_has_changed(tmp_path):
    p = Program()
    x = p.input(300, 300)
    total = p.map("arith.addf", p.load("total", 0 * x.array, 0 * x.array), x)
    p.store("total", total)
    p.returning(total)
    assert forking(p, tmp_path, 0, "program(x)") == ["1.0", "1.0"]
    refusal, loaded_again, parent = forking(p, tmp_path, 2, "program(x)", "fusion.load(sys.argv[1])(x)")
    assert "state from its calls before this process was forked" in refusal
    assert (loaded_again, parent) == ("1.0", "3.0")


@pytest.mark.parametrize("backend", ["vulkan", "cuda", "rocm"], indirect=True)
def test_a_child_is_refused_the_parents_gpu(backend, tmp_path):
    *refusals, parent = forking(doubling(), tmp_path, 1, *ATTEMPTS, target=backend.target)
    assert ["was in use when this process was forked" in each for each in refusals] == [True] * 4
    assert parent == "2.0"
