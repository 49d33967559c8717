"""Finds random programs on which each rule fires. Run it after a change to the generator."""

import json
from itertools import count, islice
from pathlib import Path

from iree_fusion_ext.engine.rule import REGISTRY
from runtime_tests.generator import generate
from runtime_tests.trial import build

SEEDS = Path(__file__).with_suffix(".json")
_PROGRAMS_A_RULE = 4
_BATCH = 20


def forced(rule):
    return list(dict.fromkeys([rule, "form-kernels"]))


def _seeds_that_fire(rule):
    last_phase = "dispatch-creation" if rule == "hoist-encodings" else "preprocessing"
    for first in count(0, _BATCH):
        seeds = range(first, first + _BATCH)
        _, fired = build(list(map(generate, seeds)), [rule], flags=[f"--compile-to={last_phase}"])
        yield from (seed for seed, rules in zip(seeds, fired, strict=True) if rule in rules)


if __name__ == "__main__":
    found = {rule: list(islice(_seeds_that_fire(rule), _PROGRAMS_A_RULE)) for rule in sorted(REGISTRY)}
    lines = ",\n".join(f"  {json.dumps(rule)}: {seeds}" for rule, seeds in found.items())
    SEEDS.write_text(f"{{\n{lines}\n}}\n")
