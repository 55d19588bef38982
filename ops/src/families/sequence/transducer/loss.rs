//! The losses that are given each cell's scores: `transducer_loss`, `pruned_transducer_loss` and `tdt_loss`.

use ndgraph_kernels::{
    cpu::{Float, Real},
    sequence::{
        sequence_loss::{LossGradient, LossOptions},
        transducer::loss::Sweep,
    },
};

use super::{
    batch_offset,
    lattice::{Reading, fastemit_arg, with_arc_args},
};
use crate::{
    families::sequence::sequence_loss::{
        blank, blank_arg, check_per_item, loss_gradient, loss_options, with_gradient_args, with_loss_outputs,
        zero_infinity_arg,
    },
    prelude::*,
    record::BoundArgs,
};

#[derive(Clone, Copy, PartialEq)]
enum LossKind {
    Full,
    Pruned,
    Durations,
}

/// The forward op gives the losses and perhaps their gradient. The backward op gives that gradient times `dloss`.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Backward,
}

/// Whether the passes share their work, through the caller's workspace.
#[derive(Clone, Copy, PartialEq)]
enum Sums {
    Own,
    /// The forward pass leaves its sums over paths there, and the backward pass finds them.
    Shared,
}

#[derive(Clone, Copy)]
struct LossForm(LossKind, Pass, Sums);

fn duration_options(args: BoundArgs<'_>, tokens: usize) -> Result<LossOptions> {
    let (blank, zero_infinity) = (blank(args, tokens)?, args.get("zero_infinity")?);
    Ok(LossOptions { blank, gradient: LossGradient::Logits, apply_softmax: true, zero_infinity })
}

impl LossKind {
    fn name(self) -> &'static str {
        ["transducer_loss", "pruned_transducer_loss", "tdt_loss"][self as usize]
    }

    fn doc(self) -> &'static str {
        match self {
            Self::Full => {
                "The RNN-T loss of each item, -log P(labels), and its gradient. x is [B, T, U, C], or packed as [P, C] \
                 with f_len * (y_len + 1) rows for each item."
            }
            Self::Pruned => {
                "The RNN-T loss of each item over the paths within a band of its lattice, and its gradient. x is \
                 [B, T, R, C], where x[b, t, r] has the scores at step starts[b, t] + r."
            }
            Self::Durations => {
                "The token-and-duration (TDT) loss of each item, and its gradient. x is [B, T, U, C + D]: the logits of \
                 the tokens, and then those of the durations."
            }
        }
    }

    fn with_args(self, op: Op) -> Op {
        if self != Self::Durations {
            return with_arc_args(with_gradient_args(op));
        }
        op.arg(
            Param::ints("durations", "The frames that a token may move on by. They ascend, and include 1.")
                .required(),
        )
        .arg(Param::float("sigma", "What each token's log-probability is lowered by.").default(0.0))
        .arg(blank_arg())
        .arg(zero_infinity_arg())
        .arg(fastemit_arg())
    }

    fn dloss(self) -> usize {
        if self == Self::Pruned { 5 } else { 4 }
    }
}

/// Three items with 15, 0 and 8 valid cells. The last has more labels than frames.
pub(super) fn small_sample(x: &[usize]) -> Sample {
    Sample::new().random(x).uniform(&[3, 6], 1.0, 5.0).values(&[3], [5, 0, 2]).values(&[3], [2, 0, 3])
}

/// Several warps sweep it, and several blocks read it.
pub(super) fn long_sample(classes: usize) -> Sample {
    Sample::new()
        .random(&[1, 3, 35, classes])
        .uniform(&[1, 34], 0.0, 35.0)
        .values(&[1], [3])
        .values(&[1], [34])
}

impl LossForm {
    fn reading(self) -> Reading {
        let Self(kind, pass, _) = self;
        Reading {
            is_pruned: kind == LossKind::Pruned,
            batch_offset: (kind == LossKind::Full).then_some(4 + usize::from(pass == Pass::Backward)),
            options: if kind == LossKind::Durations { duration_options } else { loss_options },
        }
    }

    fn gradient_output(self) -> usize {
        usize::from(self.1 == Pass::Forward)
    }

    /// The sums that a call with this many outputs must find.
    fn sweep(self, outputs: usize) -> Option<Sweep> {
        match self {
            Self(_, Pass::Backward, Sums::Shared) => None,
            Self(_, Pass::Forward, Sums::Own) if outputs == 1 => Some(Sweep::Loss),
            _ => Some(Sweep::Both),
        }
    }

    fn types(self, call: &Call<'_>) -> Result<Vec<ArrayType>> {
        let (batch, x) = (self.reading().check(call)?, call.input(0));
        if self.1 == Pass::Backward {
            return check_per_item(call, batch, &[self.0.dloss()]).map(|_| vec![x.clone()]);
        }
        let losses = ArrayType::new(x.dtype.accumulator(), [batch]);
        Ok([losses].into_iter().chain(call.arg::<bool>("with_grad")?.then(|| x.clone())).collect())
    }

    fn on_cpu<T: Float>(self, k: &CpuKernel<'_>) -> Result<()> {
        self.reading().on_cpu::<T>(k, |loss, mut lattices| {
            self.sweep(k.outputs().len()).map_or(Ok(()), |sums| loss.sum_paths(&mut lattices, sums))?;
            let dloss = match (self.1, self.0.dloss()) {
                (Pass::Forward, _) => {
                    for (own, &log_likelihood) in
                        k.write::<T::Wide>(0)?.iter_mut().zip(&*lattices.log_likelihoods)
                    {
                        *own = Real::of(loss.options.loss(log_likelihood));
                    }
                    try_vec(Real::of(1.0), loss.cells.items.len())?
                }
                (_, at) if k.input(at).dtype() == T::DTYPE => {
                    try_collect(k.read(at)?.iter().copied().map(T::widen))?
                }
                (_, at) => try_collect(k.read(at)?.iter().copied())?,
            };
            let gradient = self.gradient_output();
            if gradient < k.outputs().len() {
                loss.gradient(&lattices, &dloss, k.write(gradient)?)
            } else {
                Ok(())
            }
        })
    }

    fn on_cuda(self, k: &CudaKernel<'_>) -> Result<()> {
        let (loss, gradient) = (self.reading().on_cuda(k)?, k.outputs().get(self.gradient_output()));
        let (losses, dloss) = if self.1 == Pass::Forward {
            (Some(k.outputs()[0]), None)
        } else {
            (None, k.optional(self.0.dloss()))
        };
        // SAFETY: kernels get dense operands, and the shape rule checked theirs.
        unsafe {
            self.sweep(k.outputs().len())
                .map_or(Ok(()), |sums| loss.sum_paths(k.launcher(), losses, sums))?;
            gradient.map_or(Ok(()), |&gradient| loss.gradient(k.launcher(), dloss, gradient))
        }
    }

    fn samples(self) -> Vec<Sample> {
        let weighed = |sample: Sample, batch: usize| match self.1 {
            Pass::Forward => sample,
            Pass::Backward => sample.uniform(&[batch], -1.0, 1.0),
        };
        // FastEmit's gradient is not the loss's derivative, with which that of a forward op is compared.
        let hurried = |sample: Sample| {
            if self.1 == Pass::Forward { sample } else { sample.arg("fastemit_lambda", 0.25) }
        };
        let modified = |sample| hurried(sample).arg("topology", "modified").arg("delay_penalty", 0.125);
        let small = |x: &[usize]| weighed(small_sample(x), 3);
        let pruned =
            |width, starts| weighed(small_sample(&[3, 5, width, 7]).values::<u8>(&[3, 5], starts), 3);
        match self.0 {
            LossKind::Full => vec![
                small(&[3, 5, 4, 7]),
                small(&[25, 8]).values(&[3], [15, 15, 23]).arg("apply_softmax", false),
                weighed(long_sample(37), 1).arg("blank", -1),
                modified(small(&[3, 5, 4, 7])),
            ],
            LossKind::Pruned => vec![
                pruned(4, [0; 15]),
                modified(pruned(2, [0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1])),
                weighed(
                    Sample::new()
                        .random(&[1, 3, 14, 37])
                        .uniform(&[1, 34], 0.0, 35.0)
                        .values(&[1], [3])
                        .values(&[1], [34])
                        .values(&[1, 3], [0, 11, 21]),
                    1,
                )
                .arg("blank", -1),
            ],
            LossKind::Durations => vec![
                small(&[3, 5, 4, 9]).arg("durations", [0, 1, 2]),
                hurried(small(&[3, 5, 4, 8])).arg("durations", [1, 3]).arg("sigma", 0.05),
                weighed(long_sample(40), 1).arg("durations", [0, 1, 2]).arg("blank", -1),
            ],
        }
    }

    fn op(self) -> Op {
        let Self(kind, pass, sums) = self;
        let suffix = [["", "_and_sums"], ["_bp", "_bp_from_sums"]][pass as usize][sums as usize];
        let name = format!("{}{suffix}", kind.name());
        let op = match pass {
            Pass::Forward => with_loss_outputs(kind.with_args(self.reading().op(&name, kind.doc()))),
            Pass::Backward => {
                let doc = format!("The gradient of {}, times each item's dloss.", kind.name());
                kind.with_args(self.reading().op(&name, &doc))
                    .input(Input::like_or_accumulator("dloss", 0))
                    .outputs(["dx"])
            }
        };
        let op = if kind == LossKind::Full { op.input(batch_offset()) } else { op };
        self.samples()
            .into_iter()
            .fold(op, Op::sample)
            .shape(move |call| self.types(call))
            .cpu(move |k| dispatch!(k.input(0).dtype(), T in FLOAT => self.on_cpu::<T>(k)))
            .cuda(move |k| self.on_cuda(k))
    }
}

/// `transducer_loss`, without a gradient of its own.
pub(super) fn full_loss() -> Op {
    LossForm(LossKind::Full, Pass::Forward, Sums::Own).op()
}

fn forward(kind: LossKind) -> Op {
    LossForm(kind, Pass::Forward, Sums::Own).op().gradient(move |scope, backward| {
        loss_gradient(
            scope,
            backward,
            &format!("{}_bp", kind.name()),
            (backward.input(0).rank() == 4).then_some(0),
        )
    })
}

fn backward(kind: LossKind) -> Op {
    LossForm(kind, Pass::Backward, Sums::Own).op()
}

/// For each loss, two ops that are called in turn with the same inputs and the same workspace.
pub(super) fn split() -> impl Iterator<Item = Op> {
    [LossKind::Full, LossKind::Pruned, LossKind::Durations]
        .into_iter()
        .flat_map(|kind| [Pass::Forward, Pass::Backward].map(|pass| LossForm(kind, pass, Sums::Shared).op()))
}

declare_ops![
    forward(LossKind::Full).aliases(["rnnt_loss"]),
    backward(LossKind::Full),
    forward(LossKind::Pruned),
    backward(LossKind::Pruned),
    forward(LossKind::Durations),
    backward(LossKind::Durations),
];
