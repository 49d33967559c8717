"""Records the calls that tests make on an emulated GPU, for `runtime_tests.replay` on a machine without the compiler.

`RECORD_CALLS` names the folder. `RECORD_TWIN` names a second target, whose modules are to get the same calls.
"""

import copy
import hashlib
import os
import pickle
import tempfile
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime.function import Function
from iree_fusion_ext.runtime.loaded import Loaded
from iree_fusion_ext.runtime.resident import Resident

_EMULATED = {"cuda": "cuda", "rocm": "hip"}


@dataclass
class Call:
    function: str
    arguments: list
    by_name: dict
    results: list | None = None
    """None if the call raised an error."""


@dataclass
class Recording:
    test: str
    module: str
    calls: list


def _digest(module):
    return hashlib.sha256(module).hexdigest()[:16]


def _snapshot(value):
    return value.to_host() if isinstance(value, Resident) else copy.deepcopy(value)


def _compiling_a_twin(compile_, folder, target):
    def compile_both(source, output, options):
        report = compile_(source, output, options)
        if options.resolved_target.family in _EMULATED:
            with tempfile.TemporaryDirectory() as scratch:
                twin, name = Path(scratch) / "twin.vmfb", f"{_digest(output.read_bytes())}.twin"
                try:
                    compile_(source, twin, replace(options, target=target, device=None))
                    (folder / f"{name}.vmfb").write_bytes(twin.read_bytes())
                except FusionError as error:
                    (folder / f"{name}.error").write_text(str(error))
        return report

    return compile_both


def _starting_a_recording(load, folder):
    def start(self, module, device, parameters, *others):
        load(self, module, device, parameters, *others)
        if self.device_name in _EMULATED.values() and not parameters:
            contents = module if isinstance(module, bytes) else module.read_bytes()
            (folder / f"{_digest(contents)}.vmfb").write_bytes(contents)
            test = os.getenv("PYTEST_CURRENT_TEST", "").removesuffix(" (call)")
            self.recording = Recording(test, _digest(contents), [])
            self.recording_file = folder / f"{uuid.uuid4().hex}.pickle"

    return start


def _recorded(call):
    def record(self, /, *arguments, **by_name):
        if not hasattr(self.loaded, "recording") or any(map(_is_foreign, (*arguments, *by_name.values()))):
            return call(self, *arguments, **by_name)
        made = Call(self.name, list(map(_snapshot, arguments)), {k: _snapshot(v) for k, v in by_name.items()})
        try:
            results = call(self, *arguments, **by_name)
            made.results = copy.deepcopy(list(results))
            return results
        finally:
            self.loaded.recording.calls.append(made)
            self.loaded.recording_file.write_bytes(pickle.dumps(self.loaded.recording))

    return record


def _is_foreign(value):
    """Whether it is a tensor that cannot be stored."""
    if isinstance(value, dict):
        return any(isinstance(item, Resident) or _is_foreign(item) for item in value.values())
    return hasattr(value, "__dlpack__") and not hasattr(value, "__array_interface__") and type(value) is not Resident


def start_if_asked():
    if "RECORD_CALLS" not in os.environ:
        return
    (folder := Path(os.environ["RECORD_CALLS"]).absolute()).mkdir(parents=True, exist_ok=True)
    Loaded.__init__ = _starting_a_recording(Loaded.__init__, folder)
    Function.__call__ = _recorded(Function.__call__)
    if twin := os.getenv("RECORD_TWIN"):
        from iree_fusion_ext.compiler import fallback  # Replaying imports this module where there is no compiler.

        fallback._compile = _compiling_a_twin(fallback._compile, folder, twin)
