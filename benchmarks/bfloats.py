"""Times `--precision=bf16` beside OpenVINO at its defaults: `python -m benchmarks.bfloats [NAME ...]`.

It needs a CPU with AVX-512 BF16, since neither rounds otherwise.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import contenders, peers, suite
from benchmarks.peers import Cases
from benchmarks.quantized import RoundedCase


def _case(name: str) -> Cases:
    model = suite.MODELS[name]
    model.export()
    request = contenders.openvino_request(model.onnx, "bf16")
    if request.get_compiled_model().get_property("INFERENCE_PRECISION_HINT").get_type_name() != "bf16":
        print(f"{name} is left out, since OpenVINO does not use bf16 on this CPU", file=sys.stderr)
        return
    exact, rounded = contenders.onnx_runtime_result(model.onnx, [model.input]), request.infer([model.input])[0]
    distance = float(np.linalg.norm(rounded - exact))
    yield name, RoundedCase(model.onnx, [model.input], exact, rounding="bf16", distance=distance)


GROUPS: dict[str, Callable[[], Cases]] = {
    name: partial(_case, name) for name in ("minilm", "dinov2", "resnet18", "resnet50")
}
FORMATS = {"error": ".2f"}

if __name__ == "__main__":
    peers.main(__doc__, GROUPS, FORMATS)
