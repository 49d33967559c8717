from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.ir import module
from iree_fusion_ext.ir.bindings import passmanager, rewrite
from tests.support import ROOT, case, case_data

DIAMONDS = case("ew_stacked_diamonds")


def test_takes_the_keywords_of_iree_compiler(tmp_path):
    path, (inputs, expected) = ROOT / "tests" / "cases" / "ew_stacked_diamonds.mlir", case_data("ew_stacked_diamonds")
    assert (
        fusion.compile_file(
            str(path),
            target_backends=["llvm-cpu"],
            extra_args=["--iree-llvmcpu-target-cpu=generic"],
            output_file=tmp_path / "m.vmfb",
        )
        is None
    )
    np.testing.assert_array_equal(fusion.load(tmp_path / "m.vmfb")(*inputs), expected)


def test_is_safe_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: str(fusion.optimize(DIAMONDS)), range(12)))) == 1
        modules = list(pool.map(fusion.compile_str, [DIAMONDS] * 3))
    inputs, expected = case_data("ew_stacked_diamonds")
    for each in modules:
        np.testing.assert_array_equal(fusion.load(each)(*inputs), expected)


def test_a_module_is_taken_by_serializing_it():
    given = module.parse(DIAMONDS, module.new_context())
    assert str(fusion.optimize(given)).count("linalg.map") == 1
    assert str(given).count("linalg.map") == 36


def test_rules_join_the_users_patterns_and_passes():
    with module.new_context() as context:
        first, second = module.parse(DIAMONDS, context), module.parse(DIAMONDS, context)
        patterns, manager = rewrite.RewritePatternSet(), passmanager.PassManager()
        driver = fusion.add_patterns(patterns, "fuse-elementwise")
        rewrite.apply_patterns_and_fold_greedily(first, patterns.freeze())
        fusion.add_pass(manager, "fuse-elementwise")
        manager.run(second.operation)
    assert driver.rewrites == 1
    assert str(first).count("linalg.map") == str(second).count("linalg.map") == 1


def test_errors_are_one_class():
    with pytest.raises(fusion.FusionError, match="<stdin>:1:1"):
        fusion.compile_str("nonsense")
