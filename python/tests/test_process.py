"""Ctrl-C, forks and threads. Each test runs a script in a process of its own, which may hang or be signalled."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import ndgraph
import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

PRELUDE = """
import itertools, os, signal, string, threading, time
import ndgraph, numpy as np

def signal_soon(*numbers):
    def send():
        for number in numbers:
            time.sleep(0.3)
            os.kill(os.getpid(), number)

    threading.Thread(target=send).start()

def raises(kind, run):
    try:
        run()
    except kind:
        return True

def in_child(work):
    child = os.fork()
    if child == 0:
        signal.alarm(40)
        try:
            work()
            os._exit(0)
        except BaseException as failure:
            print(repr(failure), flush=True)
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0

FEW, ENDLESS = {"n": np.array(3)}, {"n": np.array(2**60)}
"""


def counting_graph(**more):
    """`y` counts up to `n`, one iteration at a time."""

    def subgraph(op, other):
        return {
            "inputs": ["i"],
            "nodes": [{"op": op, "inputs": ["i", other], "outputs": ["o"]}],
            "outputs": ["o"],
        }

    loop = {"op": "while", "inputs": ["zero"], "outputs": ["y"], "args": {"max_iterations": 2**60}}
    return {
        "ndgraph": 1,
        "inputs": {"n": {"dtype": "int64", "shape": []}},
        "constants": {name: {"dtype": "int64", "data": value} for value, name in enumerate(["zero", "one"])},
        "nodes": [loop | {"condition": subgraph("less", "n"), "body": subgraph("add", "one")}],
        "outputs": ["y"],
    } | more


@pytest.fixture
def run_script(tmp_path):
    variables = {"variables": {"last": {"dtype": "int64", "data": -1}}, "updates": {"last": "y"}}
    (tmp_path / "loop.json").write_text(json.dumps(counting_graph()))
    (tmp_path / "step.json").write_text(json.dumps(counting_graph(**variables)))

    def run(script):
        place = f"import sys; sys.path.insert(0, {str(Path(ndgraph.__file__).parents[1])!r})"
        words = [sys.executable, "-W", "ignore", "-c", place + PRELUDE + textwrap.dedent(script)]
        finished = subprocess.run(
            words, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr

    return run


def test_ctrl_c_stops_a_loop_and_changes_no_variable(run_script):
    run_script("""
        for name in "loop.json", "step.json":
            model = ndgraph.load(name)
            signal_soon(signal.SIGINT)
            assert raises(KeyboardInterrupt, lambda: model.run(ENDLESS))
            assert all(value.item() == -1 for value in model.variables().values())
            assert model.run(FEW)["y"].item() == 3
    """)


def test_a_plan_and_a_composite_op_stop_between_their_kernels(run_script):
    run_script("""
        def takes_long(x):
            start = time.monotonic()
            ndgraph.call("matmul", x, x)
            return time.monotonic() - start > 0.05

        x = next(x for x in (np.eye(round(64 * 1.3**step)) for step in itertools.count()) if takes_long(x) and takes_long(x))
        graph = ndgraph.Graph()
        y = start = graph.input("x", "float64", x.shape)
        for _ in range(50):
            y = y @ start
        graph.output(y, "y")
        model = graph.compile()
        chain = ",".join(map("".join, zip(string.ascii_letters, string.ascii_letters[1:]))) + "->aZ"

        # Signals that wait for the end of a call merge into one.
        def stop_at_the_third(*_):
            if next(count) == 3:
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, stop_at_the_third)
        for run in lambda: model.run({"x": x}), lambda: ndgraph.call("einsum", *[x] * 51, equation=chain):
            count = itertools.count(1)
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
            assert raises(KeyboardInterrupt, run)
            signal.setitimer(signal.ITIMER_REAL, 0)
    """)


def test_other_handlers_run_during_a_run_unless_it_holds_variables(run_script):
    run_script("""
        def give_up(*_):
            raise TimeoutError

        model = ndgraph.load("loop.json")
        signal.signal(signal.SIGTERM, give_up)
        signal_soon(signal.SIGTERM)
        assert raises(TimeoutError, lambda: model.run(ENDLESS))

        step, seen = ndgraph.load("step.json"), []
        signal.signal(signal.SIGTERM, lambda *_: seen.append(step.variables()["last"].item()))
        signal_soon(signal.SIGTERM, signal.SIGINT)
        assert raises(KeyboardInterrupt, lambda: step.run(ENDLESS))
        time.sleep(0.01)
        assert seen == [-1], seen
    """)


def test_a_child_may_be_forked_while_other_threads_run_graphs(run_script):
    run_script("""
        loop, step = ndgraph.load("loop.json"), ndgraph.load("step.json")
        graph, x = ndgraph.Graph(), ndgraph.asarray(np.eye(64)) + 0
        y = start = graph.input("x", "float64", x.shape)
        for _ in range(300):
            y = y @ start
        graph.output(y, "y")
        chain = graph.compile()

        def repeat(run):
            while True:
                run()

        for run in lambda: loop.run(ENDLESS), lambda: step.run({"n": np.array(100)}), lambda: chain.run({"x": x}):
            threading.Thread(target=repeat, args=[run], daemon=True).start()

        def use_all():
            assert loop.run(FEW)["y"].item() == step.run(FEW)["y"].item() == 3
            # A thread of the parent was reading it.
            ndgraph.call("neg", x, out=x)
            assert np.array_equal(ndgraph.call("matmul", x, x), np.eye(64))

        for _ in range(8):
            time.sleep(0.03)
            in_child(use_all)
        os._exit(0)
    """)


def test_a_child_uses_as_many_threads_as_its_parent(run_script):
    run_script("""
        x = np.eye(256)

        def assert_works_on(count):
            # It ends once enough helpers have each computed for 0.1 s, or by an alarm.
            def busy(task):
                return int(open(f"/proc/self/task/{task}/stat").read().split()[13]) >= 10

            while sum(busy(task) for task in os.listdir("/proc/self/task") if int(task) != os.getpid()) < count - 1:
                ndgraph.call("matmul", x, x)

        os.environ["RAYON_NUM_THREADS"] = "2"
        ndgraph.call("matmul", x, x)
        in_child(lambda: assert_works_on(2))
        ndgraph.set_threads(4)
        ndgraph.call("matmul", x, x)
        in_child(lambda: (assert_works_on(4), in_child(lambda: assert_works_on(4))))
    """)


def test_a_shortage_of_working_memory_is_an_error(run_script):
    run_script("""
        import resource

        x = np.zeros(20_000_000)
        ndgraph.call("sort", x[:100_000])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        # Room for the results, but not for the keys too.
        resource.setrlimit(resource.RLIMIT_AS, (used + 5 * x.nbytes // 2, resource.RLIM_INFINITY))
        assert raises(MemoryError, lambda: ndgraph.call("sort", x))
        assert ndgraph.call("sort", [2, 1])[0].tolist() == [1, 2]
    """)


@pytest.mark.parametrize("count", [0, -1, 1025])
def test_the_number_of_threads_has_limits(count):
    with pytest.raises(ValueError, match="from 1 to 1024"):
        ndgraph.set_threads(count)


def test_a_model_owns_its_weights_unless_it_maps_them(tmp_path):
    graph, weights = ndgraph.Graph(), np.arange(100_000.0)
    graph.output(graph.input("x", "float64", []) + graph.constant(weights), "y")
    graph.save(tmp_path / "model.json")
    for mmap in True, False:
        model = ndgraph.load(tmp_path / "model.json", mmap=mmap)
        assert (str(tmp_path / "model.safetensors") in Path("/proc/self/maps").read_text()) == mmap
        if not mmap:
            (tmp_path / "model.safetensors").write_bytes(b"")
        assert np.array_equal(model.run({"x": np.array(0.0)})["y"], weights)
        del model
