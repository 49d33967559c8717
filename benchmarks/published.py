"""Models as their tools write them, from the peers' own `.onnx` file: `python -m benchmarks.published [NAME ...]`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import contenders, peers, suite
from benchmarks.contenders import Case
from benchmarks.peers import Cases
from benchmarks.quantized import RoundedCase, in_four_bits, sentences, statically_quantized
from examples import generate

LANGUAGE_MODELS = suite.CACHE / Path(generate.MODEL).name


def _step(tokens: np.ndarray, cache: list[np.ndarray]) -> list[np.ndarray]:
    past, total = cache[0].shape[2], cache[0].shape[2] + tokens.shape[1]
    return [tokens, np.ones((1, total), np.int64), np.arange(past, total)[None], *cache]


def _prompt(length: int) -> list[np.ndarray]:
    return _step(suite.tokens(length), [np.zeros((1, 3, 0, 64), np.float32)] * 60)


def after_a_prompt(precision: str, length: int) -> Case:
    def inputs_for(path: Path) -> list[np.ndarray]:
        _, *cache = contenders.session_of(path, _prompt(length))()
        return _step(suite.tokens(length + 1)[:, -1:], cache)

    return _case(precision, inputs_for)


def prompt(precision: str, length: int) -> Case:
    return _case(precision, lambda _: _prompt(length))


def _case(precision: str, inputs_for: Callable[[Path], list[np.ndarray]]) -> Case:
    """Each model makes its own cache, as ours does, so that a distance includes the rounding of the prompt."""
    paths = (generate.onnx_file(generate.MODEL, name, LANGUAGE_MODELS) for name in dict.fromkeys(["f32", precision]))
    cases = [Case.of(path, inputs_for(path)) for path in paths]
    exact, own = cases[0], cases[-1]
    if own is exact:
        return exact
    distance = float(np.linalg.norm(own.expected - exact.expected))
    return RoundedCase(own.model, own.inputs, exact.expected, rounding="bytes", distance=distance)


def smollm2() -> Cases:
    for length in (64, 512):
        yield f"SmolLM2, a prompt of {length}", prompt("f32", length)
    for length in (64, 1024):
        yield f"SmolLM2, a token after {length}", after_a_prompt("f32", length)


def _recurrent(kind: str) -> Cases:
    if not (path := suite.CACHE / kind / "model.onnx").exists():
        import torch

        torch.manual_seed(0)
        path.parent.mkdir(parents=True, exist_ok=True)
        model, axes = getattr(torch.nn, kind)(80, 256, num_layers=2, batch_first=True), {"x": {0: "batch", 1: "steps"}}
        torch.onnx.export(model, (torch.zeros(1, 3, 80),), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    for batch, steps in [(1, 100), (4, 37)]:
        x = np.random.default_rng(0).standard_normal((batch, steps, 80), dtype=np.float32)
        yield f"{kind} {batch}x{steps}", Case.of(path, [x])


def piper_voice() -> Path:
    return suite.from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def piper() -> Cases:
    path = piper_voice()
    without_noise = np.float32([0, 1, 0])
    for count in (12, 40):
        phonemes = np.random.default_rng(0).integers(14, 100, (1, count))
        yield f"Piper, {count} phonemes", Case.of(path, [phonemes, np.int64([count]), without_noise])


def _minilm(name: str, changed: Callable[[Path], Path]) -> Cases:
    path = changed(suite.from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for size, inputs in sentences():
        yield f"MiniLM {name} {size}", Case.of(path, inputs)


def _optimized(original: Path) -> Path:
    from onnxruntime.transformers import optimizer

    if not (path := original.with_name("optimized.onnx")).exists():
        optimizer.optimize_model(str(original), "bert").save_model_to_file(str(path))
    return path


GROUPS: dict[str, Callable[[], Cases]] = {
    "smollm2": smollm2,
    "lstm": partial(_recurrent, "LSTM"),
    "gru": partial(_recurrent, "GRU"),
    "piper": piper,
    "minilm-int4": partial(_minilm, "int4", in_four_bits),
    "minilm-optimized": partial(_minilm, "optimized", _optimized),
    "resnet18-qoperator": partial(statically_quantized, "resnet18", as_operators=True),
}
FORMATS = {"compile s": ".0f"}

if __name__ == "__main__":
    peers.main(__doc__, GROUPS, FORMATS)
