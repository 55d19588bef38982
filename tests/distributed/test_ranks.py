"""Several processes on loopback, against PyTorch on the whole batch.

NDGRAPH_BINARY names the command, built with `--features mpi`. NDGRAPH_DEVICE=cuda has the ranks share a GPU.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

BINARY, DEVICE = os.environ.get("NDGRAPH_BINARY"), os.environ.get("NDGRAPH_DEVICE", "cpu")
HERE = Path(__file__).parent
MPIRUN = ["mpirun", "--oversubscribe", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
MPIRUN += ["--allow-run-as-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)

pytestmark = pytest.mark.skipif(not BINARY, reason="NDGRAPH_BINARY is not set")


def launch(engine, graph, feeds, folder, *options):
    for rank, arrays in enumerate(feeds):
        np.savez(folder / f"in_{rank}.npz", **arrays)
    run = ["run", graph, "-i", folder / "in_{rank}.npz", "-o", folder / "out_{rank}.npz", *options]
    return start(engine, len(feeds), run if engine == "mpi" else [HERE / "rank.py", DEVICE, graph, folder])


def start(engine, ranks, words):
    """`words` are for the command under mpirun, or for Python under torchrun."""
    if engine == "mpi":
        if not shutil.which("mpirun"):
            pytest.skip("needs Open MPI")
        command = [*MPIRUN, "-n", ranks, BINARY, *words, "--device", DEVICE, "--mpi"]
    else:
        pytest.importorskip("ndgraph")
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *meeting,
            f"--nproc-per-node={ranks}",
            *words,
        ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, timeout=200, check=False
    )


def outputs_of(engine, graph, feeds, folder, *options):
    finished = launch(engine, graph, feeds, folder, *options)
    assert finished.returncode == 0, finished.stderr
    return [np.load(folder / f"out_{rank}.npz") for rank in range(len(feeds))]


def write_graph(folder, inputs, nodes):
    graph = {
        "ndgraph": 2,
        "inputs": {name: {"dtype": dtype} for name, dtype in inputs.items()},
        "nodes": [
            {"op": op, "inputs": reads, "outputs": [name], "args": args} for name, op, reads, args in nodes
        ],
        "outputs": [node[0] for node in nodes],
    }
    (folder / "graph.json").write_text(json.dumps(graph))
    return folder / "graph.json"


@pytest.mark.parametrize(
    ("engine", "sizes"), [("mpi", [5, 3]), ("mpi", [1, 0, 7]), ("torch", [8, 0]), ("torch", [0, 2, 6])]
)
def test_shards_match_the_whole_batch_forward_and_backward(engine, sizes, tmp_path):
    torch.manual_seed(0)
    x, target, gamma, beta = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(8, 3), (8, 3), 3, 3]
    )
    y = torch.nn.functional.batch_norm(x, None, None, gamma, beta, training=True)
    (y - target).square().sum().backward()

    graph = tmp_path / "step.json"
    wrt = ["--wrt", "x", "--wrt", "gamma", "--wrt", "beta"]
    subprocess.run(
        [
            BINARY,
            "grad",
            HERE.parents[1] / "examples/data_parallel.json",
            "--of",
            "own_loss",
            *wrt,
            "-o",
            graph,
        ],
        check=True,
    )
    graph.write_text(
        json.dumps(
            (written := json.loads(graph.read_text())) | {"outputs": [*written["outputs"], "y", "losses"]}
        )
    )
    shards = zip(x.detach().split(sizes), target.detach().split(sizes), strict=True)
    # Only rank 0's parameters count.
    feeds = [
        {"x": x, "target": target, "gamma": gamma.detach() + rank, "beta": beta.detach()}
        for rank, (x, target) in enumerate(shards)
    ]
    outputs = outputs_of(engine, graph, feeds, tmp_path)

    for name, expected in [("y", y), ("x_grad", x.grad)]:
        assert_allclose(np.concatenate([one[name] for one in outputs]), expected.detach(), atol=1e-10)
    assert_allclose([outputs[0]["gamma_grad"], outputs[0]["beta_grad"]], [gamma.grad, beta.grad], atol=1e-10)
    assert not outputs[1]["gamma_grad"].any()
    for one in outputs:
        assert_allclose(one["losses"], [part.sum() for part in (y - target).detach().square().split(sizes)])


REDUCTIONS = [(how, "all_reduce", ["x"], {"reduction": how}) for how in ["sum", "mean", "max", "min"]]


@pytest.mark.parametrize("options", [[], ["--nccl"]])
def test_reductions_wrap_keep_nan_and_see_each_ranks_shapes(options, tmp_path):
    if options and DEVICE == "cpu":
        pytest.skip("needs a GPU")
    nodes = [*REDUCTIONS, ("wrapped", "all_reduce", ["n"], {}), ("count", "size", ["shard"], {})]
    nodes += [("total", "all_reduce", ["count"], {}), ("flags", "all_gather", ["shard_flag"], {})]
    graph = write_graph(
        tmp_path, {"x": "float16", "n": "int8", "shard": "float64", "shard_flag": "bool"}, nodes
    )
    # NCCL needs a GPU for each rank.
    x = np.array([[1, 2048, np.nan], [-4, 1, 0], [6, 1, 5]], np.float16)[: 1 if options else 3]
    feeds = [
        {"x": row, "n": np.int8(100), "shard": np.ones(rank + 1), "shard_flag": rank == 1}
        for rank, row in enumerate(x)
    ]
    for one in outputs_of("mpi", graph, feeds, tmp_path, *options):
        for how, *_ in REDUCTIONS:
            assert_array_equal(one[how], getattr(x.astype(float), how)(0).astype(np.float16), strict=True)
        assert (one["wrapped"], one["total"]) == (100 * len(x) % 256, sum(range(len(x) + 1)))
        assert one["flags"].tolist() == [False, True, False][: len(x)]


def test_gradients_of_gathers_and_extremes_reach_the_ranks_that_gave_the_values(tmp_path):
    nodes = [("all", "all_gather", ["x"], {}), ("most", "all_reduce", ["x"], {"reduction": "max"})]
    nodes += [("weighted", "multiply", ["all", "weights"], {}), ("loss", "add", ["weighted", "most"], {})]
    graph = write_graph(tmp_path, {"x": "float64", "weights": "float64"}, nodes)
    subprocess.run(
        [BINARY, "grad", graph, "--of", "loss", "--wrt", "x", "-o", tmp_path / "grad.json"], check=True
    )
    x, weights = (
        torch.tensor([[1.0, 5, 2], [3, 4, 2]], dtype=torch.float64, requires_grad=True),
        torch.arange(12.0).double().reshape(2, 2, 3),
    )
    (x * weights + x.amax(0)).sum().backward()
    feeds = [{"x": x.detach()[rank], "weights": weights[rank]} for rank in range(2)]
    assert_allclose(
        [one["x_grad"] for one in outputs_of("mpi", tmp_path / "grad.json", feeds, tmp_path)], x.grad
    )


@pytest.mark.parametrize("engine", ["mpi", "torch"])
def test_ranks_that_disagree_on_a_shape_are_told(engine, tmp_path):
    graph = write_graph(tmp_path, {"x": "float64"}, REDUCTIONS[:1])
    finished = launch(engine, graph, [{"x": np.ones(2)}, {"x": np.ones(3)}], tmp_path)
    # The launcher ends the job at the first exit, so only one rank is sure to be heard.
    calls = [f"all_reduce to the sum of float64[{extent}] through the host" for extent in [2, 3]]
    told = [f"rank {own} is at {calls[own]}, but rank {1 - own} is at {calls[1 - own]}" for own in [0, 1]]
    assert finished.returncode != 0 and any(message in finished.stderr for message in told), finished.stderr


def test_a_rank_that_never_arrives_costs_only_the_time_limit(tmp_path):
    """Rank 1 has no collective, and waits to leave. mpirun itself ends the job if a rank dies."""
    for rank, nodes in enumerate([REDUCTIONS[:1], [("y", "neg", ["x"], {})]]):
        write_graph(tmp_path, {"x": "float64"}, nodes).rename(tmp_path / f"graph_{rank}.json")
    finished = launch(
        "mpi", tmp_path / "graph_{rank}.json", [{"x": np.ones(2)}] * 2, tmp_path, "--timeout", "1"
    )
    assert finished.returncode != 0 and "did not take part within 1s" in finished.stderr


def test_open_mpi_under_another_launcher_is_refused():
    finished = subprocess.run(
        [BINARY, "run", "examples/mlp.json", "-i", "x=examples/mlp_x.npy", "--mpi"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        env=os.environ | {"PMI_SIZE": "2"},
        check=False,
    )
    assert finished.returncode == 1 and "Open MPI finds it alone" in finished.stderr


def outlive_rank_one(rank, meeting, both_have_summed):
    import ndgraph.torch

    torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    with ndgraph.torch.join(timeout=20):
        assert ndgraph.call("all_reduce", [1.0]).item() == 2
        both_have_summed.wait()
        if rank == 1:
            os._exit(0)
        for message in ["all_reduce", "failed earlier"]:
            with pytest.raises(RuntimeError, match=message):
                ndgraph.call("all_reduce", [1.0])


def test_a_rank_that_dies_gives_the_others_an_error(tmp_path, monkeypatch):
    pytest.importorskip("ndgraph")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.syspath_prepend(HERE)
    barrier = torch.multiprocessing.get_context("spawn").Barrier(2)
    torch.multiprocessing.spawn(outlive_rank_one, ((tmp_path / "meeting").as_uri(), barrier), nprocs=2)
