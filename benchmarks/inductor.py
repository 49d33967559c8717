"""Times `torch.compile` with us and with Inductor, weights frozen: `python -m benchmarks.inductor [NAME ...]`."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks import contenders, suite, table
from benchmarks.rows import Row
from benchmarks.zoo import checked
from runtime_tests.zoo.architectures import ARCHITECTURES
from runtime_tests.zoo.inputs import feed_of

_FULL_SIZE = {
    "microsoft/resnet-50": suite.image(),
    "sentence-transformers/all-MiniLM-L6-v2": suite.tokens(128),
    "facebook/dinov2-small": suite.image(),
}
MODELS = ["resnet", "convnext", "mobilevit", "vit", "bert", "llama", "t5", "wav2vec2", "whisper", "unet", *_FULL_SIZE]
FORMATS = {"compile s": ".0f", "Inductor's": ".0f"}


def _network(name: str) -> tuple[Any, list[np.ndarray]]:
    import transformers

    from runtime_tests.zoo.networks import Network

    if name in _FULL_SIZE:
        return transformers.AutoModel.from_pretrained(name).eval(), [_FULL_SIZE[name]]
    return Network(ARCHITECTURES[name]), list(feed_of(ARCHITECTURES[name].inputs, "large").values())


def _row(name: str, seconds: float) -> Row:
    import torch

    torch.compiler.reset()
    torch.set_num_threads(contenders.THREADS)
    (network, arrays), calls, compiling = _network(name), {}, []
    inputs = list(map(torch.from_numpy, arrays))
    backends = {
        "ours": {"backend": "iree_fusion", "options": {"fallback": False, "cache": False}},
        "Inductor": {"backend": "inductor"},
    }
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        expected = [result.numpy() for result in network(*inputs).values()]
        for who, keywords in backends.items():
            compiled, start = torch.compile(network, dynamic=False, **keywords), time.perf_counter()
            calls[who] = checked(who, lambda run=compiled: list(run(*inputs).values()), expected)
            compiling.append(time.perf_counter() - start)
        row = Row.timed(name.rpartition("/")[2], calls, seconds / 2)
    row.facts = dict(zip(FORMATS, compiling, strict=True))
    return row


def measure(seconds: float, names: Sequence[str] = MODELS) -> list[Row]:
    return [_row(name, seconds) for name in names]


if __name__ == "__main__":
    print(table.of_times(measure(1, sys.argv[1:] or MODELS), FORMATS))
