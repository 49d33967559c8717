"""Times compiling large ONNX models, here and at another commit: `python -m benchmarks.compile_times COMMIT`."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import published, table
from examples import generate
from runtime_tests.zoo import cache

ROOT = Path(__file__).parent.parent


def _seconds(checkout: Path, model: Path, output: Path) -> float:
    command = [sys.executable, "-m", "iree_fusion_ext", "compile", "--no-cache", "--no-fallback", model, "-o", output]
    start = time.perf_counter()
    subprocess.run(command, cwd=checkout, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    commit = parser.parse_args().commit
    models = {
        "SmolLM2 with a cache": generate.onnx_file(generate.MODEL, "f32", published.LANGUAGE_MODELS),
        "Piper": published.piper_voice(),
        "RapidOCR's detector": cache.filled("ocr_detection") / cache.MODEL,
    }
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["tar", "-xC", folder], input=subprocess.check_output(["git", "archive", commit], cwd=ROOT), check=True
        )
        rows = []
        for name, model in models.items():
            now, then = (_seconds(checkout, model, Path(folder, "out.vmfb")) for checkout in (ROOT, Path(folder)))
            rows.append([name, f"{now:.1f}", f"{then:.1f}", f"{now / then:.2f}"])
    table.print_table(["compile s", "here", f"at `{commit}`", "ratio"], rows)


if __name__ == "__main__":
    main()
