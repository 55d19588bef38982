"""The losses and final weights of a small model under each of PyTorch's optimisers, in float64."""

import json
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import optim
from torch.optim import lr_scheduler
from transformers import get_cosine_schedule_with_warmup, get_linear_schedule_with_warmup

STEPS = 12


def wave(shape, phase):
    return (torch.arange(math.prod(shape), dtype=torch.float32) * 0.7 + phase).sin().double().reshape(shape)


class Nd4j(optim.Optimizer):
    """ND4J's Nadam and AdaBelief, which PyTorch has in another form or not at all."""

    def __init__(self, weights, lr, is_nadam):
        super().__init__(weights, {"lr": lr})
        self.is_nadam, self.t = is_nadam, 0

    @torch.no_grad()
    def step(self):
        self.t += 1
        for w in self.param_groups[0]["params"]:
            m, u = self.state[w].get("moments", (0, 0))
            m = 0.9 * m + 0.1 * w.grad
            if self.is_nadam:
                u, direction = 0.999 * u + 0.001 * w.grad**2, 0.9 * m + 0.1 * w.grad
            else:
                u, direction = 0.999 * u + 0.001 * (w.grad - m) ** 2 + 1e-8, m * math.sqrt(1 - 0.999**self.t)
            self.state[w]["moments"] = m, u
            w -= self.param_groups[0]["lr"] / (1 - 0.9**self.t) * direction / (u.sqrt() + 1e-8)


def case(name, args, kind, options, schedule=None, loss="cross_entropy", live=False):
    weights = {"w": wave([3, 5], 1), "gamma": wave([5], 2), "beta": wave([5], 3)}
    statistics = {"mean": wave([5], 4), "variance": torch.ones(5).double()}
    w, gamma, beta = trained = [weight.requires_grad_() for weight in weights.values()]
    optimizer = kind(trained, **options)
    scheduler, losses, accumulate = schedule and schedule(optimizer), [], args.get("accumulate", 1)
    for step in range(STEPS):
        hidden = (wave([4, 3], step) @ w).tanh()
        y = F.batch_norm(hidden, *statistics.values(), gamma, beta, live, momentum=0.25)
        target = wave([4, 5], step + 0.5).abs()
        value = {
            "cross_entropy": F.cross_entropy(y, torch.tensor([step % 5, 1, -100, 4])),
            "binary_cross_entropy": F.binary_cross_entropy_with_logits(y, target),
            "mean_squared_error": F.mse_loss(y, target),
        }[loss]
        (value / accumulate).backward()
        losses.append(value.item())
        if (step + 1) % accumulate == 0:
            torch.nn.utils.clip_grad_norm_(trained, args.get("clip_norm", math.inf))
            optimizer.step()
            optimizer.zero_grad()
            if scheduler:
                scheduler.step()
    final = {name: array.flatten().tolist() for name, array in (weights | statistics).items()}
    return {"optimizer": name, "args": args, "loss": loss, "live": live, "losses": losses, "final": final}


def same(name, kind, args, **options):
    return case(name, args, kind, args | options)


def scheduled(args, schedule):
    return case("sgd", {"lr": 0.3, "momentum": 0.5} | args, optim.SGD, {"lr": 0.3, "momentum": 0.5}, schedule)


FAST, WARM = {"lr": 0.05}, {"warmup_steps": 3, "total_steps": 12}
CASES = [
    same("sgd", optim.SGD, {"lr": 0.3}),
    same("sgd", optim.SGD, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    same("nesterov", optim.SGD, {"lr": 0.1}, momentum=0.9, nesterov=True),
    same("adam", optim.Adam, {}),
    case(
        "adam",
        FAST | {"beta1": 0.8, "beta2": 0.9, "epsilon": 0.01, "weight_decay": 0.1},
        optim.Adam,
        FAST | {"betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.1},
    ),
    same("adamw", optim.AdamW, FAST),
    case("amsgrad", FAST | {"beta2": 0.5}, optim.Adam, FAST | {"betas": (0.9, 0.5), "amsgrad": True}),
    same("adamax", optim.Adamax, {}),
    case("nadam", {}, Nd4j, {"lr": 1e-3, "is_nadam": True}),
    case("adabelief", FAST, Nd4j, FAST | {"is_nadam": False}),
    same("rmsprop", optim.RMSprop, {}),
    same("adagrad", optim.Adagrad, {}),
    same("adadelta", optim.Adadelta, {}),
    scheduled({"schedule": "linear"} | WARM, lambda own: get_linear_schedule_with_warmup(own, 3, 12)),
    scheduled({"schedule": "cosine"} | WARM, lambda own: get_cosine_schedule_with_warmup(own, 3, 12)),
    scheduled(
        {"schedule": "step", "decay_steps": 5, "decay_rate": 0.5},
        lambda own: lr_scheduler.StepLR(own, 5, 0.5),
    ),
    scheduled(
        {"schedule": "exponential", "decay_steps": 2, "decay_rate": 0.64},
        lambda own: lr_scheduler.ExponentialLR(own, 0.8),
    ),
    scheduled({"clip_norm": 0.7}, None),
    scheduled(
        {"accumulate": 3, "clip_norm": 0.5, "schedule": "linear", "total_steps": 4},
        lambda own: get_linear_schedule_with_warmup(own, 0, 4),
    ),
    case("adamw", FAST | {"accumulate": 2}, optim.AdamW, FAST, loss="binary_cross_entropy"),
    case("sgd", FAST, optim.SGD, FAST, loss="mean_squared_error", live=True),
]
text = "[\n" + ",\n".join(map(json.dumps, CASES)) + "\n]\n"
(Path(__file__).parent / "files" / "trainer.json").write_text(text)
