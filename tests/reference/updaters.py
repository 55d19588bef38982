"""The updaters, against the steps that PyTorch's optimisers take."""

import torch
from cases import Cases

torch.manual_seed(0)


def steps(make, dtype, before=None):
    """Yields each step's gradient, update and optimiser state."""
    weights = torch.zeros(2, 3, dtype=torch.float64, requires_grad=True)
    optimiser = make([weights])
    for iteration in range(3):
        if before:
            before(optimiser.param_groups[0], iteration)
        weights.grad = torch.randn(2, 3).to(dtype).double()
        start = weights.detach().clone()
        optimiser.step()
        yield weights.grad, start - weights.detach(), optimiser.state[weights]


def add_both_ways(op, dtype, arrays, outputs, **settings):
    """Once with the settings as args, and once as inputs."""
    arrays, outputs = ([array.to(dtype) for array in some] for some in (arrays, outputs))
    cases.add(op, arrays, outputs, **settings)
    as_inputs = [
        torch.tensor(v, dtype=torch.int32 if k == "iteration" else torch.float64) for k, v in settings.items()
    ]
    cases.add(op, arrays + as_inputs, outputs)


def epsilon_before_correction(group, iteration):
    group["eps"] = 0.01 / (1 - group["betas"][1] ** (iteration + 1)) ** 0.5


with Cases("updaters") as cases:
    for dtype in (torch.float32, torch.float64):
        zeros = torch.zeros(2, 3)
        for gradient, update, _ in steps(lambda weights: torch.optim.SGD(weights, lr=0.3), dtype):
            add_both_ways("sgd_updater", dtype, [gradient], [update], lr=0.3)

        state = zeros
        nesterov = steps(lambda weights: torch.optim.SGD(weights, lr=0.3, momentum=0.8, nesterov=True), dtype)
        for gradient, update, own in nesterov:
            # PyTorch's velocity leaves out the learning rate and the sign.
            old, state = state, own["momentum_buffer"] * -0.3
            add_both_ways("nesterovs_updater", dtype, [gradient, old], [update, state], lr=0.3, momentum=0.8)

        state = zeros
        rms_prop = steps(lambda weights: torch.optim.RMSprop(weights, lr=0.3, alpha=0.9, eps=0.01), dtype)
        for gradient, update, own in rms_prop:
            old, state = state, own["square_avg"].clone()
            settings = {"lr": 0.3, "decay": 0.9, "epsilon": 0.01}
            add_both_ways("rms_prop_updater", dtype, [gradient, old], [update, state], **settings)

        states = [zeros, zeros]
        adam = steps(
            lambda weights: torch.optim.Adam(weights, 0.3, (0.8, 0.9999)), dtype, epsilon_before_correction
        )
        for iteration, (gradient, update, own) in enumerate(adam):
            old, states = states, [own["exp_avg_sq"].clone(), own["exp_avg"].clone()]
            settings = {"lr": 0.3, "beta1": 0.8, "beta2": 0.9999, "epsilon": 0.01, "iteration": iteration}
            add_both_ways("adam_updater", dtype, [gradient, *old], [update, *states], **settings)

    adam_settings = {"lr": 0.3, "beta1": 0.8, "beta2": 0.9999, "epsilon": 0.01}
    others = [
        (
            "ada_grad_updater",
            lambda weights: torch.optim.Adagrad(weights, 0.3, eps=0.01),
            ["sum"],
            {"lr": 0.3, "epsilon": 0.01},
        ),
        (
            "ada_delta_updater",
            lambda weights: torch.optim.Adadelta(weights, 1, 0.8, 0.01),
            ["square_avg", "acc_delta"],
            {"rho": 0.8, "epsilon": 0.01},
        ),
        (
            "ada_max_updater",
            lambda weights: torch.optim.Adamax(weights, 0.3, (0.8, 0.9999), 0.01),
            ["exp_inf", "exp_avg"],
            adam_settings,
        ),
        (
            "ams_grad_updater",
            lambda weights: torch.optim.Adam(weights, 0.3, (0.8, 0.5), amsgrad=True),
            ["exp_avg_sq", "exp_avg", "max_exp_avg_sq"],
            adam_settings | {"beta2": 0.5},
        ),
    ]
    for op, make, names, settings in others:
        states, before = [zeros] * len(names), epsilon_before_correction if "ams" in op else None
        for iteration, (gradient, update, own) in enumerate(steps(make, torch.float64, before)):
            old, states = states, [own[name].clone() for name in names]
            count = {"iteration": iteration} if "beta1" in settings else {}
            add_both_ways(op, torch.float64, [gradient, *old], [update, *states], **settings, **count)

    # PyTorch has no AdaBelief, and its NAdam follows a schedule, so these two come from their equations.
    gradient, u, m = torch.randn(2, 3).double(), torch.rand(2, 3).double(), torch.randn(2, 3).double()
    next_m, settings = m.lerp(gradient, 0.2), adam_settings | {"iteration": 2}
    next_u = u.lerp((gradient - next_m) ** 2, 1 - 0.9999) + 0.01
    update = 0.3 * (1 - 0.9999**3) ** 0.5 / (1 - 0.8**3) * next_m / (next_u.sqrt() + 0.01)
    add_both_ways("adabelief_updater", torch.float64, [gradient, u, m], [update, next_u, next_m], **settings)
    next_u = u.lerp(gradient**2, 1 - 0.9999)
    update = 0.3 / (1 - 0.8**3) * next_m.lerp(gradient, 0.2) / (next_u.sqrt() + 0.01)
    add_both_ways("nadam_updater", torch.float64, [gradient, u, m], [update, next_u, next_m], **settings)
    add_both_ways("apply_sgd", torch.float32, [m, gradient], [m - 0.3 * gradient], lr=0.3)
