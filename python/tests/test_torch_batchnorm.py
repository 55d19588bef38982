"""SyncBatchNorm's running statistics, and the conversion of other batch norms."""

import copy
import pickle
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
SyncBatchNorm = pytest.importorskip("ndgraph.torch").SyncBatchNorm
nn, dist, assert_close = torch.nn, torch.distributed, torch.testing.assert_close


class ThroughSuper(nn.BatchNorm1d):
    inplace = True

    def forward(self, x):
        return super().forward(x).relu() + x


class AlreadySynchronised(nn.SyncBatchNorm):
    def forward(self, x):
        return super().forward(x).tanh()


class Functional(nn.BatchNorm1d):
    """As timm's layers with an activation are written."""

    def __init__(self, channels):
        super().__init__(channels)
        self.act = nn.PReLU()

    def forward(self, x):
        statistics = self.running_mean, self.running_var
        return self.act(nn.functional.batch_norm(x, *statistics, self.weight, self.bias, self.training, 0.3))


class Native(nn.BatchNorm1d):
    def forward(self, x):
        statistics = self.running_mean, self.running_var
        return -torch.batch_norm(x, self.weight, self.bias, *statistics, self.training, 0.2, 1e-3, False)


def layers():
    return nn.Sequential(ThroughSuper(3), Functional(3), Native(3), nn.BatchNorm1d(3)).double()


def test_statistics_are_frozen_once_they_are_not_tracked(torch_device):
    norm = SyncBatchNorm(3, device=torch_device)
    before = copy.deepcopy(norm.state_dict())
    norm.track_running_stats = False
    x = torch.randn(4, 3, device=torch_device)
    assert_close(norm(x), nn.functional.batch_norm(x, None, None, training=True))
    assert_close(norm.state_dict(), before)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_batch_variance_beyond_float16_is_tracked(inplace, torch_device):
    norm = SyncBatchNorm(1, inplace=inplace, device=torch_device, dtype=torch.half)
    norm(torch.tensor([[200.0], [-200.0]], device=torch_device).half())
    assert norm.running_var.item() == 8000


@pytest.mark.parametrize("momentum", [0.1, None])
def test_an_empty_batch_counts_as_in_pytorch(momentum, torch_device):
    ours, theirs = (
        kind(3, momentum=momentum, device=torch_device) for kind in [SyncBatchNorm, nn.BatchNorm1d]
    )
    for x in [torch.randn(count, 3, device=torch_device) for count in [4, 0, 2]]:
        assert_close(ours(x), theirs(x))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_converted_layer_keeps_its_forward_and_hooks(torch_device):
    model = layers().append(AlreadySynchronised(3).double()).to(torch_device)
    converted = SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    converted = pickle.loads(pickle.dumps(SyncBatchNorm.convert_sync_batchnorm(converted)))
    assert all(isinstance(layer, SyncBatchNorm) for layer in converted) and isinstance(
        converted[1], Functional
    )
    for is_training in [True, False]:
        x = torch.randn(5, 3, dtype=torch.float64, device=torch_device)
        assert_close(converted.train(is_training)(x.clone()), model.train(is_training)(x))
    assert_close(converted.state_dict(), model.state_dict())
    compiled = torch.compile(converted.train(), backend="aot_eager", fullgraph=True)
    assert_close(compiled(x), model.train()(x))
    assert_close(converted.state_dict(), model.state_dict())

    model[3].register_forward_hook(lambda _layer, _inputs, y: y * 0)
    assert not SyncBatchNorm.convert_sync_batchnorm(model)(x).any()
    with pytest.raises(ValueError, match="lazy"):
        SyncBatchNorm.convert_sync_batchnorm(nn.LazyBatchNorm1d())


def test_timms_fused_activations_are_kept():
    layer, x = pytest.importorskip("timm.layers").BatchNormAct2d(3), torch.randn(2, 3, 4, 4)
    converted = SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))
    assert_close([converted(x), converted.state_dict()], [layer(x), layer.state_dict()])


def train_a_shard(rank, meeting, device):
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    torch.manual_seed(0)
    whole, upstream = torch.randn(2, 5, 3, dtype=torch.float64).to(device)
    model = layers().to(device)
    converted = SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    shard = whole.split([4, 1])[rank].clone().requires_grad_()
    y, expected = converted(shard), model(whole.requires_grad_())
    y.backward(upstream.split([4, 1])[rank])
    expected.backward(upstream)
    assert_close([y, shard.grad], [expected.split([4, 1])[rank], whole.grad.split([4, 1])[rank]])
    assert_close(converted.state_dict(), model.state_dict())

    (gradient,) = torch.autograd.grad(converted[3](shard).sum(), shard, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        gradient.sum().backward()

    # The whole group has one value, and then none.
    norm = SyncBatchNorm(3, device=device).double()
    for count in [rank, 0]:
        norm(whole.detach()[:count]).sum().backward()
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0] * 3, [1] * 3)
    assert not norm.weight.grad.any()
    norm.process_group = [dist.new_group([one]) for one in range(2)][rank]
    with pytest.raises(ValueError, match="more than one value"):
        norm(whole[:1])
    dist.destroy_process_group()


def test_converted_layers_and_tiny_batches_across_ranks(torch_device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    torch.multiprocessing.spawn(train_a_shard, ((tmp_path / "meeting").as_uri(), torch_device), nprocs=2)
