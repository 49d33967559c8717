"""The kernels that each sample gets. A change here is a change of speed, so it should be a measured one."""

import json
import re
from pathlib import Path

import pytest

from tests.samples import SAMPLES, text_of
from tests.support import Compiled

PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text())


@pytest.mark.parametrize("name", SAMPLES)
def test_a_samples_kernels(name):
    text = Compiled(text_of(name), target="cpu:znver4", flags=["--compile-to=preprocessing"]).module.decode()
    assert re.findall(r"flow\.dispatch @(\w+?)_[0-9a-f]{12}::", text) == PINNED[name]
