"""Measures every table of docs/benchmarks.md on this machine, and writes them, the plot and the README's headline."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

from benchmarks import (
    bfloats,
    contenders,
    decoding,
    deployed,
    inductor,
    models,
    peers,
    published,
    quantized,
    rewrites,
    small_calls,
    suite,
    table,
    zoo,
)
from benchmarks.plot import plot
from benchmarks.rows import AT_ITS_DEFAULTS, VERDICTS, Row, mean_ratio
from iree_fusion_ext.ir.bindings import find_tool
from iree_fusion_ext.runtime import devices

ROOT = Path(__file__).parent.parent
Results = Mapping[str, Sequence[Row]]
GROUPS: dict[str, Callable[[float], list[Row]]] = {
    "static": partial(models.measure, suite.SUITE),
    "dynamic": partial(peers.measure, deployed.GROUPS.values()),
    "quantized": partial(peers.measure, quantized.GROUPS.values()),
    "bfloats": partial(peers.measure, bfloats.GROUPS.values()),
    "published": partial(peers.measure, published.GROUPS.values()),
    "decoding": partial(decoding.measure, decoding.FORMATS),
    "zoo": zoo.measure_one_of_each,
    "small": small_calls.measure,
    "inductor": inductor.measure,
}
_LISTED_OF_THE_ZOO = 8
_NO_BFLOATS = "That CPU has no instructions for bf16.\n"
TITLES = {
    "static": "Static f32 models",
    "dynamic": "Dynamic sizes and long sequences",
    "quantized": "int8, int4 and f16",
    "bfloats": "bf16, beside OpenVINO's default",
    "published": "KV cache, recurrent nets, ONNX formats",
    "decoding": "Decoding, beside llama.cpp too",
    "zoo": "The zoo of other architectures",
    "small": "Silero VAD and openWakeWord, one thread",
    "inductor": "`torch.compile`, beside Inductor",
}


def _setting() -> dict[str, str]:
    asked = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    command = [find_tool("iree-compile"), "-", *asked, "--iree-llvmcpu-target-cpu=host", "--compile-to=preprocessing"]
    [processor] = re.findall(r'cpu = "([^"]*)"', subprocess.check_output(command, input="module {}", text=True))
    return {
        "commit": subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip(),
        "machine": f"{contenders.THREADS} threads of a `{processor}`",
        "versions": ", ".join(f"{each} {version(each)}" for each in ("iree-base-compiler", "onnxruntime", "openvino")),
    }


def _headline(results: Results) -> str:
    def cells(title: str, rows: Sequence[Row]) -> list[str]:
        verdicts, worst = Counter(row.verdict for row in rows), max(rows, key=lambda row: row.ratio)
        counts = " / ".join(str(verdicts[verdict]) for verdict in VERDICTS)
        has_defaults = any(AT_ITS_DEFAULTS in row.ms for row in rows)
        at_defaults = f"{geometric_mean(row.ratio_at_defaults for row in rows):.2f}" * has_defaults
        return [title, f"{mean_ratio(rows):.2f}", at_defaults, counts, f"{worst.ratio:.2f}, {worst.name}"]

    lines = [cells(TITLES[name], rows) for name, rows in results.items() if rows]
    return table.table(
        [
            "our time over the fastest peer's",
            "geometric mean",
            "with peers at their defaults",
            " / ".join(VERDICTS),
            "worst",
        ],
        lines,
    )


def _beside_stock(rows: Sequence[Row]) -> str:
    plain, flagged = (geometric_mean(row.ms[each] / row.ms["ours"] for row in rows) for each in ("stock", "with flags"))
    compiling = geometric_mean(row.facts["compile s over stock's"] or 0 for row in rows)
    return (
        f"On the static models it is {plain:.1f}x as fast as stock IREE, and {flagged:.1f}x as fast as IREE with\n"
        f"flags chosen for each. Compiling takes {compiling:.2f}x as long as with those flags.\n"
    )


def write(setting: Mapping[str, str], results: Results, gains: Sequence[Sequence[str]]) -> None:
    where = f"Measured on {setting['machine']}, at commit `{setting['commit']}`"
    blocks = {
        "setting": f"{where}, with {setting['versions']}.\n",
        "headline": f"{where}.\n\n{_headline(results)}\n{_beside_stock(results['static'])}",
        "static": table.of_times(results["static"]),
        "room": table.of_facts(results["static"], models.ROOM),
        "compiling": table.of_facts(results["static"], models.COMPILING),
        "dynamic": table.of_times(results["dynamic"]),
        "quantized": table.of_times(results["quantized"], quantized.FORMATS),
        "bfloats": table.of_times(results["bfloats"], bfloats.FORMATS) if results["bfloats"] else _NO_BFLOATS,
        "published": table.of_times(results["published"], published.FORMATS),
        "decoding": table.of_times(results["decoding"]),
        "zoo": table.of_times(sorted(results["zoo"], key=lambda row: -row.ratio), shown=_LISTED_OF_THE_ZOO),
        "small": table.of_times(results["small"], small_calls.FORMATS),
        "inductor": table.of_times(results["inductor"], inductor.FORMATS),
        "rewrites": table.table(rewrites.HEADER, gains),
    }
    for page in (ROOT / "README.md", ROOT / "docs" / "benchmarks.md"):
        marked = re.compile(r"(<!-- measured: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
        text = marked.sub(lambda found: f"{found[1]}{blocks[found[2]]}{found[3]}", page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")
    plot({TITLES[name]: rows for name, rows in results.items() if rows and name != "zoo"}, ROOT / "docs" / "speed.png")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender in each case")
    parser.add_argument(
        "--results", type=Path, default=suite.CACHE / "results.json", help="an interrupted run goes on from it"
    )
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    path, setting = arguments.results, _setting()
    key = [contenders.source_digest(), setting["machine"], setting["versions"], arguments.seconds]
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    if stored.get("key") != key:
        stored = {"key": key, "setting": setting, "groups": {}}
    for name, measure in GROUPS.items():
        if name not in stored["groups"]:
            stored["groups"][name] = list(map(asdict, measure(arguments.seconds)))
            path.write_text(json.dumps(stored, indent=2))
    if "rewrites" not in stored:
        stored["rewrites"] = rewrites.measure(arguments.seconds / 3)
        path.write_text(json.dumps(stored, indent=2))
    write(
        stored["setting"], {name: [Row(**row) for row in stored["groups"][name]] for name in GROUPS}, stored["rewrites"]
    )


if __name__ == "__main__":
    main()
