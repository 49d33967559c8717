"""The benchmark's models, exported once from `transformers` into a cache."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import import_onnx, mlir

ENTRY_POINT = "main_graph"
CACHE = Path(os.environ.get("IREE_FUSION_CACHE", Path.home() / ".cache" / "iree_fusion_ext"))


def from_hub(repository: str, file: str) -> Path:
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(repository, file, local_dir=CACHE / repository.partition("/")[2]))


def pretrained(repository: str, kind: str = "AutoModel", **options: Any) -> Callable[[], Any]:
    def load() -> Any:
        import torch
        import transformers

        loader = getattr(transformers, kind)
        return loader.from_pretrained(repository, attn_implementation="eager", dtype=torch.float32, **options)

    return load


def with_statistics(model: Any) -> Any:
    import torch

    # Fresh batch-norm statistics let activations vanish, which would make every comparison trivial.
    norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        torch.nn.init.uniform_(norm.weight, 0.5, 1.0)
        torch.nn.init.uniform_(norm.bias, 0.0, 1.0)
    if norms:
        with torch.no_grad():
            model.train()(torch.randn(8, 3, 128, 128))
    return model


def detector() -> Any:
    import torch

    from benchmarks.detector import Detector

    torch.manual_seed(0)
    return with_statistics(Detector())


def denoiser() -> Any:
    """A diffusion model's U-Net, which adds each image's own time step after a convolution."""
    import diffusers
    import torch

    class AtTwoSteps(diffusers.UNet2DModel):
        def forward(self, images: torch.Tensor) -> Any:
            return super().forward(images, torch.tensor([250.0, 750.0]), return_dict=False)

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"] * 3, "up_block_types": ["UpBlock2D"] * 3}
    return AtTwoSteps(block_out_channels=[64, 128, 128], layers_per_block=1, **blocks)


def seeded(family: str, kind: str = "ForImageClassification", **config: Any) -> Callable[[], Any]:
    def build() -> Any:
        import torch
        import transformers

        torch.manual_seed(0)
        return with_statistics(getattr(transformers, family + kind)(getattr(transformers, family + "Config")(**config)))

    return build


def with_int8_weights(load: Callable[[], Any]) -> Callable[[], Any]:
    """Every linear layer with symmetric int8 weights and a scale for each output."""

    def quantize() -> Any:
        import torch

        class Int8Linear(torch.nn.Module):
            def __init__(self, linear: Any) -> None:
                super().__init__()
                scale = linear.weight.detach().abs().amax(1, keepdim=True) / 127
                self.register_buffer("scale", scale)
                self.register_buffer("bytes", (linear.weight.detach() / scale).round().to(torch.int8))
                self.bias = linear.bias

            def forward(self, x: torch.Tensor) -> torch.Tensor:
                return torch.nn.functional.linear(x, self.bytes.float() * self.scale, self.bias)

        model = load()
        for name, layer in list(model.named_modules()):
            if isinstance(layer, torch.nn.Linear):
                model.set_submodule(name, Int8Linear(layer))
        return model

    return quantize


def image(size: int = 224, batch: int = 1) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, 3, size, size), dtype=np.float32)


def tokens(length: int, batch: int = 1) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 20000, (batch, length), dtype=np.int64)


def audio(samples: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1, samples), dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    load: Callable[[], Any]
    input: np.ndarray
    dynamic_axes: tuple[int, ...] = ()
    archived: bool = False
    """The weights are in a parameter archive, which two functions share."""

    @property
    def onnx(self) -> Path:
        return CACHE / self.name / "model.onnx"

    @property
    def mlir(self) -> Path:
        return CACHE / self.name / "model.mlirbc"

    @property
    def archive(self) -> Path:
        return CACHE / self.name / "weights.irpa"

    @property
    def expected(self) -> Path:
        """PyTorch's output. Written last, so it also marks a complete export."""
        return CACHE / self.name / "expected.npy"

    def export(self) -> None:
        if self.expected.exists():
            return
        import torch

        class FirstOutput(torch.nn.Module):
            def __init__(self, model: Any) -> None:
                super().__init__()
                # EfficientNet pools with a window larger than its image, which OpenVINO rejects.
                if hasattr(model, "efficientnet"):
                    model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
                self.model = model

            def forward(self, x: torch.Tensor) -> torch.Tensor:
                return self.model(x)[0]

        print(f"exporting {self.name}", file=sys.stderr)
        self.onnx.parent.mkdir(parents=True, exist_ok=True)
        model, x = FirstOutput(self.load()).eval(), torch.from_numpy(self.input)
        shapes = [dict.fromkeys(self.dynamic_axes, torch.export.Dim.DYNAMIC)] if self.dynamic_axes else None
        torch.onnx.export(model, (x,), self.onnx, dynamo=True, opset_version=18, dynamic_shapes=shapes, verbose=False)
        if self.archived:
            self._import_with_archive()
        else:
            import_onnx(self.onnx, self.mlir)
        with torch.no_grad():
            np.save(self.expected, model(x).numpy())

    def _import_with_archive(self) -> None:
        tool = [sys.executable, "-m", "iree.compiler.tools.import_onnx", "--externalize-params"]
        text = subprocess.check_output([*tool, "--save-params-to", self.archive, self.onnx, "-o", "-"], text=True)
        module = modules.parse(text, modules.new_context())
        with module.context, mlir.InsertionPoint(module.body):
            second = mlir.SymbolTable(module.operation)[ENTRY_POINT].clone()
            mlir.SymbolTable.set_symbol_name(second, "second")
        modules.write(module, self.mlir, bytecode=True)


RESNET18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}

MINILM = pretrained("sentence-transformers/all-MiniLM-L6-v2")
SMOLLM2 = pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", use_cache=False)

SUITE = [
    Model("resnet18", seeded("ResNet", **RESNET18), image()),
    Model("resnet50", pretrained("microsoft/resnet-50", "AutoModelForImageClassification"), image()),
    Model("mobilenetv2", seeded("MobileNetV2", num_labels=1000), image()),
    Model("minilm", MINILM, tokens(128)),
    Model("distilgpt2", pretrained("distilbert/distilgpt2", use_cache=False), tokens(64)),
    Model("dinov2", pretrained("facebook/dinov2-small"), image()),
    Model("smollm2", SMOLLM2, tokens(1)),
]

# Other families, which show whether the results carry over.
BEYOND = [
    Model(
        "regnet",
        seeded("RegNet", num_labels=1000, depths=[1, 2, 4, 2], hidden_sizes=[48, 104, 208, 440], groups_width=8),
        image(),
    ),
    Model(
        "convnext",
        seeded(
            "ConvNext",
            num_labels=1000,
            depths=[2, 2, 6, 2],
            hidden_sizes=[40, 80, 160, 320],
            layer_scale_init_value=0.5,
        ),
        image(),
    ),
    Model(
        "efficientnet",
        seeded(
            "EfficientNet",
            num_labels=1000,
            width_coefficient=1.0,
            depth_coefficient=1.0,
            hidden_dim=1280,
            image_size=224,
        ),
        image(),
    ),
    Model("resnet18-odd-batch", seeded("ResNet", **RESNET18), image(size=161, batch=3)),
    Model("minilm-long", MINILM, tokens(509)),
    Model("wav2vec2", seeded("Wav2Vec2", "Model", num_hidden_layers=2, attn_implementation="eager"), audio(16000)),
]

# Models of the suite in the other forms that people have them in.
FORMS = [
    Model("resnet18-dynamic", seeded("ResNet", **RESNET18), image(batch=2), dynamic_axes=(0,)),
    Model("resnet18-archive", seeded("ResNet", **RESNET18), image(), archived=True),
    Model("minilm-dynamic", MINILM, tokens(64, batch=2), dynamic_axes=(0, 1)),
    Model("minilm-archive", MINILM, tokens(128), archived=True),
    Model("smollm2-int8", with_int8_weights(SMOLLM2), tokens(1)),
]


def long_encoder(length: int) -> Model:
    sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536, "num_hidden_layers": 4}
    load = seeded("Bert", "Model", max_position_embeddings=4096, attn_implementation="eager", **sizes)
    return Model(f"encoder-{length}", load, tokens(length))


DETECTOR = Model("detector", detector, image(320, batch=2), dynamic_axes=(0, 2, 3))
DENOISER = Model("unet", denoiser, image(32, batch=2))
LONG_ENCODERS = list(map(long_encoder, (1000, 1500, 4000)))

MODELS = {model.name: model for model in [*SUITE, *BEYOND, *FORMS, DENOISER]}
