"""A model of many kernels is finished by our own program around IREE's compiler, with its weights as resources."""

import ml_dtypes
import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.compiler import code_generation
from tests.programs import Program
from tests.support import assert_results


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_it_gives_what_iree_compile_gives(dtype, monkeypatch):
    p, used, run = Program(), [], code_generation.run_cpu_worker
    p.returning(*(p.matmul(p.input(3, 64, dtype=dtype), p.weight(64, 48, dtype=dtype)) for _ in range(25)))
    monkeypatch.setattr(code_generation, "run_cpu_worker", lambda *given, **named: used.append(run(*given, **named)))
    for flags in ([], ["--verify=true"]):
        module = fusion.compile_str(p.text, extra_args=flags, fallback=False, disable=["fuse-horizontal"])
        assert_results(fusion.load(module)(*p.inputs), p.expected)
        assert len(used) == 1


def test_a_bad_flag_is_the_users_error():
    p = Program()
    p.returning(*(p.matmul(p.input(3, 8), p.weight(8, 4)) for _ in range(25)))
    with pytest.raises(fusion.FusionError, match="Unknown command line argument"):
        fusion.compile_str(p.text, extra_args=["--iree-no-such-flag"], disable=["fuse-horizontal"])


@pytest.mark.parametrize("flags, count", [([], 2), (["--iree-hal-link-executables=true"], 1)])
def test_many_kernels_are_linked_into_a_few_libraries(flags, count):
    p = Program()
    left_to_iree = p.matmul(p.input(5, 7, dtype=np.int32), p.input(7, 3, dtype=np.int32))
    p.returning(left_to_iree, *(p.matmul(p.input(3, 8 + n, dynamic=(0,)), p.weight(8 + n, 4)) for n in range(13)))
    module = fusion.compile_str(p.text, extra_args=flags, fallback=False)
    assert module.count(b"\x7fELF") == count
    assert_results(fusion.load(module)(*p.inputs), p.expected)
