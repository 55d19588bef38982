import ndgraph
import numpy as np
import pytest


def same(got, expected, label=""):
    np.testing.assert_array_equal(np.asarray(got), np.asarray(expected), label, strict=True)


def gpu_fault():
    try:
        ndgraph.synchronize("cuda")
    except RuntimeError as fault:
        return str(fault)
    return None


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and (fault := gpu_fault()):
        pytest.skip(fault)
    return request.param


@pytest.fixture
def torch_device(device):
    if device == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return device
