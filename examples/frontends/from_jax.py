"""Compiles a JAX function through StableHLO, and checks it against JAX. Needs `pip install jax`."""

import jax
import numpy as np

import iree_fusion_ext as fusion

weights = np.random.default_rng(0).standard_normal((64, 32), dtype=np.float32)
x = np.random.default_rng(1).standard_normal((8, 64), dtype=np.float32)


@jax.jit
def classify(x):
    return jax.nn.softmax(jax.nn.relu(x @ weights))


[result] = fusion.load(fusion.compile_str(classify.lower(x).as_text(), fallback=False))(x)
np.testing.assert_allclose(result, classify(x), atol=1e-5)
print("matches JAX")
