"""Random operators have the right distributions, and differ from node to node and from call to call."""

import numpy as np

import iree_fusion_ext as fusion
from tests.onnx_models import compiled, parsed

MODEL = """(float[n] x, float[1, 3] logits) => (float[n] u, float[n] v, float[n] g, float[n] b, int32[1, 40000] c) {
    u = RandomUniformLike<low = 2.0, high = 5.0>(x)
    v = RandomUniformLike<low = 2.0, high = 5.0>(x)
    g = RandomNormalLike<mean = 1.0, scale = 3.0>(x)
    b = Bernoulli(x)
    c = Multinomial<sample_size = 40000>(logits)
}"""


def test_distributions(backend, tmp_path):
    program = fusion.load(compiled(parsed(MODEL), tmp_path, target=backend.target))
    inputs = np.full(40000, 0.25, np.float32), np.log(np.float32([[0.1, 0.6, 0.3]]))
    (u, v, g, b, c), (later, *_) = program(*inputs), program(*inputs)
    assert 2 <= u.min() < u.max() <= 5
    found = [u.mean(), u.var(), g.mean(), g.std(), b.mean(), *np.bincount(c[0]) / c.size]
    np.testing.assert_allclose(found, [3.5, 0.75, 1, 3, 0.25, 0.1, 0.6, 0.3], rtol=0.06)
    np.testing.assert_allclose(np.corrcoef([u, v, later, np.roll(u, 1)]), np.eye(4), atol=0.03)
