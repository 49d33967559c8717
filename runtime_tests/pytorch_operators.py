"""Compiles PyTorch's own samples of its operators, and lists those whose results differ from its own.

`python -m runtime_tests.pytorch_operators [PATTERN]` needs `expecttest`. An operator that is refused is no failure.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import iree_fusion_ext as fusion
from iree_fusion_ext.frontends.exported import as_array, as_tensor
from runtime_tests.worker import Crash, Hang, Worker

_UNDEFINED = re.compile(
    r"empty|rand|normal|uniform|bernoulli|multinomial|dropout|rrelu|exponential|cauchy|geometric|fractional"
)
_MAX_SAMPLES = 12


class _Samples(torch.nn.Module):
    """Calls one operator on several samples, whose tensors are the inputs."""

    def __init__(self, operator, samples):
        super().__init__()
        self.operator, self.samples = operator, [(sample.input, sample.args, sample.kwargs) for sample in samples]

    def tensors(self):
        return tuple(leaf.clone() for leaf in pytree.tree_leaves(self.samples) if torch.is_tensor(leaf))

    def forward(self, *tensors):
        given = iter(tensors)
        calls = pytree.tree_map_only(torch.Tensor, lambda _: next(given), self.samples)
        return [
            [leaf for leaf in pytree.tree_leaves(self.operator(x, *rest, **named)) if torch.is_tensor(leaf)]
            for x, rest, named in calls
        ]


def trial(number: int, dtype: torch.dtype) -> tuple[str, str]:
    """One sample that is refused would hide the others, so the plainest are then tried alone."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    samples = [sample for sample in op_db[number].sample_inputs("cpu", dtype) if not sample.kwargs.get("dropout_p")]
    outcome, detail = _compared(number, samples)
    plain = [sample for sample in samples if all(x.ndim and x.numel() for x in _Samples(None, [sample]).tensors())]
    if outcome == "refused" and "is not supported" not in detail and 0 < len(plain) < len(samples):
        outcome, detail = _compared(number, plain)
        return "passes in part" if outcome == "passes" else outcome, detail
    return outcome, detail


def _compared(number: int, samples: list) -> tuple[str, str]:
    samples = samples[:: -(-len(samples) // _MAX_SAMPLES) or 1]
    module = _Samples(op_db[number].op, samples)
    try:
        expected, exported = module(*module.tensors()), torch.export.export(module, module.tensors())
        inputs = list(map(as_array, module.tensors()))
    except Exception:
        return "no export", ""
    try:
        results = iter(fusion.load(fusion.compile_str(exported, fallback=False, cache=False))(*inputs))
    except fusion.FusionError as error:
        return "refused", " ".join(str(error).split())[:160]
    for sample, wanted in zip(samples, expected, strict=True):
        for want in wanted:
            try:
                torch.testing.assert_close(as_tensor(next(results)), want, rtol=1e-3, atol=1e-4, equal_nan=True)
            except AssertionError as error:
                return "WRONG", f"{' '.join(str(error).split())[:110]} for {sample.summary()[12:200]}"
    return "passes", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression for names such as div.floor_rounding"
    )
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    dtype, found = getattr(torch, arguments.dtype), Counter()
    numbers = [
        number
        for number, op in enumerate(op_db)
        if re.search(arguments.pattern, op.full_name)
        and not _UNDEFINED.search(op.name)
        and dtype in op.supported_dtypes("cpu")
    ]

    def run(share: list[int]) -> None:
        from runtime_tests import pytorch_operators  # The worker finds a function by its module's name.

        worker = Worker()
        for number in share:
            try:
                outcome, detail = worker.call(pytorch_operators.trial, number, dtype, seconds=60)
            except (Crash, Hang, RuntimeError) as error:
                outcome, detail = "CRASH", " ".join(str(error).split())[-200:]
            found[outcome] += 1
            print(f"{op_db[number].full_name:52}{outcome:16}{detail}", flush=True)
        worker.close()

    list(ThreadPoolExecutor(arguments.jobs).map(run, [numbers[job :: arguments.jobs] for job in range(arguments.jobs)]))
    print(dict(found))
    return int(any(map(str.isupper, found)))


if __name__ == "__main__":
    sys.exit(main())
