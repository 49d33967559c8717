"""Every case's time over that of the fastest peer."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.rows import Row

COLORS = {"faster": "#1b6ca8", "level": "#9e9e9e", "slower": "#d1662b", "unresolved": "#d9d9d9"}


def plot(groups: Mapping[str, Sequence[Row]], path: Path) -> None:
    figure = Figure(figsize=(11, 1 + 0.12 * sum(map(len, groups.values()))), layout="constrained")
    titles, most = list(groups), max(row.ratio * (1 + row.uncertainty) for rows in groups.values() for row in rows)
    for column, own in zip(figure.subfigures(1, 2), (titles[::2], titles[1::2]), strict=True):
        panels = column.subplots(
            len(own), sharex=True, height_ratios=[len(groups[each]) for each in own], squeeze=False
        )
        for [axes], title in zip(panels, own, strict=True):
            rows = groups[title][::-1]
            ratios, colors = [row.ratio for row in rows], [COLORS[row.verdict] for row in rows]
            reaches = [row.ratio * row.uncertainty for row in rows]
            axes.barh([row.name for row in rows], ratios, xerr=reaches, color=colors, error_kw={"linewidth": 0.6})
            axes.axvline(1, color="black", linewidth=0.8)
            axes.set_title(title, loc="left", fontsize=10)
            axes.set_xlim(0, most)
            axes.tick_params(labelsize=8)
            axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel("our time over the fastest peer's")
    keys = [Patch(color=color, label=verdict) for verdict, color in COLORS.items()]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=90)
