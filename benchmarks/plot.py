from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

COLORS = {
    "ours": "#1b6ca8",
    "stock": "#bdbdbd",
    "best flags": "#7a7a7a",
    "ONNX Runtime": "#e08e2b",
    "OpenVINO": "#8c5fb5",
}


def plot(results: dict[str, dict[str, dict]], path: Path) -> None:
    names = list(dict.fromkeys(name for row in results.values() for name in row))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(names)
    for number, name in enumerate(names):
        speeds = [row["ours"]["ms"] / row[name]["ms"] if name in row else 0 for row in results.values()]
        label = {"stock": "stock IREE", "best flags": "stock IREE, best flags"}.get(name, name)
        axes.bar(
            np.arange(len(results)) + (number + 0.5) * width - 0.4, speeds, width, label=label, color=COLORS.get(name)
        )
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(results)), list(results))
    axes.set_ylabel("speed relative to ours (higher is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(names), frameon=False)
    figure.savefig(path, dpi=110)
