"""Tables in Markdown, ready for the docs."""

from collections.abc import Mapping, Sequence

from benchmarks.rows import AT_ITS_DEFAULTS, PEERS, Row, mean_ratio


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(table(header, rows))


def _facts(row: Row, formats: Mapping[str, str]) -> list[str]:
    return ["" if row.facts.get(name) is None else format(row.facts[name], form) for name, form in formats.items()]


def of_facts(rows: Sequence[Row], formats: Mapping[str, str]) -> str:
    return table(["", *formats], [[row.name, *_facts(row, formats)] for row in rows])


def of_times(rows: Sequence[Row], formats: Mapping[str, str] | None = None, shown: int | None = None) -> str:
    """`formats` names the facts to add. The mean is of all rows, however many are `shown`."""
    formats = formats or {}
    names = [
        each for each in ("ours", "stock", "with flags", *PEERS, AT_ITS_DEFAULTS) if any(each in row.ms for row in rows)
    ]

    def cells(row: Row) -> list[str]:
        times = (f"{row.ms[who]:.3g}" if who in row.ms else "fails" for who in names)
        return [row.name, *times, f"{row.ratio:.2f}", f"±{row.uncertainty:.0%}", row.verdict, *_facts(row, formats)]

    mean = [
        "geometric mean" + f" of all {len(rows)}" * bool(shown),
        *[""] * len(names),
        f"{mean_ratio(rows):.2f}",
        *[""] * (2 + len(formats)),
    ]
    return table(
        ["ms", *names, "over the fastest peer", "known to", "we are", *formats], [*map(cells, rows[:shown]), mean]
    )
