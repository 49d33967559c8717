"""Archives of weights."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.filenames import for_bindings, readable
from iree_fusion_ext.runtime.devices import RUNTIME_ERRORS, status_of

if TYPE_CHECKING:
    import iree.runtime as rt


def scope_and_file(parameter: str) -> tuple[str, Path]:
    """Reads `FILE` or `SCOPE=FILE`."""
    scope, _, file = ("", "", parameter) if Path(parameter).exists() else parameter.rpartition("=")
    return scope, Path(file)


def providers(parameters: Sequence[str]) -> list[rt.ParameterProvider]:
    import iree.runtime as rt

    scopes: dict[str, rt.ParameterIndex] = {}
    for scope, path in map(scope_and_file, parameters):
        problem = f"cannot read the parameters in {readable(path)}"
        try:
            with for_bindings(path) as name:
                scopes.setdefault(readable(scope), rt.ParameterIndex()).load(name, readable(path.suffix[1:]))
        except OSError as error:
            raise FusionError(f"{problem}: {error.strerror}") from None
        except RUNTIME_ERRORS as error:
            raise FusionError(f"{problem}: {status_of(error)}") from None
    return [index.create_provider(scope=scope) for scope, index in scopes.items()]
