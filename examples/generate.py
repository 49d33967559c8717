"""Streams text from a language model: `python examples/generate.py --precision int4 "Why is the sky blue?"`.

It needs the extra `bench`. The first run exports the model with Optimum's inputs and outputs, and compiles it.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import iree_fusion_ext as fusion

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BITS = {"f32": 32, "int8": 8, "int4": 4}
# With an f32 scale for each block, a weight takes half a bit more, as in llama.cpp's Q8_0 and Q4_0.
BLOCK_SIZE = 64


def export(model, path):
    import torch
    import transformers

    class WithCache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, position_ids, past):
            cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)), config=model.config)
            logits = self.model(input_ids, attention_mask, position_ids, cache).logits
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    config, ids = model.config, torch.ones(2, 3, dtype=torch.int64)
    names = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    past = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in names]
    new, total, old = (
        {0: "batch_size", axis: f"{kind}sequence_length"} for axis, kind in [(1, ""), (1, "total_"), (2, "past_")]
    )
    torch.onnx.export(
        WithCache().eval(),
        (ids, torch.ones(2, 8, dtype=torch.int64), ids.clone(), past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{each}" for each in names)],
        output_names=["logits", *(f"present.{each}" for each in names)],
        dynamic_shapes=(new, total, new, [old] * len(past)),
        opset_version=18,
        verbose=False,
    )


def quantize(original, path, bits):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    # The output layer is a transpose of the embeddings, and the quantizer takes only plain weights.
    model = onnx.load(original)
    weights = {each.name: each for each in model.graph.initializer}
    for node in [each for each in model.graph.node if each.op_type == "Transpose" and each.input[0] in weights]:
        transposed = onnx.numpy_helper.to_array(weights[node.input[0]]).T
        model.graph.initializer.append(onnx.numpy_helper.from_array(transposed, node.output[0]))
        model.graph.node.remove(node)
    # That accuracy level lets a product round its data to bytes.
    quantizer = MatMulNBitsQuantizer(model, bits, BLOCK_SIZE, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def onnx_file(name, precision, folder):
    original, path = folder / "f32.onnx", folder / f"{precision}.onnx"
    if not original.exists():
        import torch
        import transformers

        folder.mkdir(parents=True, exist_ok=True)
        export(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), original)
    if not path.exists():
        quantize(original, path, BITS[precision])
    return path


class Sequence:
    """One sequence of tokens, whose keys and values stay on the device. The model has `cache_in_place`."""

    def __init__(self, program, capacity):
        self.step, self.length = program.function(), 0
        self.cache = {
            each.name: program.to_device(np.zeros([1, kind.shape[1], capacity, kind.shape[3]], kind.dtype))
            for each, kind in zip(self.step.names.inputs, self.step.signature.inputs, strict=True)
            if each.is_cache
        }

    def extend(self, tokens):
        """Gives the scores of the next token."""
        return self.scores(tokens)[0, -1]

    def scores(self, tokens):
        past, self.length = self.length, self.length + len(tokens)
        inputs = {
            "input_ids": np.int64([tokens]),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(past, self.length)[None],
            "past_sequence_length": np.int64(past),
        }
        wanted = {name: array for name, array in inputs.items() if name in self.step.input_names}
        return self.step(self.cache | wanted)["logits"]


def greedy(program, prompt, count):
    sequence, tokens = Sequence(program, len(prompt) + count), prompt
    for _ in range(count):
        tokens = [int(sequence.extend(tokens).argmax())]
        yield tokens[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--precision", choices=BITS, default="f32")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--folder", type=Path, default=Path("build"), help="for the exported and the compiled model")
    arguments = parser.parse_args()
    import transformers

    path = onnx_file(arguments.model, arguments.precision, arguments.folder / Path(arguments.model).name)
    if not (module := path.with_suffix(".vmfb")).exists():
        print(f"compiling {path}", file=sys.stderr)
        fusion.compile_file(path, output_file=module, cache_in_place=True if arguments.precision == "f32" else "f16")
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    chat = [{"role": "user", "content": arguments.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    streamer, times = transformers.TextStreamer(tokenizer, skip_special_tokens=True), []
    for token in greedy(fusion.load(module), prompt, arguments.tokens):
        times.append(time.perf_counter())
        streamer.put(np.int64([token]))
        if token == tokenizer.eos_token_id:
            break
    streamer.end()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
