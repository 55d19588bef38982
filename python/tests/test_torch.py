import copy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
modules = pytest.importorskip("ndgraph.torch")
F, assert_close = torch.nn.functional, torch.testing.assert_close


@pytest.fixture
def rand(torch_device):
    torch.manual_seed(0)
    with torch.device(torch_device):
        yield lambda *shape: torch.randn(shape, dtype=torch.float64).requires_grad_()


def agree(ours, theirs, inputs, **tolerance):
    """In their values, and in their gradients for a random upstream one."""
    upstream = torch.randn_like(theirs)
    assert_close(ours, theirs, **tolerance)
    assert_close(
        *(torch.autograd.grad(one, inputs, upstream, retain_graph=True) for one in (ours, theirs)),
        **tolerance,
    )


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("classes", [5, 600])
def test_ctc_loss_is_pytorchs(rand, reduction, classes):
    logits = rand(9, 3, classes)
    ours, theirs = (kind(4, reduction, True) for kind in (modules.CTCLoss, torch.nn.CTCLoss))
    padded = torch.tensor([[1, 1, 2], [0, 0, 0], [3, 3, 3]])
    for x, *rest in [
        (logits, padded, torch.tensor([9, 5, 4]), torch.tensor([3, 0, 3])),
        (logits, torch.tensor([1, 1, 2, 0]), (9, 5, 4), (3, 1, 0)),
        (logits[:, 0], padded[0, :2], torch.tensor(8), torch.tensor(2)),
    ]:
        agree(ours(x.log_softmax(-1), *rest), theirs(x.log_softmax(-1), *rest), [logits])
        fused = modules.CTCLoss(4, reduction, True, from_logits=True)
        agree(fused(x, *rest), theirs(x.log_softmax(-1), *rest), [logits])


def transducer_recurrence(logits, labels):
    scores, alpha = logits.log_softmax(-1), {(0, 0): 0}
    for t in range(scores.shape[0]):
        for u in range(len(labels) + 1):
            paths = [alpha[t - 1, u] + scores[t - 1, u, 0]] if t else []
            paths += [alpha[t, u - 1] + scores[t, u - 1, labels[u - 1]]] if u else []
            alpha[t, u] = torch.stack(paths).logsumexp(0) if paths else 0
    return -(alpha[t, u] + scores[t, u, 0])


@pytest.mark.parametrize("packed", [False, True])
def test_the_transducer_matches_its_recurrence(rand, packed):
    f, g, labels = rand(2, 4, 5), rand(2, 3, 5), torch.tensor([[1, 4], [2, 2]])
    f_len, y_len = torch.tensor([4, 2]), torch.tensor([2, 1])
    offsets = (f_len * (y_len + 1)).cumsum(0) if packed else None
    joint = modules.TransducerJoint(packed, relu=True)(f, g, f_len, y_len + 1, offsets)
    losses = modules.TransducerLoss(packed_input=packed)(joint, labels, f_len, y_len, 0, offsets)
    dense = (f[:, :, None] + g[:, None]).relu()
    expected = [transducer_recurrence(dense[b, : f_len[b]], labels[b, : y_len[b]]) for b in range(2)]
    agree(losses, torch.stack(expected), [f, g])


def test_the_joint_drops_out_afresh_and_only_in_training(rand):
    f, g, lengths = rand(1, 8, 16), rand(1, 8, 16), torch.tensor([8])
    joint, dense = modules.TransducerJoint(dropout=True, dropout_prob=0.5), f[:, :, None] + g[:, None]
    first, second = joint(f, g, lengths, lengths), joint(f, g, lengths, lengths)
    assert 0.4 < (first == 0).double().mean() < 0.6 and not torch.equal(first, second)
    torch.manual_seed(1)
    seeded = joint(f, g, lengths, lengths)
    torch.manual_seed(1)
    assert torch.equal(seeded, joint(f, g, lengths, lengths))
    agree(first, dense * 2 * (first != 0), [f, g])
    assert_close(joint.eval()(f, g, lengths, lengths), dense)


def test_criss_cross_attention_is_dense_attention_under_a_mask(rand):
    module, x = modules.CrissCrossAttention(16).double(), rand(2, 16, 3, 4)
    module.gamma.data.fill_(0.7)
    q, k, v = (conv(x).flatten(2).mT for conv in (module.query_conv, module.key_conv, module.value_conv))
    row, column = torch.arange(12) // 4, torch.arange(12) % 4
    crossing = (row[:, None] == row) | (column[:, None] == column)
    attended = F.scaled_dot_product_attention(q, k, v, crossing, scale=1).mT.reshape(x.shape)
    agree(module(x), module.gamma * attended + x, [x, *module.parameters()])


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_batch_norm_trains_and_evaluates_as_pytorchs(rand, inplace, options):
    ours, theirs = (
        modules.SyncBatchNorm(3, inplace=inplace, **options).double(),
        torch.nn.BatchNorm2d(3, **options).double(),
    )
    for parameter in theirs.parameters():
        parameter.data.uniform_(0.5, 2)
    ours.load_state_dict(theirs.state_dict())
    for is_training in [True, True, False]:
        x = rand(4, 3, 2, 5)
        given = (x + 1).contiguous(memory_format=torch.channels_last)
        y, expected = ours.train(is_training)(given), theirs.train(is_training)(x + 1)
        assert not is_training or (y.data_ptr() == given.data_ptr()) == inplace
        upstream = torch.randn_like(y)
        assert_close(y, expected)
        assert_close(
            torch.autograd.grad(y, [x, *ours.parameters()], upstream),
            torch.autograd.grad(expected, [x, *theirs.parameters()], upstream),
        )
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_models_batch_norms_are_converted(rand):
    model, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).double(), rand(5, 3)
    converted = modules.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    assert type(converted[1]) is modules.SyncBatchNorm
    agree(converted(x), model(x), [x])


def test_sequence_mask(rand):
    lengths = torch.tensor([[1, 3], [0, 2]])
    for options, width in [
        ({}, 3),
        ({"maxlen": 2}, 3),
        ({"maxlen": 2, "truncate": True}, 2),
        ({"maxlen": 5}, 5),
    ]:
        assert_close(
            modules.sequence_mask(lengths, dtype=torch.half, **options),
            (torch.arange(width) < lengths[..., None]).half(),
        )


def test_bad_values_raise(rand):
    with pytest.raises(ValueError, match="ctc_loss.*7"):
        modules.CTCLoss()(rand(4, 1, 3), torch.tensor([[7]]), [4], [1])
        torch.cuda.synchronize()
        modules.sequence_mask(torch.tensor([1]))


def samples(rand):
    two, labels = torch.tensor([2, 3]), torch.tensor([[1, 2], [2, 1]])
    return {
        "ctc_loss": (rand(3, 2, 3), labels, two - 1, two, 0, False),
        "ctc_loss_and_gradient": (rand(3, 2, 3), labels, two - 1, two, 0, False),
        "ctc_loss_mean_and_gradient": (rand(3, 2, 3), labels, two - 1, two, 0, False, True),
        "transducer_joint": (
            rand(2, 3, 2),
            rand(2, 3, 2),
            two,
            two,
            None,
            torch.tensor(5),
            True,
            13,
            True,
            0.25,
        ),
        "transducer_loss": (rand(2, 3, 3, 3), labels, two, two - 1, None, 0),
        "criss_cross_attention": (rand(1, 2, 2, 3), rand(1, 2, 2, 3), rand(1, 3, 2, 3)),
        "batchnorm_training": (rand(3, 2, 2), rand(2), rand(2), 1e-5),
        "sequence_mask": (two, 4, torch.bool),
        "sync_batchnorm_inplace": (
            *(rand(*shape).detach() for shape in [(3, 2), (2,)]),
            torch.full([2], 9.0),
            *torch.ones(2, 2).double(),
            1e-5,
        ),
    }


def test_the_custom_ops_pass_opcheck_and_gradcheck(rand):
    for name, inputs in samples(rand).items():
        op = getattr(torch.ops.ndgraph, name).default
        torch.library.opcheck(op, inputs)
        assert not inputs[0].requires_grad or torch.autograd.gradcheck(
            lambda *given, op=op: op(*given)[0], inputs
        )


def test_tracers_see_the_registered_ops(rand):
    from torch.fx.experimental.proxy_tensor import make_fx

    module, x, other = modules.CrissCrossAttention(8).double(), rand(1, 8, 2, 3), rand(1, 8, 2, 3)
    module.gamma.data.fill_(1)
    for traced in [
        make_fx(module)(x),
        make_fx(module, pre_dispatch=True)(x),
        torch.export.export(module, (x,)).module(),
    ]:
        assert "criss_cross_attention" in traced.code
        assert_close(traced(other), module(other))
    assert module.to("meta")(x.to("meta")).shape == x.shape


def test_an_upstream_gradient_with_no_memory_is_zeros(rand):
    x = rand(1, 2, 2, 3)
    (gradient,) = torch.autograd.grad(modules.criss_cross_attention(x, x, x).sgn().sum(), x)
    assert_close(gradient, torch.zeros_like(x))


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = modules.CrissCrossAttention(8), modules.SyncBatchNorm(8)
        self.inplace_norm, self.head = modules.SyncBatchNorm(8, inplace=True), torch.nn.Linear(8, 4)
        self.joint, self.transducer, self.ctc = (
            modules.TransducerJoint(),
            modules.TransducerLoss(),
            modules.CTCLoss(),
        )
        self.attention.gamma.data.fill_(1)

    def forward(self, x, labels, frames, counts):
        features = self.head(self.inplace_norm(self.attention(self.norm(x))).mean(2).mT)
        features = features * modules.sequence_mask(frames, 5, truncate=True)[..., None]
        joint = self.joint(features, features[:, :3], frames, counts + 1)
        ctc = self.ctc(features.transpose(0, 1).log_softmax(-1), labels, frames, counts)
        return self.transducer(joint, labels, frames, counts, 0).sum() + ctc


def test_the_modules_work_under_compile_and_autocast(rand, torch_device):
    model, x = Everything(), rand(2, 8, 2, 5).float()
    inputs = x, torch.tensor([[1, 2], [3, 3]]), torch.tensor([5, 4]), torch.tensor([2, 1])
    expected = model(*inputs)
    agree(
        torch.compile(model, backend="aot_eager", fullgraph=True)(*inputs),
        expected,
        [x],
        rtol=1e-4,
        atol=1e-5,
    )
    with torch.autocast(torch_device, torch.bfloat16):
        rounded = model(*inputs)
    agree(rounded, expected, [x], rtol=0.05, atol=0.05)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_modules_can_be_captured_in_a_cuda_graph():
    with torch.device("cuda"):
        model, x = Everything(), torch.randn(2, 8, 2, 5, requires_grad=True)
        rest = torch.tensor([[1, 2], [3, 3]]), torch.tensor([5, 4]), torch.tensor([2, 1])

    def step():
        return torch.autograd.grad(model(x, *rest), x)[0]

    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = step()
    x.data.normal_()
    graph.replay()
    assert_close(replayed, step())


def normalize_a_shard(rank, sizes, meeting):
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=len(sizes))
    for inplace in [False, True]:
        torch.manual_seed(0)
        whole, upstream = torch.randn(2, sum(sizes), 3, 4, dtype=torch.float64)
        ours, theirs = modules.SyncBatchNorm(3, inplace=inplace).double(), torch.nn.BatchNorm1d(3).double()
        shard = whole.split(sizes)[rank].clone().requires_grad_()
        y, expected = ours(shard * 1), theirs(whole.requires_grad_())
        y.backward(upstream.split(sizes)[rank])
        expected.backward(upstream)
        torch.distributed.all_reduce(ours.weight.grad)
        assert_close([y, shard.grad], [expected.split(sizes)[rank], whole.grad.split(sizes)[rank]])
        assert_close([ours.weight.grad, ours.running_var], [theirs.weight.grad, theirs.running_var])
    torch.distributed.destroy_process_group()


def test_unequal_and_empty_shards_match_the_whole_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    torch.multiprocessing.spawn(normalize_a_shard, ([4, 0, 1], (tmp_path / "meeting").as_uri()), nprocs=3)


@pytest.mark.parametrize("shape", [(5, 4), (300, 70)])
def test_batch_norm_of_a_matrix(rand, shape):
    ours, theirs = modules.SyncBatchNorm(shape[1]).double(), torch.nn.BatchNorm1d(shape[1]).double()
    x = rand(*shape)
    agree(ours(x), theirs(x), [x])


def test_a_repeated_call_follows_its_tensors_values_and_layouts(rand):
    ours, theirs = modules.SyncBatchNorm(3).double(), torch.nn.BatchNorm1d(3).double()
    for _ in range(2):
        flat = rand(61)
        for x in [flat[:60].view(4, 3, 5), flat[1:].view(4, 3, 5), flat[:60].view(4, 5, 3).mT]:
            agree(ours(x), theirs(x), [flat])
    assert_close(ours.state_dict(), theirs.state_dict())
