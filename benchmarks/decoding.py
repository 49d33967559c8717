"""One token of SmolLM2 with its cache in place, beside ONNX Runtime and llama.cpp: `python -m benchmarks.decoding`.

It needs llama.cpp's `llama-bench` and `llama-quantize` on the path, built for the CPU's vector instructions.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks import contenders, published, suite, table
from benchmarks.contenders import Case
from benchmarks.rows import Row
from examples import generate
from iree_fusion_ext.runtime import devices, timing
from iree_fusion_ext.runtime.program import Program

FORMATS = {"f32": "F32", "int8": "Q8_0", "int4": "Q4_0"}
LENGTHS = (64, 1024)
_ROUNDS = 3


def _write_gguf(path: Path) -> None:
    """For timing alone: it has no tokenizer, and its rotary pairs are in the order of `transformers`."""
    import gguf

    model = suite.SMOLLM2()
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in model.named_parameters():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _llama_cpp(precision: str, length: int) -> Callable[[], list[float]]:
    original, path = (published.LANGUAGE_MODELS / f"{each}.gguf" for each in ("F32", FORMATS[precision]))
    if not original.exists():
        _write_gguf(original)
    if not path.exists():
        subprocess.run(["llama-quantize", "--pure", original, path, path.stem], check=True, capture_output=True)
    options = {"m": path, "t": contenders.THREADS, "p": 0, "n": 2, "d": length, "r": 15, "o": "json"}
    command = ["llama-bench", *(word for name, value in options.items() for word in (f"-{name}", str(value)))]

    def call() -> list[float]:
        [result] = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return [1 / each for each in result["samples_ts"]]

    return call


def _in_place(case: Case, tokens: list[int]) -> Callable[[], float]:
    """The whole call from Python, as `examples/generate.py` makes it."""
    sequence = generate.Sequence(Program(contenders.our_module(case.model, "--cache-in-place")[0]), len(tokens))
    sequence.extend(tokens[:-1])
    case.error_of("ours", sequence.extend(tokens[-1:])[None, None])

    def call() -> float:
        sequence.length -= 1
        start = time.perf_counter()
        sequence.extend(tokens[-1:])
        return time.perf_counter() - start

    return call


def _row(precision: str, length: int, seconds: float) -> Row:
    case = published.after_a_prompt(precision, length)
    calls = {
        "ours": _in_place(case, suite.tokens(length + 1)[0].tolist()),
        "ONNX Runtime": contenders.onnx_runtime(case, case.model).call,
    }
    llama, samples = _llama_cpp(precision, length), defaultdict[str, list[float]](list)
    for _ in range(_ROUNDS):  # llama.cpp is a process that loads its model each time, so its turns are longer.
        samples["llama.cpp"] += llama()
        for name, each in timing.samples(calls, seconds / _ROUNDS, rounds=2, pause=0.1).items():
            samples[name] += each
    return Row.of(f"{precision} after {length}", {name: timing.Timing.of(each) for name, each in samples.items()})


def measure(precisions: Iterable[str], seconds: float) -> list[Row]:
    return [_row(each, length, seconds) for each in precisions for length in LENGTHS]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", help=f"by default all of {', '.join(FORMATS)}")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender in each case")
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    print(table.of_times(measure(arguments.precisions or FORMATS, arguments.seconds)))
