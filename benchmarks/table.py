"""Tables in Markdown, ready for the docs."""

from collections.abc import Mapping, Sequence

from benchmarks.rows import PEERS, Row, mean_ratio


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(table(header, rows))


def _facts(row: Row, formats: Mapping[str, str]) -> list[str]:
    return ["" if row.facts.get(name) is None else format(row.facts[name], form) for name, form in formats.items()]


def of_facts(rows: Sequence[Row], formats: Mapping[str, str]) -> str:
    return table(["", *formats], [[row.name, *_facts(row, formats)] for row in rows])


def of_times(rows: Sequence[Row], formats: Mapping[str, str] | None = None) -> str:
    """`formats` names the facts to add."""
    formats = formats or {}
    names = [each for each in ("ours", "stock", "with flags", *PEERS) if any(each in row.ms for row in rows)]

    def cells(row: Row) -> list[str]:
        times = (f"{row.ms[each]:.{2 if row.ms[each] < 10 else 1}f}" if each in row.ms else "fails" for each in names)
        return [row.name, *times, f"{row.ratio:.2f}", f"{row.spread:.0%}", row.verdict, *_facts(row, formats)]

    mean = ["geometric mean", *[""] * len(names), f"{mean_ratio(rows):.2f}", *[""] * (2 + len(formats))]
    return table(["ms", *names, "over the fastest peer", "spread", "we are", *formats], [*map(cells, rows), mean])
