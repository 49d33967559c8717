"""Dynamic sizes and long sequences, from the peers' own `.onnx` file: `python -m benchmarks.deployed [NAME ...]`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from benchmarks import peers, suite
from benchmarks.contenders import Case
from benchmarks.peers import Cases


def _hub_encoder(repository: str, sizes: list[tuple[int, int]]) -> Cases:
    path = suite.from_hub(repository, "onnx/model.onnx")
    for batch, length in sizes:
        ids = suite.tokens(length, batch)
        yield (
            f"{repository.partition('/')[2]} {batch}x{length}",
            Case.of(path, [ids, np.ones_like(ids), np.zeros_like(ids)]),
        )


def minilm() -> Cases:
    return _hub_encoder("Xenova/all-MiniLM-L6-v2", [(1, 9), (8, 22), (1, 128), (1, 506)])


def detector() -> Cases:
    suite.DETECTOR.export()
    yield "detector 1x320x320", Case.of(suite.DETECTOR.onnx, [suite.image(320)])


def lengths() -> Cases:
    """One module, at sizes on either side of its tiles."""
    model = suite.Model("encoder-dynamic", suite.LONG_ENCODERS[0].load, suite.tokens(64, batch=2), dynamic_axes=(0, 1))
    model.export()
    for length in (1, 31, 64, 65, 2048):
        yield f"dynamic encoder 1x{length}", Case.of(model.onnx, [suite.tokens(length)])


def long() -> Cases:
    for model in suite.LONG_ENCODERS:
        model.export()
        yield f"static encoder 1x{model.input.size}", Case.of(model.onnx, [model.input])


GROUPS: dict[str, Callable[[], Cases]] = {each.__name__: each for each in (minilm, detector, lengths, long)}


if __name__ == "__main__":
    peers.main(__doc__, GROUPS, {})
