"""One token of SmolLM2 with its cache in place, beside ONNX Runtime and llama.cpp: `python -m benchmarks.decoding`.

It needs llama.cpp's `llama-bench` and `llama-quantize` on the path, built for the CPU's vector instructions.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path

from benchmarks import contenders, published, suite, table
from benchmarks.contenders import Case
from benchmarks.rows import Row
from examples import generate
from iree_fusion_ext.runtime import devices, timing
from iree_fusion_ext.runtime.program import Program

FORMATS = {"f32": "F32", "int8": "Q8_0", "int4": "Q4_0"}
LENGTHS, PROMPT = (64, 1024), 512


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


def _llama_cpp(precision: str, **test: int) -> Callable[[], list[float]]:
    original, path = (published.LANGUAGE_MODELS / f"{each}.gguf" for each in ("F32", FORMATS[precision]))
    if not original.exists():
        _write_gguf(original)
    if not path.exists():
        subprocess.run(["llama-quantize", "--pure", original, path, path.stem], check=True, capture_output=True)
    options = {"m": path, "t": contenders.THREADS, "o": "json", **test}
    command = ["llama-bench", *(word for name, value in options.items() for word in (f"-{name}", str(value)))]

    def call() -> list[float]:
        [result] = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return [max(test["p"], 1) / each for each in result["samples_ts"]]

    return call


def _in_place(case: Case, past: int, count: int) -> Callable[[], float]:
    """The whole call from Python, as `examples/generate.py` makes it."""
    tokens = suite.tokens(past + count)[0].tolist()
    module, _ = contenders.our_module(case.model, "--cache-in-f16" if case.rounding else "--cache-in-place")
    sequence = generate.Sequence(Program(module), len(tokens))
    if past:
        sequence.extend(tokens[:past])
    case.error_of("ours", sequence.scores(tokens[past:]))

    def call() -> float:
        sequence.length = past
        start = time.perf_counter()
        sequence.extend(tokens[past:])
        return time.perf_counter() - start

    return call


def _token(precision: str, length: int, seconds: float) -> Row:
    case, llama = published.after_a_prompt(precision, length), _llama_cpp(precision, p=0, n=2, d=length, r=8)
    return _row(f"{precision} after {length}", case, _in_place(case, length, 1), llama, seconds)


def _prompt(precision: str, seconds: float) -> Row:
    case, llama = published.prompt(precision, PROMPT), _llama_cpp(precision, p=PROMPT, n=0, r=1)
    return _row(f"{precision}, a prompt of {PROMPT}", case, _in_place(case, 0, PROMPT), llama, seconds)


def _row(label: str, case: Case, ours: Callable[[], float], llama: Callable[[], list[float]], seconds: float) -> Row:
    calls = {"ours": ours, "ONNX Runtime": contenders.onnx_runtime(case, case.model).call}
    return Row.of(label, lambda: {"llama.cpp": llama(), **timing.samples(calls, seconds / 6, rounds=1, pause=0.05)})


def measure(precisions: Collection[str], seconds: float) -> list[Row]:
    tokens = [_token(precision, length, seconds) for precision in precisions for length in LENGTHS]
    return tokens + ([_prompt("int4", seconds)] if "int4" in precisions else [])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", help=f"by default all of {', '.join(FORMATS)}")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender in each case")
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    print(table.of_times(measure(arguments.precisions or FORMATS, arguments.seconds)))
