"""The kernels that samples get, and their schedules. A change here is a change of speed, so it should be measured.

`python -m tests.kernels.test_pinned` writes what they get now.
"""

import json
import re
from pathlib import Path

import pytest

from tests.samples import SAMPLES, text_of
from tests.support import Compiled

NAMES, SCHEDULES = Path(__file__).with_name("pinned.json"), Path(__file__).with_name("pinned")
ON_EVERY_DEVICE = ["attention_dynamic_batch", "dynamic_matmul_long", "norm_layer_norm", "padded_depthwise"]
SCHEDULED = [
    *((name, target) for name in ON_EVERY_DEVICE for target in ("cpu:znver4", "cuda:sm_80")),
    ("softmax_down_columns", "cpu:znver3"),
    ("quantized_matmul_nibbles_per_group", "cpu:znver4"),
    ("matmul_integer_ragged", "cpu:znver3"),
    ("dense_layer_streamed", "cpu:znver3"),
    ("convolution_channels_first", "rocm:gfx1100"),
    ("dense_layer_one_row", "rocm:gfx942"),
]


def names_in(sample):
    text = Compiled(text_of(sample), target="cpu:znver4", flags=["--compile-to=preprocessing"]).module.decode()
    return re.findall(r"flow\.dispatch @(\w+?)_[0-9a-f]{12}::", text)


def schedules_of(sample, target):
    texts = []
    options = {"target": target, "flags": ["--compile-to=preprocessing"]}
    Compiled(text_of(sample), on_plan=lambda _, plan: texts.extend(plan.details()), **options)
    return "\n".join([*reversed(texts), ""])


def file_of(sample, target):
    return SCHEDULES / f"{sample}.{target.partition(':')[2]}.txt"


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_samples_kernels(sample):
    assert names_in(sample) == json.loads(NAMES.read_text())[sample]


@pytest.mark.parametrize("sample, target", SCHEDULED)
def test_a_samples_schedules_and_loops(sample, target):
    assert schedules_of(sample, target) == file_of(sample, target).read_text()


if __name__ == "__main__":
    rows = [f" {json.dumps(sample)}: {json.dumps(names_in(sample))}" for sample in SAMPLES]
    NAMES.write_text("{" + ",\n".join(rows) + "}\n")
    for pair in SCHEDULED:
        file_of(*pair).write_text(schedules_of(*pair))
