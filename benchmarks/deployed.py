"""Dynamic sizes and long sequences, from the peers' own `.onnx` file: `python -m benchmarks.deployed [NAME ...]`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import contenders, suite
from benchmarks.contenders import Case
from benchmarks.table import print_table
from iree_fusion_ext.runtime import devices

Cases = Iterator[tuple[str, Path, list[np.ndarray]]]


def _hub_encoder(repository: str, sizes: list[tuple[int, int]]) -> Cases:
    import huggingface_hub

    folder = suite.CACHE / repository.partition("/")[2]
    path = Path(huggingface_hub.hf_hub_download(repository, "onnx/model.onnx", local_dir=folder))
    for batch, length in sizes:
        ids = suite.tokens(length, batch)
        yield f"{folder.name} {batch}x{length}", path, [ids, np.ones_like(ids), np.zeros_like(ids)]


def minilm() -> Cases:
    return _hub_encoder("Xenova/all-MiniLM-L6-v2", [(1, 9), (8, 22), (1, 128), (1, 506)])


def detector() -> Cases:
    suite.DETECTOR.export()
    yield "detector 1x320x320", suite.DETECTOR.onnx, [suite.image(320)]


def lengths() -> Cases:
    """One module, at sizes on either side of its tiles."""
    model = suite.Model("encoder-dynamic", suite.LONG_ENCODERS[0].load, suite.tokens(64, batch=2), dynamic_axes=(0, 1))
    model.export()
    for length in (1, 31, 64, 65, 2048):
        yield f"dynamic encoder 1x{length}", model.onnx, [suite.tokens(length)]


def long() -> Cases:
    for model in suite.LONG_ENCODERS:
        model.export()
        yield f"static encoder 1x{model.input.size}", model.onnx, [model.input]


GROUPS: dict[str, Callable[[], Cases]] = {each.__name__: each for each in (minilm, detector, lengths, long)}


def measure(name: str, path: Path, inputs: list[np.ndarray], seconds: float) -> tuple[list[str], float]:
    case = Case(path, inputs, contenders.onnx_runtime_result(path, inputs))
    ours, cells, ratio = contenders.beside_the_peers(case, seconds)
    memory = f"{planned / 1e6:.0f}" if (planned := ours.intermediate_bytes) and "static" in name else ""
    return [name, *cells, memory], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(GROUPS)}")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender in each case")
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    results = [measure(*case, arguments.seconds) for name in arguments.names or GROUPS for case in GROUPS[name]()]
    mean = ["geometric mean", "", "", "", f"{geometric_mean(ratio for _, ratio in results):.2f}", "", ""]
    header = ["ms", "ours", "ONNX Runtime", "OpenVINO", "ours over the faster peer", "our spread", "intermediates, MB"]
    print_table(header, [*(row for row, _ in results), mean])


if __name__ == "__main__":
    main()
