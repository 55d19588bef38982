"""For .ci/install: a user's program, in an environment with nothing but the package."""

from pathlib import Path

import ndgraph
import numpy as np

assert all((Path(ndgraph.__file__).parent / name).is_file() for name in ["py.typed", "_native.pyi"])
outputs = ndgraph.load("residual.onnx", device="cpu").run({"x": np.load("x.npy")})
np.save("loss.npy", np.asarray(outputs["loss"]))
