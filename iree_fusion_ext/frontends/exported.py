"""A program of `torch.export`, as an ONNX file.

PyTorch's own exporter translates it, so it reaches the rules through our ONNX front end, with exact dynamic sizes.
"""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.export.graph_signature import OutputKind
from torch.fx.experimental import _config as shape_config
from torch.onnx._internal.exporter import _core, _decomp, _fx_passes
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.utils import _pytree as pytree

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.frontends import guards
from iree_fusion_ext.frontends.decompositions import DECOMPOSITIONS, refuse_mistranslated


def write_as_onnx(program: torch.export.ExportedProgram, path: Path) -> None:
    """The weights go into a file beside it."""
    # As in the exporter, nothing may assume that a dynamic size is not 1.
    with _translating(), shape_config.patch(backed_size_oblivious=True):
        assumed = guards.guards_of(program)
        program = program.run_decompositions(_decompositions())
    if changed := [spec.target for spec in program.graph_signature.output_specs if spec.kind != OutputKind.USER_OUTPUT]:
        raise FusionError(f"the program changes '{changed[0]}' in place; have it return the new value instead")
    refuse_mistranslated(program.graph_module)
    with _translating():
        # These are the steps of `torch.onnx.export` after its own decomposition, which cannot be run a second time.
        _fx_passes.insert_type_promotion_nodes(program.graph_module)
        guards.insert_assertions(program, assumed)
        _core._exported_program_to_onnx_program(program, registry=_translations()).save(path, external_data=True)


@cache
def _translations() -> ONNXRegistry:
    registry = ONNXRegistry.from_torchlib()
    for assertion in guards.ASSERTIONS:
        registry.register_op(assertion, guards.as_onnx)
    return registry


@cache
def _decompositions() -> dict[Any, Any]:
    """With the exporter's own, so that ours also see the operators that those bring in."""
    translated = _decomp.get_onnx_implemented_overloads(_translations())
    return _decomp.create_onnx_friendly_decomposition_table(set(translated)) | DECOMPOSITIONS


@contextmanager
def _translating() -> Iterator[None]:
    """The exporter warns of each optional library that is missing, and wraps an error in pages of advice."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ModuleNotFoundError as error:
        raise FusionError(f"a PyTorch program needs {error.name}, which the extra `torch` installs") from None
    except FusionError:
        raise
    except Exception as error:  # Its errors have no common class.
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        if lacking := re.search(r"No ONNX function found for <OpOverload\(op='([\w.]+)'", str(cause)):
            raise FusionError(f"the operator {lacking[1]} is not supported") from error
        raise FusionError(f"PyTorch cannot translate the program: {str(cause).strip()[:400]}") from error
    finally:
        logger.setLevel(level)


def example_of(program: torch.export.ExportedProgram) -> list[np.ndarray]:
    """The inputs that it was exported with, if it still has them."""
    return [as_array(leaf) for leaf in pytree.tree_leaves(program.example_inputs) if isinstance(leaf, torch.Tensor)]


def results_of(program: torch.export.ExportedProgram, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """PyTorch's own."""
    given = map(as_tensor, inputs)
    arguments, keywords = pytree.tree_map_only(torch.Tensor, lambda _: next(given), program.example_inputs)
    with torch.no_grad():
        results = pytree.tree_leaves(program.module()(*arguments, **keywords))
    return [as_array(torch.as_tensor(result)) for result in results if result is not None]


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """In the same memory, where it can be. `numpy()` would mark that as shared for good, which DLPack does not."""
    if tensor.dtype == torch.bfloat16:
        return as_array(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
    return np.from_dlpack(tensor.detach().resolve_neg())


def as_tensor(array: np.ndarray) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
