"""Each derivative of a module is right or raises."""

import pytest

torch = pytest.importorskip("torch")
modules = pytest.importorskip("ndgraph.torch")
forward_ad, assert_close = torch.autograd.forward_ad, torch.testing.assert_close


def ctc(x):
    return modules.CTCLoss()(x.flatten(1)[:, None], torch.tensor([[1, 2]]), [3], [2])


def batch_norm(inplace):
    return lambda x: modules.SyncBatchNorm(3, inplace=inplace, track_running_stats=False).to(x)(x * 1)


MODULES = {
    "ctc": ctc,
    "ctc of many classes": lambda x: ctc(x.repeat(1, 60, 1)),
    "joint": lambda x: modules.TransducerJoint(relu=True)(x, x, *[torch.tensor([3, 2, 3])] * 2),
    "transducer": lambda x: modules.TransducerLoss()(
        x[None], torch.tensor([[1, 2]]), torch.tensor([3]), torch.tensor([2]), 0
    ),
    "criss-cross": lambda x: modules.criss_cross_attention(*[x[None]] * 3),
    "batch norm": batch_norm(inplace=False),
    "batch norm in place": batch_norm(inplace=True),
}


@pytest.fixture(params=MODULES)
def case(request, torch_device):
    torch.manual_seed(0)
    with torch.device(torch_device):
        module, x = MODULES[request.param], torch.randn(3, 3, 3, dtype=torch.float64)
        weights = torch.randn_like(module(x))
        yield lambda x: (module(x) * weights).sum(), x


def test_a_second_derivative_raises(case):
    function, x = case
    x.requires_grad_()
    # The other term keeps the gradient differentiable whatever the module does.
    (gradient,) = torch.autograd.grad(function(x) + (x**3).sum(), x, create_graph=True)
    assert_close(gradient, torch.autograd.grad(function(x), x)[0] + 3 * x**2)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.autograd.grad(gradient.square().sum(), x, retain_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        gradient.square().sum().backward()
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.autograd.functional.jvp(function, x, torch.ones_like(x))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_forward_mode_derivative_raises(case, requires_grad):
    function, x = case
    with forward_ad.dual_level():
        function(x)
        with pytest.raises(NotImplementedError, match="forward.mode"):
            function(forward_ad.make_dual(x.clone().requires_grad_(requires_grad), torch.ones_like(x)))
    for transform in [lambda: torch.func.jvp(function, (x,), (x,)), lambda: torch.func.jacfwd(function)(x)]:
        with pytest.raises(RuntimeError, match="forward.mode|functorch"):
            transform()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_transforms_are_right_or_raise(case):
    function, x = case
    batch, gradient = torch.stack([x, x * 2]), torch.autograd.functional.jacobian(function, x)
    for transform, expected in [
        (lambda: torch.func.vmap(function)(batch), torch.stack([*map(function, batch)])),
        (lambda: torch.func.grad(function)(x), gradient),
        (lambda: torch.autograd.functional.jacobian(function, x, vectorize=True), gradient),
    ]:
        try:
            result = transform()
        except RuntimeError as refusal:
            assert any(word in str(refusal).lower() for word in ["functorch", "vmap", "batching rule"])
        else:
            assert_close(result, expected)
    with pytest.raises(RuntimeError):
        torch.func.hessian(function)(x)


def test_a_pending_negation_is_applied(case):
    function, x = case
    assert_close(function(torch.complex(x, x).conj().imag), function(-x))


def test_the_in_place_op_tells_autograd(torch_device):
    with torch.device(torch_device):
        x, weight = torch.ones(3, 2).double(), torch.ones(2, requires_grad=True)
        loss = (x * weight).sum()
        torch.ops.ndgraph.sync_batchnorm_inplace(x, *torch.ones(4, 2).double(), 1e-5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
