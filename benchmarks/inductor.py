"""Times `torch.compile` with us and with Inductor, weights frozen: `python -m benchmarks.inductor [NAME ...]`."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence

from benchmarks import contenders, table
from benchmarks.rows import Row
from benchmarks.zoo import checked
from runtime_tests.zoo.architectures import ARCHITECTURES
from runtime_tests.zoo.inputs import feed_of

MODELS = ["resnet", "convnext", "mobilevit", "vit", "bert", "llama", "t5", "wav2vec2", "whisper", "unet"]
FORMATS = {"compile s": ".0f", "Inductor's": ".0f"}


def _row(name: str, seconds: float) -> Row:
    import torch

    from runtime_tests.zoo.networks import Network

    torch.compiler.reset()
    torch.set_num_threads(contenders.THREADS)
    network, calls, compiling = Network(ARCHITECTURES[name]), {}, []
    inputs = list(map(torch.from_numpy, feed_of(network.architecture.inputs, "large").values()))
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
        row = Row.timed(name, calls, seconds / 2)
    row.facts = dict(zip(FORMATS, compiling, strict=True))
    return row


def measure(seconds: float, names: Sequence[str] = MODELS) -> list[Row]:
    return [_row(name, seconds) for name in names]


if __name__ == "__main__":
    print(table.of_times(measure(1, sys.argv[1:] or MODELS), FORMATS))
