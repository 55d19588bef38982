import ndgraph
import pytest
from ndgraph import ops

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int16, torch.bool])
def test_tensors_are_shared_both_ways(dtype, torch_device):
    tensor = torch.arange(24, device=torch_device).reshape(4, 6).to(dtype)[1:, 1::2]
    back = torch.from_dlpack(ndgraph.asarray(tensor))
    assert (back.data_ptr(), back.stride(), back.dtype) == (tensor.data_ptr(), tensor.stride(), dtype)
    assert torch.equal(torch.from_dlpack(ops.maximum(tensor, tensor[:1])), torch.maximum(tensor, tensor[:1]))


def test_a_reversed_view_is_exported_as_a_copy(torch_device):
    tensor = torch.arange(5, device=torch_device)
    assert torch.from_dlpack(ndgraph.asarray(tensor)[::-1]).tolist() == [4, 3, 2, 1, 0]


def test_a_tensor_that_needs_gradients_is_refused_with_the_cure():
    with pytest.raises((BufferError, RuntimeError), match="detach"):
        ops.neg(torch.ones(2, requires_grad=True))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_work_is_ordered_on_a_busy_stream_whose_tensor_is_dropped_first():
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(200_000_000)
        # The operator queues on ndgraph's own stream, which PyTorch's allocator knows nothing of.
        on_theirs, on_ours = ops.neg(tensor.add_(3)), ndgraph.asarray(tensor) * 2
        del tensor
        torch.full([1 << 20], 9.0, device="cuda")
    assert torch.from_dlpack(on_theirs).eq(-3).all() and torch.from_dlpack(on_ours).eq(6).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("length", [1 << 10, 1 << 20])
def test_a_busy_stream_reads_an_array_of_ours_that_is_dropped_first(length):
    def filled(value):
        return ops.fill(shape=[length], value=value, dtype="float32", device="cuda")

    # Loading a kernel may wait for the device, so only the later rounds are sure to overlap.
    for value in [1.0, 2.0, 3.0]:
        with torch.cuda.stream(torch.cuda.Stream()):
            ours = filled(value)
            torch.cuda._sleep(100_000_000)
            tensor = torch.from_dlpack(ours)
            del ours
            doubled = tensor * 2
            del tensor
            poison = [filled(-1.0) for _ in range(8)]
            assert doubled.eq(2 * value).all()
        assert all(torch.from_dlpack(array).eq(-1).all() for array in poison)


def test_cupy_arrays_are_shared_and_ordered_on_their_stream():
    cupy = pytest.importorskip("cupy")
    delay = cupy.RawKernel(
        'extern "C" __global__ void delay() { for (long long t = clock64(); clock64() - t < 100000000;); }',
        "delay",
    )
    # Loading a kernel may wait for the device, so only the later round is sure to overlap.
    for value in [1, 2]:
        with cupy.cuda.Stream(non_blocking=True):
            theirs = cupy.zeros((4, 6), "float32")[1:, ::2]
            delay((1,), (1,), ())
            theirs += value
            assert cupy.from_dlpack(ndgraph.asarray(theirs)).data.ptr == theirs.data.ptr
            assert cupy.from_dlpack(ops.neg(theirs)).tolist() == [[-value] * 3] * 3


def test_jax_arrays_are_shared_both_ways(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    theirs = jax.numpy.arange(6.0, device=jax.devices(device)[0]).reshape(2, 3)
    shared = torch.from_dlpack(ndgraph.asarray(theirs))
    assert (shared.data_ptr(), shared.device.type) == (theirs.unsafe_buffer_pointer(), device)
    back = jax.numpy.from_dlpack(ops.reduce_sum(theirs, axes=[1]))
    assert (back.tolist(), back.device) == ([3, 12], theirs.device)
