from pathlib import Path

from iree_fusion_ext.testing import check_rule

HERE = Path(__file__).parent


def test_matches_stock_iree():
    check_rule("multiply-by-reciprocal", HERE.parent / "mlp.mlir", plugins=[HERE / "multiply_by_reciprocal.py"])
