"""Finds random programs on which each rule fires. Run it after a change to the generator."""

import json
from itertools import islice
from pathlib import Path

from iree_fusion_ext.engine.rule import REGISTRY
from runtime_tests.generator import generate
from runtime_tests.trial import build

SEEDS = Path(__file__).with_suffix(".json")
_PROGRAMS_A_RULE = 3
_BATCH, _MOST_SEEDS = 10, 3000
# A program without this text is not worth compiling.
_NEEDS = {"fuse-loops": "scf.for", "hoist-encodings": "xi8>) outs", "widen-halves": "f16", "winograd": "linalg.conv"}


# It runs only on request, and rounds what the generator takes to be exact. test_rounded_products.py has its programs.
RULES = sorted(set(REGISTRY) - {"round-products"})


def forced(rule):
    return list(dict.fromkeys([rule, "form-kernels"]))


def _seeds_that_fire(rule):
    last_phase = "dispatch-creation" if rule == "hoist-encodings" else "preprocessing"
    candidates = (seed for seed in range(_MOST_SEEDS) if _NEEDS.get(rule, "") in generate(seed).text)
    while seeds := list(islice(candidates, _BATCH)):
        _, fired = build(list(map(generate, seeds)), forced(rule), flags=[f"--compile-to={last_phase}"])
        yield from (seed for seed, rules in zip(seeds, fired, strict=True) if rule in rules)


if __name__ == "__main__":
    found = {rule: list(islice(_seeds_that_fire(rule), _PROGRAMS_A_RULE)) for rule in RULES}
    lines = ",\n".join(f"  {json.dumps(rule)}: {seeds}" for rule, seeds in found.items())
    SEEDS.write_text(f"{{\n{lines}\n}}\n")
