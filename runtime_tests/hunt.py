"""The long hunt for miscompiles: `python -m runtime_tests.hunt --programs 5000`."""

import argparse
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings

from iree_fusion_ext.engine.rule import REGISTRY
from iree_fusion_ext.errors import FusionError
from runtime_tests.generator import programs
from tests.support import Compiled, Stock, assert_results

# Winograd's transforms are the only rewrite that is not exact on small integers.
_WINOGRAD_TOLERANCE = 1e-4
# Programs share a module, since starting the compiler takes as long as compiling one of them.
_BATCH = 10


def _functions(batch):
    return [program.text.replace("@main", f"@program{number}") for number, program in enumerate(batch)]


def check(batch, *rules, compile_=Compiled, target="cpu"):
    """Compiles the programs as the functions of one module. Counts the programs in which each rule fired."""
    texts = _functions(batch)
    compiled = compile_("".join(texts), *rules, target=target)
    ends = np.cumsum([text.count("\n") for text in texts])
    fired = {
        (each.rule, np.searchsorted(ends, int(each.location.split(":")[1])))
        for each in compiled.report.applied
        if ":" in each.location
    }
    loaded = compiled.load()
    for number, program in enumerate(batch):
        results = loaded.function(f"program{number}")(*program.inputs)
        assert_results(results, program.expected, _WINOGRAD_TOLERANCE if ("winograd", number) in fired else 0)
    return Counter(rule for rule, _ in fired)


def _stock_fails(batch, target):
    try:
        check(batch, compile_=Stock, target=target)
    except (FusionError, AssertionError):
        return True
    return False


class Hunt:
    def __init__(self, seed, folder, forced_share, target):
        self.target = target
        self.seed = seed
        self.forced_share = forced_share
        self.folder = folder
        self.random = random.Random(seed)
        self.counts = Counter()

    def run(self, batch):
        """By default, and with every rule forced in an order drawn anew."""
        self._passes(batch, "default", [])
        if self.random.random() < self.forced_share:
            forced = self.random.sample(sorted(set(REGISTRY) - {"form-kernels"}), len(REGISTRY) - 1)
            self._passes(batch, "forced", [*forced, "form-kernels"])
            self.counts["programs, forced"] += len(batch)
        self.counts["programs"] += len(batch)

    def _passes(self, batch, mode, rules):
        try:
            fired = check(batch, *rules, target=self.target)
        except (FusionError, AssertionError) as error:
            halves = [batch[: len(batch) // 2], batch[len(batch) // 2 :]] if len(batch) > 1 else []
            # Programs can fail only together, since a module shares its initializer and its data tiling.
            if False not in [self._passes(half, mode, rules) for half in halves]:
                self._record(batch, rules, error)
            return False
        self.counts.update({f"{rule}, {mode}": count for rule, count in fired.items()})
        return True

    def _record(self, batch, rules, error):
        kind = "failures that stock IREE shares" if _stock_fails(batch, self.target) else "failures"
        self.counts[kind] += 1
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{self.seed}-{len(list(self.folder.glob(f'{self.seed}-*.mlir')))}.mlir"
        notes = [kind, f"--rules={','.join(rules)}" if rules else "default", *str(error).splitlines()]
        path.write_text("".join([*_functions(batch), *(f"// {line}\n" for line in notes)]))
        inputs = {f"program{n}_in{k}": x for n, program in enumerate(batch) for k, x in enumerate(program.inputs)}
        np.savez(path.with_suffix(".npz"), **inputs)
        print(f"{path} ({kind}): {' '.join(str(error).split())[:200]}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--failures", type=Path, default=Path("build/hunt"), help="where failing programs go")
    parser.add_argument(
        "--forced-share", type=float, default=1, help="of the programs, which also get every rule forced"
    )
    parser.add_argument("--target", default="cpu", help="its device must be present")
    arguments = parser.parse_args()
    hunt, batch = Hunt(arguments.seed, arguments.failures, arguments.forced_share, arguments.target), []

    @seed(arguments.seed)
    @settings(
        max_examples=arguments.programs,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def draw(program):
        batch.append(program)
        if len(batch) == _BATCH:
            hunt.run(batch)
            batch.clear()

    try:
        draw()
        if batch:
            hunt.run(batch)
    finally:
        for name, count in sorted(hunt.counts.items()):
            print(f"{name}: {count}")
    sys.exit(1 if hunt.counts["failures"] else 0)


if __name__ == "__main__":
    main()
