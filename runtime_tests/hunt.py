"""The long hunt for miscompiles: `python -m runtime_tests.hunt --programs 5000`."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings

from iree_fusion_ext.engine.rule import REGISTRY
from iree_fusion_ext.errors import FusionError
from runtime_tests.generator import programs
from tests.support import Compiled, Stock, optimize

__all__ = ["check", "programs"]

# Winograd's transforms are the only rewrite that is not exact on small integers.
_WINOGRAD_TOLERANCE = 1e-4


def _run(program, *rules):
    compiled = Compiled(program.text, *rules)
    fired = {decision.rule for decision in compiled.report.applied}
    compiled.check(program.inputs, program.expected, tolerance=_WINOGRAD_TOLERANCE if "winograd" in fired else 0)
    return fired


def check(program, forced=None):
    """Runs the default pipeline, and each rule that applies. Gives the rules that fired."""
    fired = _run(program)
    for rule in sorted(REGISTRY) if forced is None else forced:
        if rule == "form-kernels" or optimize(program.text, rule).report.applied:
            fired |= _run(program, rule, *(["form-kernels"] if rule != "form-kernels" else []))
    return fired


def _stock_is_right(program):
    try:
        Stock(program.text).check(program.inputs, program.expected)
    except (FusionError, AssertionError):
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--rules-each", type=int, default=len(REGISTRY), help="force only this many rules, drawn anew for each program"
    )
    parser.add_argument("--failures", type=Path, default=Path("build/hunt"), help="where failing programs go")
    arguments = parser.parse_args()
    counts = Counter()
    draw = np.random.default_rng(arguments.seed)

    @seed(arguments.seed)
    @settings(
        max_examples=arguments.programs,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def hunt(program):
        counts["programs"] += 1
        try:
            counts.update(check(program, draw.permutation(sorted(REGISTRY))[: arguments.rules_each].tolist()))
        except (FusionError, AssertionError) as error:
            kind = "failures" if _stock_is_right(program) else "failures that stock IREE shares"
            counts[kind] += 1
            arguments.failures.mkdir(parents=True, exist_ok=True)
            path = arguments.failures / f"{arguments.seed}-{counts['programs']}.mlir"
            path.write_text("".join(f"// {line}\n" for line in [kind, *str(error).splitlines()]) + program.text)
            np.savez(path.with_suffix(".npz"), *program.inputs)
            print(f"{path} ({kind}): {str(error).strip()[:300]}", file=sys.stderr)

    try:
        hunt()
    finally:
        for name, count in sorted(counts.items()):
            print(f"{name}: {count}")
    sys.exit(1 if counts["failures"] else 0)


if __name__ == "__main__":
    main()
