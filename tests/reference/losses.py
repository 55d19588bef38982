"""ND4J's losses and their `_grad` forms."""

import torch
import torch.nn.functional as F
from cases import Cases
from layers import add, random

REDUCTIONS = ["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"]


def log_loss(p, labels, epsilon):
    return -labels * (p + epsilon).log() - (1 - labels) * (1 - p + epsilon).log()


def sigmoid_loss(logits, labels, label_smoothing):
    smoothed = labels * (1 - label_smoothing) + label_smoothing / 2
    return F.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")


def softmax_loss(logits, labels, **smoothing):
    return F.cross_entropy(logits.movedim(-1, 1), labels.movedim(-1, 1), reduction="none", **smoothing)


# Each loss's terms, and its own args in the order of ND4J's tArgs.
WEIGHTED = {
    "absolute_difference_loss": (lambda x, labels: (x - labels).abs(), {}),
    "mean_sqerr_loss": (lambda x, labels: F.mse_loss(x, labels, reduction="none"), {}),
    "huber_loss": (lambda x, labels, delta: F.huber_loss(x, labels, "none", delta), {"delta": 0.3}),
    "log_loss": (log_loss, {"epsilon": 0.01}),
    "sigm_cross_entropy_loss": (sigmoid_loss, {"label_smoothing": 0.2}),
    "softmax_cross_entropy_loss": (softmax_loss, {"label_smoothing": 0.2}),
}


def pairwise(x, labels):
    errors = (x - labels).flatten(1)
    first, second = torch.combinations(torch.arange(errors.shape[1])).T
    return 2 * (errors[:, first] - errors[:, second]).square().mean(1).reshape(-1, 1, 1)


# Losses whose weights have other shapes, or whose args are iArgs. Each has its terms and its named args.
OTHER_WEIGHTED = {
    "hinge_loss": (
        lambda x, labels: F.margin_ranking_loss(x, x * 0, labels * 2 - 1, 1, reduction="none"),
        {},
    ),
    "log_poisson_loss": (
        lambda x, labels, full: F.poisson_nll_loss(x, labels, full=full, reduction="none"),
        {"full": True},
    ),
    "cosine_distance_loss": (
        lambda x, labels, axis: 1 - torch.linalg.vecdot(x, labels, dim=axis).unsqueeze(axis),
        {"axis": 1},
    ),
    "mean_pairwssqerr_loss": (pairwise, {}),
}


def weighted(op, reduction):
    function, args = (WEIGHTED | OTHER_WEIGHTED)[op]

    def loss(x, weights, labels):
        terms = function(x, labels, **args) * weights
        weights = weights.expand_as(terms)
        divisor = {"mean_by_weight": weights.sum(), "mean_by_nonzero_weight": weights.count_nonzero()}
        return terms if reduction == "none" else terms.sum() / divisor.get(reduction, 1)

    return loss


def inputs_of(op):
    weights = torch.tensor([0.5, 0, 2]) if op.startswith("softmax") else torch.tensor([[0.5], [0], [2]])
    return [random(2, 3, 2).sigmoid().round(decimals=2), weights, torch.rand(2, 3, 2).round(decimals=3)]


def sparse(labels, logits):
    return F.cross_entropy(logits.movedim(-1, 1), labels, reduction="none")


if __name__ == "__main__":
    with Cases("losses") as cases:
        for op, (_, args) in WEIGHTED.items():
            for reduction in REDUCTIONS:
                add(
                    cases,
                    op,
                    weighted(op, reduction),
                    inputs_of(op),
                    f"{op}_grad",
                    reduction=reduction,
                    **args,
                )
        x, zero, inf = random(2, 3), torch.tensor(0.0), torch.inf
        for reduction in REDUCTIONS[2:]:
            cases.add("mean_sqerr_loss", [x, zero, -x], [zero], reduction=reduction)
            cases.add("mean_sqerr_loss_grad", [x, zero, -x], [x * 0, zero, x * 0], reduction=reduction)
        op, extreme = "sigm_cross_entropy_loss", [torch.tensor([-200.0, 0, 200]), zero + 1, torch.ones(3)]
        function = lambda x, weights, labels: sigmoid_loss(x, labels, 0) * weights
        add(cases, op, function, extreme, f"{op}_grad", reduction="none")
        op = "softmax_cross_entropy_loss_with_logits"
        function = lambda x, labels: softmax_loss(x.T, labels.T)
        add(cases, op, function, [x, torch.eye(2, 3)], f"{op}_grad", axis=0)
        add(cases, op, softmax_loss, [(x * 9).half(), torch.eye(2, 3).half()])
        cases.add(op, [torch.tensor([[5, -inf], [5, -inf]]), torch.eye(2)], [torch.tensor([0, inf])])
        labels = torch.tensor([[2, 0], [1, 2]])
        add(cases, f"sparse_{op}", sparse, [labels, random(2, 2, 3)], f"sparse_{op}_grad")
        add(cases, "l2_loss", lambda x: x.square().sum() / 2, [x])
        inputs = [random(2, 3, 2), torch.tensor([[[0.5]], [[2.0]]]), random(2, 3, 2).abs() * 2 + 0.01]
        for op, (_, args) in OTHER_WEIGHTED.items():
            for reduction in ("none", "mean_by_weight"):
                add(cases, op, weighted(op, reduction), inputs, f"{op}_grad", reduction=reduction, **args)
        add(
            cases,
            "weighted_cross_entropy_with_logits",
            lambda targets, x, weights: F.binary_cross_entropy_with_logits(
                x, targets, pos_weight=weights, reduction="none"
            ),
            [x.sigmoid(), x * 90, torch.tensor([0.5, 1, 3])],
        )
