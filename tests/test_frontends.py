"""The examples that start from a framework. Each checks its result against that framework."""

import importlib.util
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    ("example", "package", "said"),
    [("from_jax", "jax", "matches JAX"), ("from_turbine", "iree.turbine", "matches PyTorch")],
)
def test_example(example, package, said):
    if importlib.util.find_spec(package) is None:
        pytest.skip('needs `pip install ".[frontends]"`')
    script = ROOT / "examples" / "frontends" / f"{example}.py"
    assert subprocess.check_output([sys.executable, script], text=True).strip() == said
