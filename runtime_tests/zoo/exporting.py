"""Exports an architecture through either of PyTorch's exporters."""

import contextlib
import io
import logging
import warnings
from pathlib import Path

import torch

from runtime_tests.zoo.architectures import Architecture
from runtime_tests.zoo.networks import Network


class ExportError(Exception):
    """PyTorch runs the model, but cannot export it."""


@contextlib.contextmanager
def _quiet():
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _options(architecture: Architecture, exporter: str) -> dict:
    axes = {name: described.dynamic_axes for name, described in architecture.inputs.items()}
    if exporter == "torchscript":
        return {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    # A named `Dim` is an error wherever the model constrains it, as by a stride.
    shapes = tuple(dict.fromkeys(dynamic, torch.export.Dim.AUTO) for dynamic in axes.values())
    return {"dynamo": True, "dynamic_shapes": (shapes,), "external_data": False}


@_quiet()
@torch.no_grad()
def export(architecture: Architecture, exporter: str, path: Path) -> None:
    network = Network(architecture)
    names = {"input_names": list(architecture.inputs), "output_names": list(network(*network.example))}
    try:
        torch.onnx.export(network, network.example, path, **names, **_options(architecture, exporter))
    except Exception as error:
        cause = error
        while cause.__cause__ is not None:  # The outer errors only say which step failed.
            cause = cause.__cause__
        raise ExportError(f"{type(cause).__name__}: {str(cause).strip()}") from error
