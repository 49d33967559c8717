import iree.runtime
import numpy as np
import pytest
import safetensors.numpy

import iree_fusion_ext as fusion

SAVERS = {".irpa": iree.runtime.save_archive_file, ".safetensors": safetensors.numpy.save_file}


@pytest.mark.parametrize("suffix", SAVERS)
def test_an_archive_that_is_cut_anywhere_is_named(suffix, tmp_path):
    path, weights = tmp_path / f"weights{suffix}", np.full(40, 3, np.float32)
    SAVERS[suffix]({"w": weights}, path)
    whole, module = path.read_bytes(), fusion.compile_str("func.func @main() { return }")
    for length in range(whole.index(weights.tobytes()) + weights.nbytes):
        path.write_bytes(whole[:length])
        with pytest.raises(fusion.FusionError, match=f"cannot read the parameters in .*weights{suffix}"):
            fusion.load(module, parameters=[f"model={path}"])
