"""The SyncBatchNorm module, and the conversion of a model's batch norms to it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ndgraph.torch._batchnorm import normalize_batch, track

PLAIN_CLASSES = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class SyncBatchNorm(nn.SyncBatchNorm):
    """`torch.nn.SyncBatchNorm`, on the CPU too, for shards of any size.

    With `inplace`, training writes the result over the input and keeps no other copy; no weight may then be 0.
    """

    def __init__(self, *args: Any, inplace: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        if not self.training and self.running_mean is not None:
            return super().forward(input)
        self._check_input_dim(input)
        if self.weight is None and self.running_mean is not None and input.shape[1] != self.num_features:
            raise ValueError(f"expected {self.num_features} channels, not shape {list(input.shape)}")
        inplace = not isinstance(self, Converted) and self.inplace
        y, mean, variance, count = normalize_batch(
            input, self.weight, self.bias, self.eps, self._group(), inplace
        )
        if self.training and self.track_running_stats:
            running = self.running_mean, self.running_var
            track(running, self.num_batches_tracked, mean, variance, count, self.momentum)
        return y

    def _group(self) -> dist.ProcessGroup | None:
        is_shared = self.training and dist.is_available() and dist.is_initialized()
        return (self.process_group or dist.group.WORLD) if is_shared else None

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Turns each batch norm of `module` into one of these, in place, and returns `module`.

        A layer keeps its hooks and attributes, and a subclass its `forward`, whose batch norm is then synchronised.
        """
        layers = [one for one in module.modules() if isinstance(one, nn.modules.batchnorm._BatchNorm)]
        if any(isinstance(layer, nn.modules.lazy.LazyModuleMixin) for layer in layers):
            raise ValueError("a lazy batch norm cannot be converted; run the model once first")
        for layer in layers:
            if type(layer) in PLAIN_CLASSES:
                layer.__class__ = cls
                vars(layer)["inplace"] = False
            elif not isinstance(layer, SyncBatchNorm):
                bases: Any = type(layer), cls
                layer.__class__ = converted_class(*bases)
            layer.process_group = process_group
        return module


class Synchronising(TorchFunctionMode):
    """Within it, PyTorch's functional batch norm takes a batch's statistics over `group`."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        super().__init__()
        self.group = group

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.batch_norm:
            func = self.batch_norm
        elif func is torch.batch_norm:
            func = self.native_batch_norm
        return func(*args, **(kwargs or {}))

    def batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if not training:
            return nn.functional.batch_norm(
                input, running_mean, running_var, weight, bias, False, momentum, eps
            )
        y, mean, variance, count = normalize_batch(input, weight, bias, eps, self.group, inplace=False)
        track([running_mean, running_var], None, mean, variance, count, momentum)
        return y

    def native_batch_norm(self, input: Tensor, weight: Any, bias: Any, *rest: Any, **named: Any) -> Tensor:
        named |= zip(["running_mean", "running_var", "training", "momentum", "eps"], rest, strict=False)
        named.pop("cudnn_enabled", None)
        return self.batch_norm(input, weight=weight, bias=bias, **named)


class Converted(nn.Module):
    """The first base of a user's class of batch norm, once it is converted.

    SyncBatchNorm is the last, so it serves a `super().forward`. A direct call of the functional form is intercepted.
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not self.training:
            return super().forward(*args, **kwargs)
        with Synchronising(SyncBatchNorm._group(self)):  # type: ignore[arg-type]
            return super().forward(*args, **kwargs)

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        """Pickle could not find the class by its name."""
        return new_converted, type(self).__bases__[1:], self.__getstate__()


@functools.cache
def converted_class(original: type, synchronised: type) -> Any:
    return type(f"Sync{original.__name__}", (Converted, original, synchronised), {})


def new_converted(original: type, synchronised: type) -> object:
    return object.__new__(converted_class(original, synchronised))
