"""Drop-in PyTorch modules with autograd, over ndgraph's kernels. Their custom ops are in `torch.ops.ndgraph`."""

from ndgraph.torch._criss_cross import CrissCrossAttention, criss_cross_attention
from ndgraph.torch._ctc import CTCLoss
from ndgraph.torch._group import join
from ndgraph.torch._sequence_mask import sequence_mask
from ndgraph.torch._sync_batchnorm import SyncBatchNorm
from ndgraph.torch._transducer import TransducerJoint, TransducerLoss
from ndgraph.torch._transducer_recipes import (
    PrunedTransducerLoss,
    SimpleTransducerLoss,
    TDTLoss,
    TransducerJointLoss,
    transducer_align,
    transducer_prune_gather,
    transducer_prune_ranges,
)

__all__ = [
    "CTCLoss",
    "CrissCrossAttention",
    "PrunedTransducerLoss",
    "SimpleTransducerLoss",
    "SyncBatchNorm",
    "TDTLoss",
    "TransducerJoint",
    "TransducerJointLoss",
    "TransducerLoss",
    "criss_cross_attention",
    "join",
    "sequence_mask",
    "transducer_align",
    "transducer_prune_gather",
    "transducer_prune_ranges",
]
