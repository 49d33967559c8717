"""Puts one architecture through `torch.compile`, and compares its results with PyTorch's own."""

import time

import torch

from runtime_tests.zoo.architectures import ARCHITECTURES
from runtime_tests.zoo.inputs import feed_of
from runtime_tests.zoo.networks import Network
from runtime_tests.zoo.trial import Outcome, Report, compare, described


@torch.no_grad()
def trial(name: str) -> Report:
    """The second size has Dynamo trace the model again, with dynamic sizes, and the third uses that graph."""
    torch.compiler.reset()
    network = Network(ARCHITECTURES[name])
    compiled = torch.compile(network, backend="iree_fusion", options={"fallback": False, "cache": False})
    small, large = (
        list(map(torch.from_numpy, feed_of(network.architecture.inputs, size).values())) for size in ("small", "large")
    )
    start = time.perf_counter()
    try:
        for size, inputs in {"small": small, "large": large, "third": [x[:2] for x in large]}.items():
            results = compiled(*inputs)
            for key, want in network(*inputs).items():
                compare(results[key].numpy(), want.numpy(), f"{key} at the {size} size")
    except Exception as error:
        return Report(Outcome.WRONG if isinstance(error, AssertionError) else Outcome.NOT_COMPILED, described(error))
    return Report(Outcome.PASSES, compile_seconds=time.perf_counter() - start)
