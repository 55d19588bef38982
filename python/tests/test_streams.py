"""Other libraries' CUDA streams. A slow kernel holds a stream up, so that a missing wait gives a wrong value.

Loading a kernel may wait for the device, so each test has a second round, which is sure to overlap.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import ndgraph
import numpy as np
import pytest
from ndgraph import ops

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ROUNDS = [1.0, 2.0, 3.0]
PER_THREAD = 2


def hold_up(stream=None):
    with torch.cuda.stream(torch.cuda.ExternalStream(stream) if isinstance(stream, int) else stream):
        torch.cuda._sleep(100_000_000)


def filled(value, length=1024, **options):
    return ops.fill(shape=[length], value=value, dtype="float32", device="cuda", **options)


def values_of(array):
    return set(array.tolist())


@contextlib.contextmanager
def short_lived_stream():
    runtime = pytest.importorskip("cupy").cuda.runtime
    handle = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
    yield handle
    runtime.streamDestroy(handle)


@pytest.mark.parametrize("length", [16, 1 << 20])
def test_a_pinned_input_is_read_before_the_call_returns(length):
    pinned, stream, graph = torch.empty(length).pin_memory(), torch.cuda.Stream(), ndgraph.Graph()
    graph.output(-graph.input("x", "float32", [length]), "y")
    compiled = graph.compile("cuda")
    for value in ROUNDS:
        for run in [
            lambda: ops.neg(pinned, device="cuda", stream=stream),
            lambda: ops.neg(pinned.numpy(), device="cuda", stream=stream),
            lambda: compiled.run({"x": pinned}, stream=stream)["y"],
        ]:
            pinned.fill_(value)
            hold_up(stream)
            result = run()
            pinned.fill_(-9)
            assert values_of(result) == {-value}


def test_each_thread_has_its_own_per_thread_stream():
    cupy = pytest.importorskip("cupy")
    delay = cupy.RawKernel(
        'extern "C" __global__ void delay() { for (long long t = clock64(); clock64() - t < 100000000;); }',
        "delay",
    )

    def produce(value):
        with cupy.cuda.Stream.ptds:
            theirs = cupy.zeros(1024, "float32")
            delay((1,), (1,), ())
            theirs += value
            return ops.neg(theirs, stream=PER_THREAD), filled(value, stream=PER_THREAD)

    def consume(first, second):
        result = ops.subtract(second, first, stream=PER_THREAD)
        with cupy.cuda.Stream.ptds:
            return values_of(cupy.from_dlpack(result) + 0)

    with ThreadPoolExecutor(1) as producer, ThreadPoolExecutor(1) as consumer:
        for value in ROUNDS:
            assert consumer.submit(consume, *producer.submit(produce, value).result()).result() == {2 * value}
            assert values_of(producer.submit(produce, value + 9).result()[0]) == {-value - 9}


def test_a_consumer_may_destroy_its_stream():
    for value in ROUNDS:
        ours, copied = filled(value), torch.zeros(1024, device="cuda")
        torch.cuda.synchronize()
        with short_lived_stream() as handle:
            theirs = torch.from_dlpack(ours.__dlpack__(stream=handle))
            hold_up(handle)
            with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
                theirs.add_(1)
        assert values_of(ours * 2) == {2 * value + 2} and values_of(ours) == {value + 1}

        ours = filled(value)
        with short_lived_stream() as handle:
            theirs = torch.from_dlpack(ours.__dlpack__(stream=handle))
            hold_up(handle)
            with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
                copied.copy_(theirs)
        del ours, theirs
        poison = [filled(-1.0) for _ in range(8)]
        torch.cuda.synchronize()
        assert values_of(copied) == {value} and values_of(poison[0]) == {-1}


def test_a_stream_that_a_call_used_may_be_destroyed():
    cupy = pytest.importorskip("cupy")
    for value in ROUNDS:
        with short_lived_stream() as handle, cupy.cuda.ExternalStream(handle):
            theirs = cupy.zeros(1024, "float32")
            hold_up(handle)
            theirs += value
            named, followed = filled(value, stream=handle), ops.neg(theirs)
            wrapped = ndgraph.asarray(theirs)
            ops.add(theirs, theirs, out=theirs)
            later = theirs + 0
            hold_up(handle)
            theirs += 1
        assert values_of(named - followed) == {2 * value} and values_of(wrapped) == {2 * value + 1}
        assert values_of(later) == {2 * value}
    # More streams than are kept alive.
    results = []
    for value in range(100):
        with cupy.cuda.Stream(non_blocking=True):
            results.append(ops.neg(cupy.full(4, value)))
    assert [int(result[0]) for result in results] == list(range(0, -100, -1))


@pytest.mark.parametrize("is_ours", [False, True])
def test_an_array_that_stays_shared_is_ordered_both_ways(is_ours):
    with torch.cuda.stream(torch.cuda.Stream()):
        ours = filled(0.0) if is_ours else ndgraph.asarray(torch.zeros(1024, device="cuda"))
        theirs = torch.from_dlpack(ours)
        for value in ROUNDS:
            hold_up()
            theirs.fill_(value)
            assert values_of(ours * 2) == {2 * value}
            hold_up(side := torch.cuda.Stream())
            ours += filled(1.0, stream=side)
            assert values_of(theirs + 0) == {value + 1}


def test_a_tensor_is_kept_while_a_named_stream_reads_it():
    side = torch.cuda.Stream()
    for value in ROUNDS:
        tensor = torch.full([1 << 20], value, device="cuda")
        hold_up(side)
        result = ops.neg(tensor, stream=side)
        del tensor
        torch.full([1 << 20], 9.0, device="cuda")
        assert values_of(result) == {-value}


def test_two_libraries_in_one_call_are_both_ordered():
    cupy = pytest.importorskip("cupy")
    for value in ROUNDS:
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
            tensor, out = torch.full([1024], value, device="cuda"), cupy.zeros(1024, "float32")
            hold_up()
            ops.neg(tensor, out=out)
            assert values_of(out + 0) == {-value}


def test_a_cupy_array_is_updated_in_place():
    cupy = pytest.importorskip("cupy")
    theirs = alias = cupy.ones(1024, "float32")
    theirs += filled(2.0)
    assert theirs is alias and values_of(theirs) == {3} and values_of(theirs - filled(2.0)) == {1}


@pytest.mark.parametrize("on_host", [1.0, np.ones(4, np.float32)])
def test_a_capture_refuses_inputs_on_the_host(on_host):
    x = torch.ones(4, device="cuda")
    ops.add(x, x, out=x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ops.add(x, x, out=x)
        with pytest.raises(NotImplementedError, match="on the host"):
            ops.add(x, on_host, out=x)
    graph.replay()
    assert values_of(x) == {4}


def test_ctc_loss_refuses_lengths_that_a_replay_could_not_read():
    loss = pytest.importorskip("ndgraph.torch").CTCLoss()
    x, labels = torch.randn(9, 1, 4, device="cuda"), torch.tensor([[1, 2]], device="cuda")
    lengths = [torch.tensor([count], device="cuda") for count in [9, 2]]
    expected = loss(x, labels, [9], [2])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(NotImplementedError, match="on the host"):
            loss(x, labels, [9], [2])
        replayed = loss(x, labels, *lengths)
    graph.replay()
    assert replayed == expected
