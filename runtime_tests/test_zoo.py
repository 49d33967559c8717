"""A sample of the zoo. `python -m runtime_tests.zoo` runs all of it."""

import pytest

from runtime_tests.zoo import cache
from runtime_tests.zoo.trial import Outcome, trial

# BiT has group norms at dynamic sizes, as the U-Nets do, and compiles ten times as fast.
SAMPLE = ["swin.torchscript", "wav2vec2.dynamo", "bit.torchscript", "hey_jarvis"]


@pytest.mark.parametrize("name", SAMPLE)
def test_a_model_gives_the_results_of_onnx_runtime_at_two_sizes(name):
    pytest.importorskip("diffusers", reason="the extra `zoo` is not installed")
    report = trial(cache.filled(name))
    assert report.outcome is Outcome.PASSES, report.error


@pytest.mark.parametrize("name", ["llama", "resnet"])
def test_a_model_gives_the_results_of_pytorch_through_torch_compile(name):
    pytest.importorskip("diffusers", reason="the extra `zoo` is not installed")
    from runtime_tests.zoo import in_pytorch

    report = in_pytorch.trial(name)
    assert report.outcome is Outcome.PASSES, report.error
