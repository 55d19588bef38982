"""For .ci/install: writes the model's input, or compares its output with PyTorch's."""

import sys

import numpy as np

reference = np.load("residual0.npz")
if sys.argv[1] == "prepare":
    np.save("x.npy", reference["x"])
else:
    np.testing.assert_allclose(np.load("loss.npy"), reference["loss"], rtol=1e-5, strict=True)
