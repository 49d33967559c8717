"""Builds an architecture as a PyTorch module with random weights."""

import copy
import importlib

import torch

from runtime_tests.zoo.architectures import Architecture
from runtime_tests.zoo.inputs import feed_of


class Network(torch.nn.Module):
    """Takes tensors by position and returns tensors by name, which both exporters understand."""

    def __init__(self, architecture: Architecture):
        super().__init__()
        torch.manual_seed(0)
        self.architecture = architecture
        self.model = _constructed(architecture)
        _randomize(self.model)
        self.eval()
        # The small feed has a batch of one, which an exporter would take for a constant.
        self.example = tuple(map(torch.from_numpy, feed_of(architecture.inputs, "large").values()))
        self._measure_batch_norms()

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        results = self.model(**dict(zip(self.architecture.inputs, tensors, strict=True)), **self.architecture.keywords)
        named = {"result": results} if torch.is_tensor(results) else results
        return {f"out_{name}": value for name, value in named.items() if torch.is_tensor(value)}

    @torch.no_grad()
    def _measure_batch_norms(self) -> None:
        """With made-up statistics, the input fades from layer to layer until only the biases are left."""
        norms = [module for module in self.modules() if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 0.9  # The rest of the random variance keeps a flat channel from amplifying rounding errors.
            norm.train()
        self(*self.example)
        self.eval()


def _constructed(architecture: Architecture) -> torch.nn.Module:
    model_class = getattr(importlib.import_module(architecture.library), architecture.class_name)
    options = copy.deepcopy(architecture.options)  # A configuration takes entries out of the dicts that it is given.
    if architecture.library == "diffusers":
        return model_class(**options)
    config = model_class.config_class(**options)
    config.use_cache = False
    return model_class(config)


@torch.no_grad()
def _randomize(model: torch.nn.Module) -> None:
    """The libraries start with zeros, ones and tiny layer scales, behind which a wrong result would hide."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    for name, tensor in model.named_parameters():
        if id(tensor) in tables or name.endswith(("token", "tokens", "embeddings", "bias_table")):
            tensor.normal_(0, 0.5)
        elif name.endswith(("bias", "beta")):
            tensor.normal_(0, 0.1)
        elif tensor.squeeze().ndim <= 1 and (tensor.ndim <= 1 or not name.endswith("weight")):
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
    for module in model.modules():
        if isinstance(module, torch.nn.ConvTranspose1d):  # Its inputs are on the first axis, and strides thin them out.
            module.weight.mul_((module.out_channels * module.stride[0] / module.in_channels) ** 0.5 / 2)
    for name, tensor in model.named_buffers():
        if name.endswith(("running_mean", "codebook.embed")):
            tensor.normal_(0, 0.2)
        elif name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
