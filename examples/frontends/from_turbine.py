"""Compiles a PyTorch module through the Torch dialect, and checks it. Needs `pip install torch iree-turbine`."""

import numpy as np
import torch
from iree.turbine import aot

import iree_fusion_ext as fusion

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(16, 8, 1)).eval()
x = torch.randn(2, 3, 20, 24)

[result] = fusion.load(fusion.compile_str(aot.export(model, x).mlir_module, fallback=False))(x.numpy())
np.testing.assert_allclose(result, model(x).detach().numpy(), atol=1e-5)
print("matches PyTorch")
